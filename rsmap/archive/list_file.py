"""A text file or table that lists sources."""

import glob
import os
import re
from pathlib import Path

from rsmap.io.tables import MOST_TITLE_ROWS, WORKBOOKS, column_key, read_table, read_text
from rsmap.io.urls import is_local, path_or_url

SUFFIXES = ".txt", ".csv", ".tsv", ".lst", ".list", *WORKBOOKS
COLUMN = "path", "url", "href", "source", "source", "file", "filename", "scene", "scenes"


def listed_in(path: Path) -> list[str]:
    """A table's column of sources, or else each line that is not empty, a comment or a heading."""
    is_workbook = path.suffix.lower() in WORKBOOKS
    text = "" if is_workbook else read_text(path)
    lines = (line.strip(" \t\N{NO-BREAK SPACE},;") for line in text.splitlines())
    kept = [line for line in lines if line and not _is_comment(path, line)]
    rows = [re.split("[,;\t|]", line) for line in kept[:MOST_TITLE_ROWS]]
    if is_workbook or any(len(row) > 1 and any(map(_is_heading, row)) for row in rows):
        cells = read_table(path, {"source": COLUMN}, ["source"]).column("source")
        return [_placed(path, cell) for cell in cells if cell]
    sources = ((line, _placed(path, line.strip("\"'"))) for line in kept)
    return [source for line, source in sources if not _is_heading(line) or Path(source).exists()]


def _is_comment(path: Path, line: str) -> bool:
    """A file's own name may start as a comment does."""
    return line.startswith(("#", "sep=")) and not os.path.exists(path.parent / line)  # noqa: PTH110


def _is_heading(cell: str) -> bool:
    return column_key(cell) in COLUMN and not re.search(r"[/\\]", cell)


def _placed(path: Path, line: str) -> str:
    """A listed path starts from the list's folder, or else from where the user is."""
    if not is_local(source := path_or_url(line)):
        return source
    places = path.parent / Path(source).expanduser(), Path(source)
    found = (p for p in places if p.exists() or glob.glob(str(p), recursive=True))  # noqa: PTH207
    return str(next(found, places[0]))
