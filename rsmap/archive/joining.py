"""Keeping one mosaic for each legend in step with a batch's results."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from rsmap.archive import results, unmapped
from rsmap.archive.destination import Destination
from rsmap.archive.entry import digest
from rsmap.archive.mosaic import Member, Mosaic
from rsmap.archive.mosaic_files import Means, write_mosaic
from rsmap.archive.record import OBSERVED, Record
from rsmap.archive.results import Found
from rsmap.archive.settings import Settings
from rsmap.archive.sheets import STEM, Earlier
from rsmap.core.choices import Progress
from rsmap.inference.store import Store
from rsmap.io.scratch import temporary_folder
from rsmap.models.weights.registry import NAMES
from rsmap.scene.file_raster import close_files

if TYPE_CHECKING:
    from rsmap.inference.cluster import Cluster

log = logging.getLogger(__name__)

LAYERS = "landcover.tif", "confidence.tif"
LAYOUT = 3
"""Of a mosaic's files. One that was made with another is made again."""


def join_maps(
    destination: Destination,
    scenes: Mapping[str, Found],
    earlier: Mapping[str, Record],
    settings: Settings,
    progress: Progress,
    connect: Callable[[], Cluster | None],
) -> dict[str, Record]:
    """The mosaics by their folders. `earlier` ones are kept if nothing in them has changed."""
    members = defaultdict(list)
    for folder, (record, edits) in sorted(scenes.items()):
        if record:
            rasters = [record.file(layer) for layer in LAYERS]
            legend = record.classes, record.grouped_from  # aerial maps never join satellite ones
            member = _member(destination, folder, record)
            if OBSERVED in record.files and not edits.keys() & {*rasters, OBSERVED}:
                member = member._replace(observed=destination.url(folder, OBSERVED))
            version = [folder, record.fingerprint, bool(member.observed), *map(edits.get, rasters)]
            members[legend].append(member._replace(version=digest(version)))
    mosaics = {}
    for legend, own in members.items():
        classes, grouped_from = legend
        kind = own[0].record.weights.partition("_")[0]
        folder = f"{STEM}-{kind}"
        if kind not in NAMES or folder in mosaics:
            entries = [land.model_dump() for land in classes]
            folder = f"{STEM}-{digest([entries, grouped_from] if grouped_from else entries)[:10]}"
        versions = [member.version for member in own]
        fingerprint = digest([LAYOUT, versions, settings.polygon_format, settings.options.simplify])
        if folder in earlier and earlier[folder].fingerprint == fingerprint:
            mosaics[folder] = earlier[folder]
            continue
        if unsure := sum(
            len(unmapped.ranks_in(m.record.hectares)) > 1 for m in own if not m.unmapped
        ):
            log.warning(
                "Results from an older rsmap do not tell cloud from nodata by pixel: %d. The "
                "mosaic's table counts each one's unmapped ground as whichever it has more of.",
                unsure,
            )
        started, cluster = time.monotonic(), connect()
        workers = (cluster, destination.ticket()) if cluster and not cluster.is_gone else None
        means = Means(settings.options.threads, progress, workers)
        is_sound = folder in earlier and not results.examine(destination, folder).edits
        kept = Earlier(destination, earlier[folder]) if is_sound else None
        with results.staging(destination) as staged:
            mosaic = Mosaic(own, settings.options.simplify, Store(staged.parent))
            reports = (destination.read(_report_of(member.record)) for member in own)
            hectares, sheets = write_mosaic(
                mosaic, staged, settings.polygon_format, means, reports, kept
            )
            record = Record.of(
                mosaic.grid.part(mosaic.frame),
                hectares,
                started,
                fingerprint=fingerprint,
                scene="",
                stem=STEM,
                weights=own[0].record.weights,
                classes=classes,
                min_area=mosaic.min_area,
                sheets=sheets,
            )
            mosaics[folder] = results.publish(destination, staged, folder, record)
    return mosaics


def measure_edited(destination: Destination, folder: str, record: Record) -> list[float]:
    """Hectares by code of a map that the user has changed, as a mosaic of it alone counts them."""
    member = _member(destination, folder, record.model_copy(update={"min_area": 0}))
    with temporary_folder() as scratch:
        alone = Mosaic([member], None, Store(scratch))
        hectares = sum(alone.measure(index).hectares for index in alone.tiles)
    close_files()  # Windows cannot move a folder that has an open file
    return np.asarray(hectares).tolist()


def _report_of(record: Record) -> str:
    return f"{record.folder}/{record.file('report.html')}"


def _member(destination: Destination, folder: str, record: Record) -> Member:
    landcover, confidence = (destination.url(folder, record.file(name)) for name in LAYERS)
    reasons = destination.url(folder, unmapped.FILE) if unmapped.FILE in record.files else None
    return Member(record, landcover, confidence, reasons)
