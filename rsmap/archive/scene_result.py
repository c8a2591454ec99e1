"""One scene of a batch, from reading to publishing: in this process, or all on one worker."""

import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rsmap.archive import results
from rsmap.archive.destination import STATE, Bucket, Destination, Ticket, destination_of
from rsmap.archive.entry import digest
from rsmap.archive.record import OBSERVED, Record
from rsmap.archive.unmapped import write_unmapped
from rsmap.core.choices import PolygonFormat, Progress
from rsmap.core.threads import open_pool
from rsmap.core.version import VERSION
from rsmap.inference.job import Job
from rsmap.inference.pipeline import Pipeline
from rsmap.inference.store import MemoryStore, Store
from rsmap.inference.tiles import last_tile
from rsmap.products.rasters import write_planes
from rsmap.products.scene_files import save_scene
from rsmap.products.tracing import trace_tile
from rsmap.scene.file_raster import close_files

if TYPE_CHECKING:
    from rsmap.inference.cluster import Cluster

UPLOAD_SECONDS = 60
"""The most work that a worker's death costs when the results are on S3."""

_workers_pool = cache(open_pool)


class Order(NamedTuple):
    scene: str
    folder: str
    fingerprint: str
    polygon_format: PolygonFormat | None

    def kept(self, job: Job) -> str:
        """Where a large scene's blocks are, until it is published."""
        return f"{self.kept_parent}/{digest([self.fingerprint, VERSION, job.plan])[:16]}"

    @property
    def kept_parent(self) -> str:
        return f"scores/{self.folder}"


def make_result(
    job: Job,
    order: Order,
    destination: Destination,
    progress: Progress,
    pool: ThreadPoolExecutor,
    cluster: Cluster | None = None,
) -> Record:
    started, polygon_format = time.monotonic(), order.polygon_format
    kept = destination.work / order.kept(job) if len(job.plan.blocks) > 1 else None
    with results.staging(destination) as staged:
        is_small = not kept and max(last_tile(job.grid.box)) < 2
        pipeline = Pipeline(job, (MemoryStore if is_small else Store)(staged.parent), kept)
        summary = pipeline.run_on(cluster, trace_tile if polygon_format else None, progress, pool)
        save_scene(pipeline, staged, polygon_format, overwrite=False, progress=None, pool=pool)
        record = Record.of(
            job.upright.stored,
            summary.hectares,
            started,
            fingerprint=order.fingerprint,
            scene=order.scene,
            stem=job.scene.stem,
            weights=job.network.weights.path.stem,
            classes=job.classes,
            grouped_from=digest(job.info.class_names) if job.grouping.places else "",
            groups=tuple(zip(job.info.class_names, job.grouping.places or (), strict=False)),
            min_area=job.min_area,
            has_thin_lines=pipeline.has_thin_lines,
            chips=summary.chips,
            acquired=job.scene.acquired.isoformat() if job.scene.acquired else "",
            warnings=tuple(summary.check.warnings()),
        )
        write_unmapped(staged, pipeline, record.hectares)
        _write_observed(staged / OBSERVED, pipeline)
        record = results.publish(destination, staged, order.folder, record)
    shutil.rmtree(destination.work / order.kept_parent, ignore_errors=True)
    return record


def on_worker(
    job: Job, order: Order, ticket: Ticket, progress: Progress = lambda *_: None
) -> Record | None:
    """None if this worker cannot write in the destination."""
    if (destination := destination_of(ticket)) is None:
        return None
    with results.errors_of(destination), _blocks_shared(destination, order, job) as upload:
        counted = -1

        def report(stage: str, done: int, total: int) -> None:
            nonlocal counted
            if done != counted:
                counted = done
                destination.check_run()
                upload()
                progress(stage, done, total)

        return make_result(job, order, destination, report, _workers_pool())


@contextmanager
def _blocks_shared(
    destination: Destination, order: Order, job: Job
) -> Iterator[Callable[[], None]]:
    """Whichever worker takes the scene next must find its blocks. In a folder it does already."""
    if not isinstance(destination, Bucket) or len(job.plan.blocks) == 1:
        yield lambda: None
        return
    local, remote = destination.work / order.kept(job), f"{STATE}/{order.kept(job)}"
    local.mkdir(parents=True, exist_ok=True)
    sent = {destination.local_copy(f"{remote}/{n}", local) for n in destination.stamps(remote)}
    due = time.monotonic() + UPLOAD_SECONDS

    def upload() -> None:
        nonlocal due
        if time.monotonic() >= due:
            for path in set(local.glob("*.npz")) - sent:
                destination.put(path, f"{remote}/{path.name}")
                sent.add(path)
            due = time.monotonic() + UPLOAD_SECONDS

    yield upload
    destination.remove(f"{STATE}/{order.kept_parent}")


def _write_observed(path: Path, pipeline: Pipeline) -> None:
    tiles = ((tile, pipeline.observed(tile)) for tile in pipeline.tiles.values())
    write_planes(path, pipeline.grid, tiles, len(pipeline.job.info.classes) + 1)
    close_files()  # weights that were trained on labels read the scene again
