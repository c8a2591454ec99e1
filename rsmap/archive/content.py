"""What a file holds, apart from what QGIS and GDAL change when they only open it."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from xml.etree import ElementTree

from rsmap.weights.trunks import sha256_of


def content_digest(path: Path) -> str:
    parts = {".gpkg": _rows, ".xml": _without_statistics}.get(path.suffix.lower())
    if parts:
        with suppress(sqlite3.Error, ElementTree.ParseError):
            digest = hashlib.sha256()
            for part in parts(path):
                digest.update(part)
            return digest.hexdigest()
    return sha256_of(path)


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
            for row in rows:
                yield from (v if isinstance(v, bytes) else f"{v!r},".encode() for v in row)


def _without_statistics(path: Path) -> Iterator[bytes]:
    """The values in an `.aux.xml`, in no order and however numbers are spelt."""
    values = []
    for parent in ElementTree.parse(path).iter():
        for place, element in enumerate(parent):
            is_derived = parent.tag == "HistItem" or element.get("key", "").startswith(
                "STATISTICS_"
            )
            if (text := (element.text or "").strip()) and not is_derived:
                with suppress(ValueError):
                    text = repr(float(text))
                at = place if element.tag in ("F", "Category") else element.get("key")
                values.append(f"{parent.get('index')} {element.tag} {at} {text}\n".encode())
    yield from sorted(values)
