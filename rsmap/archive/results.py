"""The results in a batch's folder: which are whole, which were edited, and replacing one."""

import hashlib
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from rsmap.archive.destination import STATE, Destination
from rsmap.archive.record import FORMAT_VERSION, RECORD, Record
from rsmap.core.choices import PROBABILITIES_TAG
from rsmap.core.errors import OutputError, SceneError
from rsmap.io.content import content_digest, holds_only_statistics, sha256_of
from rsmap.io.publish import aside_name, check_not_input
from rsmap.io.scratch import staging_folder, temporary_folder
from rsmap.products.folder import DIGESTS_PROPERTY
from rsmap.scene.file_raster import FileRaster

log = logging.getLogger(__name__)

CATALOGUE = "catalog.json"
SUMMARY_DIGESTS = f"{STATE}/summaries.json"
# What GDAL, QGIS and file managers leave in a folder that they only show.
TRACES = (".ovr", "-shm", "-journal", ".DS_Store", "Thumbs.db", "desktop.ini", RECORD)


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
        if name not in own and name.endswith(".aux.xml"):
            with _local_copy(destination, f"{folder}/{name}") as copy:
                is_edit = not holds_only_statistics(copy)
        elif name not in own:
            is_empty_journal = name.endswith("-wal") and stamp.startswith("0 ")
            is_edit = not (name.endswith(TRACES) or is_empty_journal)
        elif is_edit := stamp != own[name][0]:
            with _local_copy(destination, f"{folder}/{name}") as copy:
                is_edit = content_digest(copy) != own[name][1]
        if is_edit:
            edits[name] = stamp
    rasters = [destination.url(folder, n) for n in edits if n in own and n.endswith(".tif")]
    is_whole = own.keys() <= stamps.keys() and all(map(_opens, rasters))
    return Found(record if is_whole else None, edits)


@contextmanager
def _local_copy(destination: Destination, name: str) -> Iterator[Path]:
    with temporary_folder() as scratch:
        yield destination.local_copy(name, scratch)


@contextmanager
def staging(destination: Destination) -> Iterator[Path]:
    """A folder to make a result in, inside another for its temporary files."""
    with errors_of(destination), staging_folder(destination.scratch) as scratch:
        (staged := Path(scratch, "result")).mkdir()
        yield staged


def publish(destination: Destination, staged: Path, folder: str, record: Record) -> Record:
    """Replace a result by the files in `staged`. One that was edited is moved aside."""
    path = staged / f"{record.stem}_item.json"
    link = {"href": f"../{CATALOGUE}", "type": "application/json"}
    joined = {"id": folder, "links": [{"rel": rel, **link} for rel in ("root", "parent")]}
    item = json.loads(path.read_bytes()) | joined
    path.write_text(json.dumps(item, indent=2), "utf-8")
    known = item["properties"].get(DIGESTS_PROPERTY, {}) | {path.name: None}
    files = {f.name: ("", known.get(f.name) or content_digest(f)) for f in staged.iterdir()}
    destination.check_run()
    set_edits_aside(destination, folder)
    return destination.publish(
        staged, folder, record.model_copy(update={"files": files, "folder": folder})
    )


def set_edits_aside(destination: Destination, folder: str) -> None:
    if examine(destination, folder).edits:
        aside = aside_name(folder)
        destination.move(folder, aside)
        log.warning("%s was edited, and is now in %s.", folder, destination.url(aside))


def put_summaries(destination: Destination, files: Sequence[Path]) -> None:
    """Replace the files at the top of a batch's folder. One that was changed is kept aside."""
    recorded = {}
    with suppress(FileNotFoundError, ValueError):
        recorded = json.loads(destination.read(SUMMARY_DIGESTS))
    aside = aside_name("summary")
    for name in filter(destination.exists, recorded.keys() & {file.name for file in files}):
        content = destination.read(name)
        if hashlib.sha256(content).hexdigest() != recorded[name]:
            (kept := destination.scratch / "kept").write_bytes(content)
            destination.put(kept, f"{aside}/{name}")
            log.warning("%s was edited, and is now in %s.", name, destination.url(aside))
    digests = destination.scratch / "digests"
    digests.write_text(json.dumps({file.name: sha256_of(file) for file in files}))
    for file in files:
        destination.put(file, file.name)
    destination.put(digests, SUMMARY_DIGESTS)


def check_inputs_stay(
    destination: Destination, names: Iterable[str], inputs: Sequence[Path]
) -> None:
    """Refuse to replace these files or results if one of them is, or holds, an input."""
    places = {place for path in inputs for place in (path, path.parent)}
    for name in names if places else ():
        check_not_input(Path(destination.url(name)), places)


@contextmanager
def errors_of(destination: Destination) -> Iterator[None]:
    try:
        yield
    except destination.errors as error:
        cause = getattr(error, "strerror", None) or error
        raise OutputError(f"Cannot write in {destination.root}: {cause}.") from error


def _read_record(destination: Destination, folder: str) -> Record | None:
    with suppress(ValueError, KeyError, TypeError):
        fields = json.loads(destination.read(f"{folder}/{RECORD}"))
        if fields["format_version"] > FORMAT_VERSION:
            raise OutputError(f"{destination.root} is from a newer rsmap. Upgrade, or change -o.")
        return Record.model_validate(fields) if fields["folder"] == folder else None
    return None


def _opens(url: str) -> bool:
    with suppress(SceneError):
        header = FileRaster(url, expand_palette=False).header
        return len(header.bands) == 1 or PROBABILITIES_TAG in header.tags
    return False
