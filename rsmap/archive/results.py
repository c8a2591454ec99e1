"""The results in a batch's folder: which are whole, which were edited, and replacing one."""

import json
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from rsmap.archive.content import content_digest
from rsmap.archive.destination import Destination
from rsmap.archive.record import FORMAT_VERSION, RECORD, Record
from rsmap.core.errors import OutputError, SceneError
from rsmap.scene.file_raster import FileRaster

log = logging.getLogger(__name__)

CATALOGUE = "catalog.json"
ASIDE = "edited"
# What GDAL, QGIS and file managers leave in a folder that they only show.
TRACES = (".aux.xml", ".ovr", "-shm", "-journal", ".DS_Store", "Thumbs.db", "desktop.ini", RECORD)


class Found(NamedTuple):
    record: Record | None
    """None unless all its files are there, and its rasters can be read."""
    edits: dict[str, str]
    """The files that are the user's work, and their stamps."""


def examine(destination: Destination, folder: str) -> Found:
    stamps = destination.stamps(folder)
    record = _read_record(destination, folder) if RECORD in stamps else None
    if record and not record.files:  # it was being uploaded
        return Found(None, {})
    own = record.files if record else {}
    edits = {}
    for name, stamp in stamps.items():
        if name not in own:
            is_empty_journal = name.endswith("-wal") and stamp.startswith("0 ")
            is_edit = not (name.endswith(TRACES) or is_empty_journal)
        elif is_edit := stamp != own[name][0]:
            with tempfile.TemporaryDirectory(prefix="rsmap-") as scratch:
                copy = destination.local_copy(f"{folder}/{name}", Path(scratch))
                is_edit = content_digest(copy) != own[name][1]
        if is_edit:
            edits[name] = stamp
    rasters = [destination.address(folder, n) for n in edits if n in own and n.endswith(".tif")]
    is_whole = own.keys() <= stamps.keys() and all(map(_opens, rasters))
    return Found(record if is_whole else None, edits)


@contextmanager
def staging(destination: Destination) -> Iterator[Path]:
    """A folder to make a result in, inside another for its temporary files."""
    with (
        faults_of(destination),
        tempfile.TemporaryDirectory(dir=destination.scratch, ignore_cleanup_errors=True) as scratch,
    ):
        (staged := Path(scratch, "result")).mkdir()
        yield staged


def publish(destination: Destination, staged: Path, folder: str, record: Record) -> Record:
    """Replace a result by the files in `staged`. One that was edited is moved aside."""
    path = staged / f"{record.stem}_item.json"
    link = {"href": f"../{CATALOGUE}", "type": "application/json"}
    joined = {"id": folder, "links": [{"rel": rel, **link} for rel in ("root", "parent")]}
    path.write_text(json.dumps(json.loads(path.read_bytes()) | joined, indent=2), "utf-8")
    files = {file.name: ("", content_digest(file)) for file in staged.iterdir()}
    set_edits_aside(destination, folder)
    return destination.publish(
        staged, folder, record.model_copy(update={"files": files, "folder": folder})
    )


def set_edits_aside(destination: Destination, folder: str) -> None:
    if examine(destination, folder).edits:
        aside = f"{ASIDE}/{folder}-{datetime.now():%Y%m%d-%H%M%S-%f}"
        destination.move(folder, aside)
        log.warning("%s was edited, and is now in %s.", folder, destination.address(aside))


@contextmanager
def faults_of(destination: Destination) -> Iterator[None]:
    try:
        yield
    except destination.faults as error:
        cause = getattr(error, "strerror", None) or error
        raise OutputError(f"Cannot write in {destination.root}: {cause}.") from error


def _read_record(destination: Destination, folder: str) -> Record | None:
    with suppress(ValueError, KeyError, TypeError):
        fields = json.loads(destination.read(f"{folder}/{RECORD}"))
        if fields["format_version"] > FORMAT_VERSION:
            raise OutputError(f"{destination.root} is from a newer rsmap. Upgrade, or change -o.")
        return Record.model_validate(fields) if fields["folder"] == folder else None
    return None


def _opens(address: str) -> bool:
    with suppress(SceneError):
        return len(FileRaster(address, expand_palette=False).header.bands) == 1
    return False
