"""Mapping an archive's scenes, a few at once, so that the network never waits for a file."""

import logging
import math
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from rsmap.archive.destination import Destination
from rsmap.archive.entry import Entry
from rsmap.archive.failures import Failures
from rsmap.archive.record import Record
from rsmap.archive.results import errors_of
from rsmap.archive.scene_result import Order, make_result, on_worker
from rsmap.archive.settings import Settings
from rsmap.archive.summary import Row
from rsmap.core.choices import Progress
from rsmap.core.threads import open_pool
from rsmap.inference.job import Job, open_for_mapping, plan_job

if TYPE_CHECKING:
    from rsmap.inference.cluster import Cluster

log = logging.getLogger(__name__)

MOST_IN_FLIGHT = 1024
MOST_WRITTEN_HERE = 32
MOST_BLOCKS_FOR_ONE = 200
"""A scene with more, about four Sentinel-2 tiles, is spread over all the workers."""
RECOUNT_SECONDS = 10
PARTS = 100
"""Of a scene, in the count of progress."""


class Task(NamedTuple):
    entry: Entry
    fingerprint: str


class StoppedError(Exception):
    """Ends a scene that is under way."""


def plan_scene(entry: Entry, settings: Settings) -> Job:
    options = settings.options
    job = plan_job(*open_for_mapping(entry.source, options), options)
    if settings.keeps_sentinel2 and job.network.weights.path.name.startswith("landcover"):
        options = replace(options, weights="sentinel2")
        job = plan_job(*open_for_mapping(entry.source, options), options)
    return replace(job, observes=True)


class Room:
    """Keeps every thread busy with as few scenes as will do, since each takes memory."""

    def __init__(self, workers: list[int]) -> None:
        self.workers = workers
        """The threads of each."""
        self._taken, self._freed = 0, threading.Condition()

    @property
    def size(self) -> int:
        return sum(self.workers) + 1

    def resize(self, workers: list[int]) -> None:
        with self._freed:
            self.workers = workers
            self._freed.notify_all()

    @contextmanager
    def held_by(self, job: Job) -> Iterator[None]:
        """A worker takes two large scenes: it writes one while its network runs on the other."""
        share = min(len(job.plan.blocks), math.ceil(max(self.workers, default=1) / 2))
        with self._freed:
            self._freed.wait_for(lambda: self._taken < self.size)
            self._taken += share
        try:
            yield
        finally:
            with self._freed:
                self._taken -= share
                self._freed.notify_all()


class Mapper:
    def __init__(
        self,
        destination: Destination,
        settings: Settings,
        cluster: Cluster | None,
        progress: Progress,
    ) -> None:
        self.destination, self.settings, self.cluster = destination, settings, cluster
        self.failures = Failures()
        self._progress, self._counting = progress, threading.Lock()
        self._parts_done = self._scenes = 0
        self._room = Room([settings.options.threads])
        self._writing_here = threading.Semaphore(MOST_WRITTEN_HERE)
        self._first_refusal = threading.Lock()

    def map_all(self, tasks: Sequence[Task]) -> list[Row]:
        self._scenes = len(tasks)
        futures: list[Future[Row]] = []
        running = set(futures)
        with open_pool() as self._helpers, ThreadPoolExecutor(MOST_IN_FLIGHT) as pool:
            try:
                for task in tasks:
                    while len(running) >= self._scenes_at_once():
                        ended, running = wait(running, RECOUNT_SECONDS, FIRST_COMPLETED)
                        for future in ended:
                            future.result()
                    futures.append(pool.submit(self._row, task))
                    running.add(futures[-1])
                return [future.result() for future in futures]
            except BaseException:
                self.failures.stopped = "interrupted"
                if self.cluster:
                    self.cluster.client.close()  # which frees the threads that wait for it
                raise

    def _scenes_at_once(self) -> int:
        if self.cluster and not self.failures.stopped:  # workers may have joined
            self._room.resize(self.cluster.workers())
        return min(self._room.size, MOST_IN_FLIGHT)

    def _row(self, task: Task) -> Row:
        entry, counted = task.entry, 0

        def count(_stage: str, done: int, total: int) -> None:
            nonlocal counted
            if self.failures.stopped and done < total:
                raise StoppedError
            with self._counting:
                self._parts_done += (now := PARTS * done // max(total, 1)) - counted
                counted = now
                self._progress("Mapping", self._parts_done, PARTS * self._scenes)

        try:
            count("", 0, 1)
            row = Row(entry.name, "done", entry.folder, record=self._map(task, count), is_new=True)
            self.failures.passed()
        except Exception as error:  # a bug of rsmap's own in one scene must not cost the rest
            if self.failures.stopped:
                return Row(entry.name, "waiting")
            row = self.failures.row(entry, error)
            if self.cluster and self.cluster.is_gone:
                self.failures.stopped = "The cluster's scheduler is gone."
        count("", 1, 1)
        return row

    def _map(self, task: Task, progress: Progress) -> Record:
        entry, cluster = task.entry, self.cluster
        job = plan_scene(entry, self.settings)
        order = Order(entry.name, entry.folder, task.fingerprint, self.settings.polygon_format)
        with self._room.held_by(job):
            progress("", 0, 1)  # the run may have stopped meanwhile
            if cluster and not self._is_spread(job):
                news = progress if len(job.plan.blocks) > 1 else None
                with errors_of(self.destination):
                    ticket = self.destination.ticket()
                if record := cluster.run_job(on_worker, job, order, ticket, progress=news):
                    return record
                self._say_once_that_workers_cannot_write()
            with self._writing_here:
                return make_result(job, order, self.destination, progress, self._helpers, cluster)

    def _is_spread(self, job: Job) -> bool:
        """Whether workers would stand idle while one of them mapped it."""
        is_one_of_few = self._scenes < max(2, len(self._room.workers))
        return len(job.plan.blocks) > (1 if is_one_of_few else MOST_BLOCKS_FOR_ONE)

    def _say_once_that_workers_cannot_write(self) -> None:
        if self._first_refusal.acquire(blocking=False):
            log.info(
                "A worker cannot write in %s, so this process writes its maps, which is slower.",
                self.destination.root,
            )
