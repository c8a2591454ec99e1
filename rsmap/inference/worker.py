"""What happens around a task on a cluster's worker."""

import logging
import pickle
import shutil
import threading
import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import pyarrow as pa
from distributed import Worker, WorkerPlugin, get_worker

from rsmap.core.errors import RsmapError
from rsmap.core.secrets import hide_in_error
from rsmap.inference.job import Job
from rsmap.models.weights.file import Weights

log = logging.getLogger("rsmap")

THIS_PROCESS = uuid.uuid4().hex


class Packed:
    """A value, compressed. Dask logs the arguments of a task that fails, and this shows nothing."""

    def __init__(self, content: bytes, size: int) -> None:
        self._content, self._size = content, size

    @classmethod
    def of(cls, value: Any) -> Self:
        plain = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        return cls(pa.compress(plain, "lz4", asbytes=True), len(plain))

    def value(self) -> Any:
        return pickle.loads(pa.decompress(self._content, self._size, "lz4"))


class Outcome(NamedTuple):
    value: Any
    notes: list[tuple[int, str]]
    """The level and the text of what the task logged."""
    process: str

    def repeat_notes(self) -> None:
        """Users do not read their workers' logs."""
        for level, text in () if self.process == THIS_PROCESS else self.notes:
            log.log(level, "%s", text)


class _Notes(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.notes: list[tuple[int, str]] = []
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            self.notes.append((record.levelno, record.getMessage()))


def call(task: Packed) -> Packed:
    """A user's error comes back as a value, so that no worker logs it as a crash."""
    log.addHandler(heard := _Notes())
    try:
        value = task.value()()
    except RsmapError as error:
        value = error
    except Exception as error:
        hide_in_error(error)
        raise
    finally:
        log.removeHandler(heard)
    return Packed.of(Outcome(value, heard.notes, THIS_PROCESS))


def with_progress(task: Callable[..., Any], topic: str, key: str) -> Any:
    worker = get_worker()
    return task(lambda *counts: worker.log_event(topic, (key, *counts)))


class Delivery(WorkerPlugin):
    """Puts a weights file on every worker, those that join later too."""

    def __init__(self, weights: Weights) -> None:
        self.name = f"rsmap-{uuid.uuid4().hex}"
        self.file, self.content = weights.path.name, weights.path.read_bytes()

    def setup(self, worker: Worker) -> None:
        (folder := Path(worker.local_directory, self.name)).mkdir(exist_ok=True)
        (folder / self.file).write_bytes(self.content)

    def teardown(self, worker: Worker) -> None:
        shutil.rmtree(Path(worker.local_directory, self.name), ignore_errors=True)


def with_weights(task: Callable[..., Any], job: Job, delivery: str, *arguments: Any) -> Any:
    """The job gets this worker's copy of its weights, and its cores."""
    worker, network = get_worker(), job.network
    path = Path(worker.local_directory, delivery, network.weights.path.name)
    cores = network.workers or worker.state.nthreads
    network = replace(network, weights=replace(network.weights, path=path), workers=cores)
    options = replace(job.options, workers=cores, scheduler=None)
    return task(replace(job, network=network, options=options), *arguments)
