"""Mapping an archive's scenes, a few at once, so that the network never waits for a file."""

import shutil
import threading
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rsmap.archive import results
from rsmap.archive.destination import Destination
from rsmap.archive.entry import Entry, digest
from rsmap.archive.failures import Failures
from rsmap.archive.record import OBSERVED, Record
from rsmap.archive.settings import Settings
from rsmap.archive.summary import Row
from rsmap.archive.unmapped import write_unmapped
from rsmap.core.choices import Progress
from rsmap.core.threads import open_pool
from rsmap.core.version import VERSION
from rsmap.inference.job import Job, open_for_mapping, plan_job
from rsmap.inference.pipeline import Pipeline
from rsmap.inference.store import Store
from rsmap.products.rasters import write_planes
from rsmap.products.scene_files import save_scene
from rsmap.products.tracing import trace_tile
from rsmap.scene.file_raster import close_files

if TYPE_CHECKING:
    from rsmap.inference.cluster import Cluster

MOST_IN_FLIGHT = 32
PARTS = 100
"""Of a scene, in the count of progress."""


class Task(NamedTuple):
    entry: Entry
    fingerprint: str


class StoppedError(Exception):
    """Ends a scene that is under way."""


def plan_scene(entry: Entry, settings: Settings) -> Job:
    job = plan_job(*open_for_mapping(entry.source, settings.options), settings.options)
    return replace(job, observes=True)


class Mapper:
    def __init__(
        self, destination: Destination, settings: Settings, cluster: Cluster, progress: Progress
    ) -> None:
        self.destination, self.settings, self.cluster = destination, settings, cluster
        self.failures = Failures()
        self._progress, self._counting = progress, threading.Lock()
        self._parts_done = self._parts = 0

    def map_all(self, tasks: Sequence[Task]) -> list[Row]:
        self._parts = PARTS * len(tasks)
        futures: list[Future[Row]] = []
        running, room = set(futures), 1
        with open_pool() as self._helpers, ThreadPoolExecutor(MOST_IN_FLIGHT) as pool:
            try:
                for task in tasks:
                    while len(running) >= room:
                        ended, running = wait(running, return_when=FIRST_COMPLETED)
                        for future in ended:
                            future.result()
                    if not self.failures.stopped:  # workers may have joined
                        room = min(self.cluster.threads + 1, MOST_IN_FLIGHT)
                    futures.append(pool.submit(self._row, task))
                    running.add(futures[-1])
                return [future.result() for future in futures]
            except BaseException:
                self.failures.stopped = "interrupted"
                self.cluster.client.close()  # which frees the threads that wait for it
                raise

    def _row(self, task: Task) -> Row:
        entry, counted = task.entry, 0

        def count(_stage: str, done: int, total: int) -> None:
            nonlocal counted
            if self.failures.stopped and done < total:
                raise StoppedError
            with self._counting:
                self._parts_done += (now := PARTS * done // max(total, 1)) - counted
                counted = now
                self._progress("Mapping", self._parts_done, self._parts)

        try:
            count("", 0, 1)
            row = Row(entry.name, "done", entry.folder, record=self._map(task, count), is_new=True)
            self.failures.passed()
        except Exception as error:  # a bug of rsmap's own in one scene must not cost the rest
            if self.failures.stopped:
                return Row(entry.name, "waiting")
            row = self.failures.row(entry, error)
            if self.cluster.client.status != "running":
                self.failures.stopped = "The cluster's scheduler is gone."
        count("", 1, 1)
        return row

    def _map(self, task: Task, progress: Progress) -> Record:
        started, polygon_format = time.monotonic(), self.settings.polygon_format
        job = plan_scene(task.entry, self.settings)
        kept = self.destination.work / "scores" / task.entry.folder
        version = digest([task.fingerprint, VERSION, job.plan])[:16]
        with results.staging(self.destination) as staged:
            is_large = len(job.plan.blocks) > 1
            pipeline = Pipeline(job, Store(staged.parent), kept / version if is_large else None)
            summary = pipeline.run(
                trace_tile if polygon_format else None, progress, self.cluster, self._helpers
            )
            save_scene(
                pipeline, staged, polygon_format, overwrite=False, progress=None, pool=self._helpers
            )
            record = Record.of(
                job.upright.stored,
                summary.hectares,
                started,
                fingerprint=task.fingerprint,
                scene=task.entry.name,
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
            record = results.publish(self.destination, staged, task.entry.folder, record)
        shutil.rmtree(kept, ignore_errors=True)
        return record


def _write_observed(path: Path, pipeline: Pipeline) -> None:
    tiles = ((tile, pipeline.observed(tile)) for tile in pipeline.tiles.values())
    write_planes(path, pipeline.grid, tiles, len(pipeline.job.info.classes) + 1)
    close_files()  # weights that were trained on labels read the scene again
