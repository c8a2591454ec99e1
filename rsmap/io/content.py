"""What a file holds, apart from what QGIS and GDAL change when they only open it."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from xml.etree import ElementTree

from rsmap.io.sections import without_sections

ROWS_AT_ONCE = 64
STATISTICS_TAGS = {
    *("PAMDataset", "PAMRasterBand", "Metadata", "Histograms", "HistItem", "HistMin", "HistMax"),
    *("BucketCount", "IncludeOutOfRange", "Approximate", "HistCounts"),
    *("Description", "UnitType"),  # GDAL repeats these from the raster
}


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def content_digest(path: Path) -> str:
    parts = {".gpkg": _rows, ".xml": _classes, ".html": _page}.get(path.suffix.lower())
    if parts:
        with suppress(sqlite3.Error, ElementTree.ParseError):
            digest = hashlib.sha256()
            for part in parts(path):
                digest.update(part)
            return digest.hexdigest()
    return sha256_of(path)


def holds_only_statistics(path: Path) -> bool:
    """Whether this is an `.aux.xml` with nothing but what GDAL can compute again."""
    with suppress(OSError, ElementTree.ParseError):
        return path.name.endswith(".aux.xml") and all(
            element.tag in STATISTICS_TAGS or element.get("key", "").startswith("STATISTICS_")
            for element in ElementTree.parse(path).iter()
        )
    return False


def _rows(path: Path) -> Iterator[bytes]:
    """Of every table but GDAL's indexes and counts. Opened so as to leave no journal behind."""
    query = (
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'rtree_*' AND name "
        "NOT GLOB 'sqlite_*' AND (name NOT GLOB 'gpkg_*' OR name = 'gpkg_geometry_columns') "
        "ORDER BY name"
    )
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as database:
        for (table,) in database.execute(query).fetchall():
            rows = database.execute('SELECT * FROM "{}"'.format(table.replace('"', '""')))
            yield repr([table, *(column[0] for column in rows.description)]).encode()
            while some := rows.fetchmany(ROWS_AT_ONCE):
                cells = chain.from_iterable(some)
                yield b"".join([v if type(v) is bytes else f"{v!r},".encode() for v in cells])


def _page(path: Path) -> Iterator[bytes]:
    """The figures that `rsmap areas` and `rsmap assess` add to a report are no edit."""
    yield without_sections(path.read_bytes())


def _classes(path: Path) -> Iterator[bytes]:
    """The names and the attribute table in an `.aux.xml`, however its numbers are spelt."""
    document = ElementTree.parse(path)
    for element in (*document.iter("Category"), *document.iter("F")):
        text = element.text or ""
        with suppress(ValueError):
            text = repr(float(text))
        yield f"{text}\n".encode()
