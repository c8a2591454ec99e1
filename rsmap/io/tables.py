"""Tables from and for spreadsheets."""

import csv
import io
import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, NamedTuple

from rsmap.core.errors import LabelError
from rsmap.io.storage import read_bytes
from rsmap.io.urls import file_name, gdal_path, is_local, shown

SEPARATORS = ",;\t|"
WORKBOOKS = ".xlsx", ".xlsm", ".ods", ".xls"
SUFFIXES = ".csv", ".tsv", ".txt", *WORKBOOKS
LAYER_NAME = "|layername="
"""As in QGIS, what comes between a file and the name of one of its layers or sheets."""
MOST_TITLE_ROWS = 30
MAX_BYTES = 200 << 20

Rows = Iterator[tuple[int, list[str]]]
"""Each one's line in the file, and its cells."""


class Table(NamedTuple):
    name: str
    """Safe to print."""
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    """Each row's line in the file."""
    places: dict[str, int]
    """Where the columns that were sought are."""

    def column(self, role: str) -> list[str]:
        """Empty cells, if the table has no such column."""
        return [row[self.places[role]] if role in self.places else "" for row in self.rows]

    def numbers(self, role: str) -> list[float]:
        numbers = list(map(parse_number, self.column(role)))
        for row, number in enumerate(numbers):
            if not math.isfinite(number):
                raise self.no_number(row, role)
        return numbers

    def no_number(self, row: int, role: str) -> LabelError:
        text, title = self.rows[row][self.places[role]], self.header[self.places[role]]
        return LabelError(
            f"Line {self.lines[row]} of {self.name} has '{text}' as its {title}, which is no "
            "number."
        )


class _Header(NamedTuple):
    sheet: str
    rows: Callable[[], Rows]
    line: int
    cells: list[str]
    places: dict[str, int]


def parse_number(text: str, thousands: bool = False) -> float:
    """With a decimal point or comma, and any thousands separators. Else NaN.

    `thousands` settles the one form that may be either: 440,100 or 440.100.
    """
    plain = (
        unicodedata.normalize("NFKC", text).strip().removesuffix("°").replace("\N{MINUS SIGN}", "-")
    )
    grouped = re.fullmatch(
        r"([-+]?[1-9]\d{0,2}([.,\s'\u2019])(?:\d{2,3}\2)*\d{3})((?!\2)[.,]\d*)?", plain
    )
    if grouped and (thousands or not re.fullmatch(r"[-+]?\d+[.,]\d+", plain)):
        plain = grouped[1].replace(grouped[2], "") + (grouped[3] or "")
    try:
        return float(plain.replace(",", "."))
    except ValueError:
        return math.nan


def column_key(name: str) -> str:
    """`Class name`, `class_name` and `CLASS NAME (text)` are one column."""
    return re.sub(r"[(\[][^)\]]*[)\]]|[\W_]", "", name.casefold())


def read_text(source: str | os.PathLike[str]) -> str:
    url = os.fspath(source)
    name = shown(url)
    try:
        if is_local(url) and Path(url).stat().st_size > MAX_BYTES:
            raise LabelError(f"{name} is over {MAX_BYTES >> 20} MB, the most that a table may be.")
        return io.TextIOWrapper(io.BytesIO(read_bytes(url)), "utf-8-sig").read()
    except OSError as error:
        raise LabelError(f"Cannot read {name}: {error.strerror}.") from error
    except UnicodeError as error:
        raise LabelError(f"{name} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error


def read_table(
    source: str | os.PathLike[str],
    columns: Mapping[str, Sequence[str]],
    needed: Sequence[str],
    contents: Mapping[str, re.Pattern[str]] | None = None,
) -> Table:
    """The rows of a CSV file or a workbook under the line that names most of the columns.

    `columns` has each role's spellings. A role in `contents` is known by how its cells start,
    whatever its column is called, and does in place of the `needed` ones.
    """
    name = shown(url := os.fspath(source))
    headers = [
        _Header(sheet, rows, *found)
        for sheet, rows in _readings(url)
        for found in _headers(list(islice(rows(), MOST_TITLE_ROWS)), columns, contents or {})
        if found[2].keys() >= set(needed) or found[2].keys() & (contents or {})
    ]
    if not headers:
        wanted = " and ".join(f"'{columns[role][0]}'" for role in needed)
        other = f", or a column of {next(iter(contents))}" if contents else ""
        raise LabelError(
            f"{name} needs a header row with the column{'s' * (len(needed) > 1)} {wanted}{other}."
        )

    def fit(header: _Header) -> int:
        named = {place for role, place in header.places.items() if role in columns}
        return len(named) if header.places.keys() >= set(needed) else 0

    def evenness(header: _Header) -> tuple[bool, int, int]:
        """The right separator cuts every row into as many cells."""
        width, rows = len(header.cells), islice(header.rows(), MOST_TITLE_ROWS)
        return width > 1, sum(len(cells) == width for _, cells in rows), width

    best = max(headers, key=lambda header: (fit(header), evenness(header)))
    sheets = list(dict.fromkeys(own.sheet for own in headers if fit(own) == fit(best)))
    if len(sheets) > 1:
        raise LabelError(
            f"{name} has such a table on each of the sheets {', '.join(sheets)}. Name one, as in "
            f"'{name}{LAYER_NAME}{sheets[0]}'."
        )
    table = Table(name, best.cells, [], [], best.places)
    return _filled(table, (row for row in best.rows() if row[0] > best.line))


def _readings(url: str) -> list[tuple[str, Callable[[], Rows]]]:
    """A workbook's sheets by their names, or a text file split by each of the separators."""
    path, _, sheet = url.partition(LAYER_NAME)
    if file_name(path).lower().endswith(WORKBOOKS):
        return [(title, partial(iter, rows)) for title, rows in _sheets(path, sheet).items()]
    text = read_text(url)
    csv.field_size_limit(MAX_BYTES)  # a cell may hold a country's outline
    return [("", partial(_split, text, separator)) for separator in SEPARATORS]


def _split(text: str, separator: str) -> Rows:
    """The last row has no cells, unless a quote was left open."""
    reader = csv.reader(io.StringIO(text + "\n\n"), delimiter=separator, skipinitialspace=True)
    start = 1
    for cells in reader:
        yield start, [cell.strip() for cell in cells]
        start = reader.line_num + 1


def _sheets(path: str, wanted: str) -> dict[str, list[tuple[int, list[str]]]]:
    import pyogrio

    from rsmap.io.gdal import reading_vectors

    if is_local(path) and not Path(path).exists():
        raise LabelError(f"{path} does not exist.")
    try:
        with reading_vectors(path):
            titles = pyogrio.list_layers(gdal_path(path))[:, 0].tolist()
            if wanted and wanted not in titles:
                raise LabelError(f"{path} has no sheet '{wanted}'. It has: {', '.join(titles)}.")
            read = partial(
                pyogrio.raw.read, gdal_path(path), return_fids=True, FIELD_TYPES="STRING"
            )
            sheets = {title: read(title) for title in titles if wanted in ("", title)}
    except pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError:
        raise LabelError(f"Cannot read {shown(path)}. Save it as .xlsx, .ods or CSV.") from None
    found = {}
    for title, (facts, lines, _, columns) in sheets.items():
        # GDAL may have taken the first row for the fields' names, and else makes them up.
        rows = [[re.sub(r"^Field\d+$", "", field) for field in facts["fields"]]]
        rows += map(list, zip(*columns, strict=True))
        cells = [[(cell or "").strip() for cell in row] for row in rows]
        found[title] = [*zip([0, *lines.tolist()], cells, strict=False), (len(cells) + 1, [])]
    return found


def _headers(
    rows: list[tuple[int, list[str]]],
    columns: Mapping[str, Sequence[str]],
    contents: Mapping[str, re.Pattern[str]],
) -> Iterator[tuple[int, list[str], dict[str, int]]]:
    """Each row as if it were the header: its line, its cells, and the roles' places."""
    by_content: dict[int, dict[str, int]] = {}
    for role, start in contents.items():
        cells = ((n, place, c) for n, (_, row) in enumerate(rows) for place, c in enumerate(row))
        number, place = next(((n, place) for n, place, c in cells if start.match(c)), (0, 0))
        # A title has fewer cells than the header, or a blank row after it.
        blanks = accumulate(not any(row) for _, row in rows)
        above = [
            (sum(map(bool, row)), blank, -line)
            for (line, row), blank in zip(rows[:number], blanks, strict=False)
            if any(row[place : place + 1])
        ]
        if above:
            by_content.setdefault(-max(above)[2], {})[role] = place
    for line, row in rows:
        keys = [column_key(cell[:200]) for cell in row]
        found = {role: [key for key in names if key in keys] for role, names in columns.items()}
        places = {role: keys.index(names[0]) for role, names in found.items() if names}
        yield line, row, places | by_content.get(line, {})


def _filled(table: Table, rows: Rows) -> Table:
    width = max(place for place, name in enumerate(table.header) if name) + 1
    line, row = 0, list[str]()
    for line, row in rows:
        if any(row[width:]):
            raise LabelError(
                f"Line {line} of {table.name} has more cells than the header. Put quotes around "
                "a value that has the separator in it, such as a decimal comma."
            )
        if any(row) and row[:width] != table.header[:width]:
            table.rows.append(row + [""] * (len(table.header) - len(row)))
            table.lines.append(line)
    if row:
        raise LabelError(f"Line {line} of {table.name} opens a quote that is never closed.")
    if not table.rows:
        raise LabelError(f"{table.name} has no rows under its header.")
    return table


def write_table(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    """A CSV file in which users' text stays text, and a figure that is not defined is blank."""
    cells = [[_cell(value) for value in row] for row in rows]
    # Excel reads UTF-8 only after a byte-order mark, which other programs would rather not see.
    is_ascii = all(cell.isascii() for row in cells for cell in row if isinstance(cell, str))
    with path.open(
        "w", encoding="ascii" if is_ascii else "utf-8-sig", errors="backslashreplace", newline=""
    ) as file:
        csv.writer(file).writerows(cells)


def write_records(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """With a header. What a row lacks is blank."""
    write_table(path, [columns, *([row.get(column) for column in columns] for row in rows)])


def _cell(value: Any) -> Any:
    if (
        isinstance(value, str)
        and re.match(r"\s*[=+@-]", value)
        and not re.fullmatch(r"-[\d.]+", value)
    ):
        return f"'{value}"  # a spreadsheet would run it as a formula
    return None if isinstance(value, float) and math.isnan(value) else value
