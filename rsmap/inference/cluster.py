"""Dask clusters: the user's own, or a local one with a worker for each GPU."""

import logging
import os
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, KilledWorker, LocalCluster, Security

from rsmap.core.choices import Progress
from rsmap.core.errors import OptionError, RsmapError, SceneError
from rsmap.core.options import Options
from rsmap.inference.job import Job
from rsmap.inference.worker import Delivery, Packed, call, with_progress, with_weights
from rsmap.io.retries import notice_if_slow
from rsmap.io.scratch import temporary_folder
from rsmap.io.urls import shown
from rsmap.models.weights.file import Weights
from rsmap.runtime.devices import visible_gpus

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
CONNECT_SECONDS, START_SECONDS = 15, 180
LARGE_TASK = "distributed.admin.large-graph-warning-threshold"
GONE = "The cluster's scheduler is gone."


class Cluster:
    def __init__(self, client: Client) -> None:
        self.client = client
        self._deliveries: dict[Path, str] = {}
        self._delivering = threading.Lock()
        self._topic = f"rsmap-{uuid.uuid4().hex}"
        self._news: dict[str, SimpleQueue[Any]] = {}
        client.subscribe_topic(self._topic, self._pass_on)

    def workers(self) -> list[int]:
        """The threads of each that there is now."""
        try:
            return list(self.client.nthreads().values())
        except OSError, AttributeError:  # the scheduler is gone, as the next task will find
            return []

    @property
    def threads(self) -> int:
        return sum(self.workers())

    @property
    def is_gone(self) -> bool:
        return self.client.status != "running"

    def run[T](self, task: Callable[..., T], *args: Any, progress: Progress | None = None) -> T:
        """Call a function on a worker. With `progress`, it gets a last argument to report to."""
        key, work = f"rsmap-{uuid.uuid4().hex}", partial(task, *args)
        if progress:
            work = partial(with_progress, work, self._topic, key)
        news = self._news[key] = SimpleQueue[Any]()
        try:
            future = self.client.submit(call, Packed.of(work), key=key)
            if progress:
                future.add_done_callback(lambda _: news.put(None))
            while progress and not (future.done() or self.is_gone):
                with suppress(Empty):
                    if counts := news.get(timeout=1):
                        progress(*counts)
            outcome = future.result().value()
        except KilledWorker:
            raise SceneError(
                "Workers kept dying. If they ran out of memory, give them more or lower "
                "--block-size."
            ) from None
        except Exception as error:
            if self.is_gone:
                raise OptionError(GONE) from error
            raise
        finally:
            del self._news[key]
        outcome.repeat_notes()
        if isinstance(outcome.value, RsmapError):
            raise outcome.value
        return outcome.value

    def run_job[T](
        self, task: Callable[..., T], job: Job, *args: Any, progress: Progress | None = None
    ) -> T:
        """The same, for a function of a job. The worker needs no access to its weights file."""
        delivery = self._delivered(job.network.weights)
        return self.run(with_weights, task, job, delivery, *args, progress=progress)

    def leave(self) -> None:
        with suppress(Exception):  # the scheduler may be gone, and all this with it
            self.client.unsubscribe_topic(self._topic)
            for name in self._deliveries.values():
                self.client.unregister_worker_plugin(name)

    def _pass_on(self, event: tuple[float, tuple[Any, ...]]) -> None:
        key, *counts = event[1]
        if news := self._news.get(key):
            news.put(counts)

    def _delivered(self, weights: Weights) -> str:
        with self._delivering:
            if weights.path not in self._deliveries:
                self.client.register_plugin(delivery := Delivery(weights))
                self._deliveries[weights.path] = delivery.name
            return self._deliveries[weights.path]


@contextmanager
def connected(options: Options) -> Iterator[Cluster]:
    with ExitStack() as stack:
        if options.scheduler:
            client = stack.enter_context(_users_client(options.scheduler))
        else:
            client = stack.enter_context(_local_client(options))
        # A tile's inputs are in its task, so that no other worker's death can lose them.
        stack.enter_context(dask.config.set({LARGE_TASK: "1 GB"}))
        cluster = Cluster(client)
        stack.callback(cluster.leave)
        if not cluster.threads:
            log.info("Waiting for a worker to join %s.", options.scheduler)
            client.wait_for_workers(1)
        yield cluster


def _users_client(given: str) -> Client:
    url = shown(given)  # Dask has no use for a login, and its errors would quote parts of one
    try:
        with notice_if_slow(url):  # Dask's timeout ends once a server takes the connection
            return Client(url, set_as_default=False, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise OptionError(f"No Dask scheduler answers at --scheduler {url}.") from error


@contextmanager
def _local_client(options: Options) -> Iterator[Client]:
    """On loopback, with a key made for this run: a scheduler runs any code that it is sent."""
    gpus, security = visible_gpus(options), Security.temporary()
    with (
        LocalCluster(
            n_workers=0,
            processes=False,
            protocol="tls://",
            security=security,
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as local,
        # By address: waiting for workers through the cluster itself breaks its connection.
        Client(local.scheduler_address, security=security, set_as_default=False) as client,
        _gpu_workers(local.scheduler_address, gpus, security),
    ):
        try:
            client.wait_for_workers(len(gpus), START_SECONDS)
        except TimeoutError as error:
            raise OptionError("The GPUs' workers did not start. Try --workers 1.") from error
        yield client


@contextmanager
def _gpu_workers(scheduler: str, gpus: list[str], security: Security) -> Iterator[None]:
    """By Dask's own command. Spawned from here, each would run the user's script again."""
    with temporary_folder() as private:
        certificate, key = Path(private, "certificate"), Path(private, "key")
        secrets = security.get_tls_config_for_role("worker")
        certificate.write_text(secrets["cert"])
        key.write_text(secrets["key"])
        settings = {
            "--host": LOOPBACK,
            "--dashboard-address": f"{LOOPBACK}:0",
            "--nthreads": max(2, min(8, CPU_COUNT // len(gpus))),
            "--memory-limit": 0,
            "--death-timeout": START_SECONDS,
            "--local-directory": private,
            "--tls-ca-file": certificate,
            "--tls-cert": certificate,
            "--tls-key": key,
        }
        command = [sys.executable, "-m", "dask", "worker", scheduler, "--no-dashboard"]
        command += [f"{name}={value}" for name, value in settings.items()]
        environment = os.environ | {"DASK_LOGGING__DISTRIBUTED": "error"}
        processes = [  # out of reach of Ctrl-C, at which each would print a traceback
            subprocess.Popen(
                command, env=environment | {"CUDA_VISIBLE_DEVICES": gpu}, start_new_session=True
            )
            for gpu in gpus
        ]
        try:
            yield
        finally:
            for process in processes:
                process.terminate()
            for process in processes:
                process.wait()
