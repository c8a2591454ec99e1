"""`rsmap.batch`: map what is missing, failed or changed, and sum up the whole archive."""

import json
import logging
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rsmap.archive import results
from rsmap.archive.destination import STATE, Destination, destination_at
from rsmap.archive.entry import Entry
from rsmap.archive.failures import Failures
from rsmap.archive.filters import Filters
from rsmap.archive.job_file import with_job_file
from rsmap.archive.joining import join_maps, measure_edited
from rsmap.archive.record import Record
from rsmap.archive.results import CATALOGUE, Found
from rsmap.archive.scenes import Mapper, Task, plan_scene
from rsmap.archive.settings import Settings
from rsmap.archive.sources import find_scenes
from rsmap.archive.summary import INDEX, SUMMARY, Archive, Row, Status, write_summaries
from rsmap.archive.withdrawal import Listings
from rsmap.core.choices import PolygonFormat, Progress, check_choice
from rsmap.core.errors import OptionError, OutputError, RsmapError
from rsmap.core.options import Options
from rsmap.inference.pipeline import cluster_for
from rsmap.io.publish import input_files

if TYPE_CHECKING:
    from rsmap.inference.cluster import Cluster

log = logging.getLogger(__name__)

CHECKERS = 16
FAILED = f"{STATE}/failed.json"
NOTHING = Found(None, {})

Source = str | os.PathLike[str]


class Survey(NamedTuple):
    found: dict[str, Found]
    """What the folder holds."""
    rows: dict[str, Row]
    """Of all that is not to be mapped, by their folders."""
    tasks: list[Task]
    stopped: str


def batch(
    sources: Source | Sequence[Source], output: Source | None = None, **options: Any
) -> Archive:
    """Map every scene in `sources` into the folder `output`, and join the maps.

    A source is a folder, glob, list file, S3 prefix, STAC catalogue or STAC API; or the only one is
    a job file. The options are those of `rsmap.classify` and `Result.save`, and `dates`,
    `max_cloud`, `collections`, `merge`, `dry_run` and `progress`. A scene that fails raises
    nothing: it is in the result's `failed`.
    """
    listed = [sources] if isinstance(sources, str | os.PathLike) else sources
    given = {"sources": [os.fspath(source) for source in listed], "output": output, **options}
    return _batch(**with_job_file(given))


def _batch(
    sources: list[str],
    output: Source | None = None,
    *,
    dates: str | None = None,
    max_cloud: float | None = None,
    collections: str | Sequence[str] = (),
    polygons: bool = True,
    polygon_format: PolygonFormat = "gpkg",
    merge: bool = True,
    dry_run: bool = False,
    progress: Progress = lambda *_: None,
    **options: Any,
) -> Archive:
    if output is None:
        raise OptionError("Give the folder to write to, with -o.")
    check_choice("polygon format", polygon_format, PolygonFormat)
    settings = Settings(Options(**options), polygon_format if polygons else None)
    settings.check()
    destination = destination_at(output)
    named = [collections] if isinstance(collections, str) else collections
    filters = Filters(settings.options.aoi, dates, max_cloud, named, settings.options.crs)
    entries = find_scenes(sources, filters, settings.options.mosaic)
    with results.errors_of(destination):
        _check_ours(destination)
        settings = _as_begun(destination, entries, settings)
        listings = partial(Listings, destination, sources, filters, entries)
        if dry_run:
            return _dry_run(destination, entries, settings, listings())
        with destination.locked(), ExitStack() as stack:
            inputs = input_files(sources, *map(options.get, ("aoi", "mask", "weights", "reclass")))
            connect = cache(lambda: stack.enter_context(cluster_for(settings.options, True)))
            return _run(
                destination, entries, settings, listings(), merge, progress, inputs, connect
            )


def _as_begun(destination: Destination, entries: list[Entry], settings: Settings) -> Settings:
    """A new default must not replace an archive's maps, or give it a second legend."""
    earlier, folders = replace(settings, keeps_sentinel2=True), set(destination.folders())
    if earlier.digest == settings.digest:
        return settings
    for entry in [entry for entry in entries if entry.folder in folders][:CHECKERS]:
        record = results.examine(destination, entry.folder).record
        with suppress(RsmapError):  # the survey reports it
            if record and record.fingerprint == earlier.fingerprint(entry):
                log.info("This folder keeps sentinel2. Pass --weights landcover to map it again.")
                return earlier
            if record and record.fingerprint == settings.fingerprint(entry):
                break
    return settings


def _run(
    destination: Destination,
    entries: list[Entry],
    settings: Settings,
    listings: Listings,
    merge: bool,
    progress: Progress,
    inputs: Sequence[Path],
    connect: Callable[[], Cluster | None],
) -> Archive:
    failed_before = _failed_before(destination)
    _write_failed(destination, failed_before)  # which also marks the folder as a batch's
    # Old failures come last, so that they cannot stop the run before the new scenes.
    entries.sort(key=lambda entry: entry.folder in failed_before)
    found, rows, tasks, stopped = _survey(destination, entries, settings, listings)
    listings.save()
    joined = [name for name, own in found.items() if merge and own.record and not own.record.scene]
    replaced = [SUMMARY, CATALOGUE, INDEX, *joined, *(task.entry.folder for task in tasks)]
    results.check_inputs_stay(destination, replaced, inputs)
    log.info("Scenes: %s, of which %s to map.", f"{len(entries):,}", f"{len(tasks):,}")
    if tasks:
        mapper = Mapper(destination, settings, connect(), progress)
        mapped = mapper.map_all(tasks)
        rows |= {task.entry.folder: row for task, row in zip(tasks, mapped, strict=True)}
        stopped = mapper.failures.stopped or stopped
    rows |= _repeats(rows)
    waiting = {folder for folder, row in rows.items() if row.status == "waiting"}
    failed = {folder for folder, row in rows.items() if row.status == "failed"}
    _write_failed(destination, failed | (waiting & failed_before))

    mosaics = {
        name: own.record for name, own in found.items() if own.record and not own.record.scene
    }
    if merge and waiting <= failed_before:
        scenes = {
            folder: Found(row.record, {} if row.is_new else found[folder].edits)
            for folder, row in rows.items()
            if row.record and row.status != "waiting"
        }
        earlier = mosaics
        mosaics = join_maps(destination, scenes, earlier, settings, progress, connect)
        for stale in () if failed else earlier.keys() - mosaics.keys():
            results.set_edits_aside(destination, stale)
            destination.remove(stale)
    elif mosaics and (tasks or any(row.status == "withdrawn" for row in rows.values())):
        log.warning("The mosaic is from before this run.")
    archive = Archive(destination.root, sorted(rows.values(), key=_order), mosaics, stopped)
    write_summaries(destination, archive)
    return archive


def _dry_run(
    destination: Destination, entries: list[Entry], settings: Settings, listings: Listings
) -> Archive:
    def planned(task: Task) -> Row:
        try:
            chips = sum(plan_scene(task.entry, settings).chip_counts.values())
        except RsmapError as error:
            return Failures().row(task.entry, error)
        return Row(task.entry.name, "waiting", task.entry.folder, planned_chips=chips)

    _, rows, tasks, _ = _survey(destination, entries, settings, listings)
    with ThreadPoolExecutor(CHECKERS) as pool:
        return Archive(
            destination.root, sorted([*rows.values(), *pool.map(planned, tasks)], key=_order)
        )


def _survey(
    destination: Destination, entries: list[Entry], settings: Settings, listings: Listings
) -> Survey:
    failures = Failures()

    def task_of(entry: Entry) -> Task | Row:
        if failures.stopped:
            return Row(entry.name, "waiting")
        try:
            task = Task(entry, settings.fingerprint(entry))
        except RsmapError as error:
            return failures.row(entry, error)
        failures.passed()
        return task

    with ThreadPoolExecutor(CHECKERS) as pool:
        folders = destination.folders()
        found = dict(
            zip(folders, pool.map(partial(results.examine, destination), folders), strict=True)
        )
        checked = list(pool.map(task_of, entries))
    rows, tasks = {}, []
    for entry, task in zip(entries, checked, strict=True):
        record, edits = found.get(entry.folder, NOTHING)
        if isinstance(task, Row):
            is_unasked = task.status == "waiting" and record
            rows[entry.folder] = (
                task._replace(folder=entry.folder, record=record) if is_unasked else task
            )
        elif record and record.fingerprint == task.fingerprint:
            status: Status = "edited" if edits else "done"
            rows[entry.folder] = Row(entry.name, status, entry.folder, record=record)
        else:
            tasks.append(task)
    others = {
        folder: record
        for folder in found.keys() - {entry.folder for entry in entries}
        if (record := found[folder].record) and record.scene
    }
    withdrawn = listings.withdrawn({folder: record.scene for folder, record in others.items()})
    for folder, record in others.items():
        if folder in withdrawn:
            rows[folder] = Row(record.scene, "withdrawn", folder, "Its source no longer holds it.")
        else:
            rows[folder] = Row(record.scene, "earlier", folder, record=record)
    for folder, row in rows.items():
        if row.record and row.record.landcover in found[folder].edits:
            rows[folder] = row._replace(
                edited_hectares=measure_edited(destination, folder, row.record)
            )
    return Survey(found, rows, tasks, failures.stopped)


def _repeats(rows: dict[str, Row]) -> dict[str, Row]:
    """Earlier results that a current one repeats, as after an archive was moved."""

    def likeness(record: Record) -> tuple[object, ...]:
        return record.stem, record.transform, record.acquired, tuple(record.hectares.items())

    kept = {folder: (row, row.record) for folder, row in rows.items() if row.record}
    current = {likeness(record): row for row, record in kept.values() if row.status != "earlier"}
    return {
        folder: Row(row.scene, "skipped", folder, f"Its map is that of {same.scene}.")
        for folder, (row, record) in kept.items()
        if row.status == "earlier" and (same := current.get(likeness(record)))
    }


def _order(row: Row) -> tuple[str, str]:
    return row.scene, row.folder


def _check_ours(destination: Destination) -> None:
    if not destination.exists(FAILED):
        for name in filter(destination.exists, (SUMMARY, CATALOGUE, INDEX)):
            url = destination.url(name)
            raise OutputError(f"{url} is not from rsmap, and would be replaced. Change -o.")


def _failed_before(destination: Destination) -> set[str]:
    with suppress(FileNotFoundError, ValueError):
        return set(json.loads(destination.read(FAILED)))
    return set()


def _write_failed(destination: Destination, folders: set[str]) -> None:
    (path := destination.scratch / "failed.json").write_text(json.dumps(sorted(folders)))
    destination.put(path, FAILED)
