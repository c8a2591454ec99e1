"""Mapping an archive's scenes, a few at once, so that the network never waits for a file."""

import logging
import re
import shutil
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

from rsmap import __version__, export
from rsmap.archive import results
from rsmap.archive.destination import Destination
from rsmap.archive.entry import Entry, digest
from rsmap.archive.record import Record
from rsmap.archive.settings import Settings
from rsmap.archive.summary import Row
from rsmap.choices import Progress
from rsmap.errors import OutputError, OutsideAreaError, RsmapError, WeightsError
from rsmap.job import Job, open_for_mapping, plan_job
from rsmap.pipeline import Pipeline
from rsmap.scene.addresses import shown
from rsmap.store import Store

if TYPE_CHECKING:
    from rsmap.cluster import Cluster

log = logging.getLogger(__name__)

MOST_IN_FLIGHT = 32
FAULTS_IN_A_ROW = 5
REFUSED = re.compile(
    r"(code:?|answered) 40[13]\b|Permission denied|Access ?Denied|Forbidden|Unauthori[sz]ed"
    r"|credentials|ExpiredToken|InvalidAccessKey|SignatureDoesNotMatch|AWS_SECRET",
    re.I,
)
PARTS = 100
"""Of a scene, in the count of progress."""


class Task(NamedTuple):
    entry: Entry
    fingerprint: str


class StoppedError(Exception):
    """Ends a scene that is under way."""


def plan_scene(entry: Entry, settings: Settings) -> Job:
    return plan_job(*open_for_mapping(entry.source, settings.options), settings.options)


def failure(entry: Entry, error: Exception) -> Row:
    if isinstance(error, OutsideAreaError):
        return Row(entry.name, "skipped", cause="It lies outside --aoi.")
    cause = str(error) if isinstance(error, RsmapError) else f"Unexpected fault: {error!r}"
    return Row(entry.name, "failed", cause=shown(cause))


class Mapper:
    def __init__(
        self, destination: Destination, settings: Settings, cluster: "Cluster", progress: Progress
    ) -> None:
        self.destination, self.settings, self.cluster = destination, settings, cluster
        self.stopped = ""
        """Why the run ended early, if it did."""
        self._progress, self._counting = progress, threading.Lock()
        self._parts_done = self._parts = self._faults = 0

    def map_all(self, tasks: Sequence[Task]) -> list[Row]:
        self._parts = PARTS * len(tasks)
        with ThreadPoolExecutor(min(self.cluster.threads + 1, MOST_IN_FLIGHT)) as pool:
            try:
                return list(pool.map(self._row, tasks))
            except BaseException:
                self.stopped = "interrupted"
                self.cluster.client.close()  # which frees the threads that wait for it
                raise

    def _row(self, task: Task) -> Row:
        entry, counted = task.entry, 0

        def count(_stage: str, done: int, total: int) -> None:
            nonlocal counted
            if self.stopped and done < total:
                raise StoppedError
            with self._counting:
                self._parts_done += (now := PARTS * done // max(total, 1)) - counted
                counted = now
                self._progress("Mapping", self._parts_done, self._parts)

        try:
            count("", 0, 1)
            row = Row(entry.name, "done", entry.folder, record=self._map(task, count), is_new=True)
            self._faults = 0
        except Exception as error:  # a fault of rsmap's own in one scene must not cost the rest
            if self.stopped:
                return Row(entry.name, "waiting")
            row = failure(entry, error)
            self._note(row, error)
        count("", 1, 1)
        return row

    def _map(self, task: Task, progress: Progress) -> Record:
        started, polygon_format = time.monotonic(), self.settings.polygon_format
        job = plan_scene(task.entry, self.settings)
        kept = self.destination.work / "scores" / task.entry.folder
        version = digest([task.fingerprint, __version__, job.plan])[:16]
        with results.staging(self.destination) as staged:
            is_large = len(job.plan.blocks) > 1
            pipeline = Pipeline(job, Store(staged.parent), kept / version if is_large else None)
            summary = pipeline.run(polygon_format is not None, progress, self.cluster)
            export.save(pipeline, staged, polygon_format, overwrite=False, progress=None)
            record = Record.of(
                job.upright.stored,
                summary.hectares,
                started,
                fingerprint=task.fingerprint,
                scene=task.entry.name,
                stem=job.scene.stem,
                weights=job.network.weights.path.stem,
                classes=job.info.classes,
                min_area=job.min_area,
                chips=summary.chips,
                acquired=job.scene.acquired.isoformat() if job.scene.acquired else "",
                warnings=tuple(summary.plots.doubts()),
            )
            record = results.publish(self.destination, staged, task.entry.folder, record)
        shutil.rmtree(kept, ignore_errors=True)
        return record

    def _note(self, row: Row, error: Exception) -> None:
        """Faults that the next scene would meet too stop the run, once they repeat."""
        if row.status == "failed":
            log.warning(
                "Failed: %s", row.cause if row.scene in row.cause else f"{row.scene}: {row.cause}"
            )
        is_general = isinstance(error, OutputError | WeightsError) or REFUSED.search(row.cause)
        with self._counting:
            self._faults += bool(is_general)
            if self._faults >= FAULTS_IN_A_ROW or self.cluster.client.status != "running":
                self.stopped = row.cause
