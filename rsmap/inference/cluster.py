"""Dask clusters, whose workers read blocks and classify them: the user's own, or a local one."""

import logging
import os
import subprocess
import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import dask
from dask.system import CPU_COUNT
from distributed import (
    Client,
    KilledWorker,
    LocalCluster,
    Security,
    Worker,
    WorkerPlugin,
    get_worker,
)

from rsmap.core.chips import Index
from rsmap.core.errors import OptionError, RsmapError, SceneError
from rsmap.core.options import Options
from rsmap.inference.job import Job
from rsmap.inference.score import ScoredBlock, score_block
from rsmap.io.retries import notice_if_slow
from rsmap.io.scratch import temporary_folder
from rsmap.io.urls import shown
from rsmap.models.weights.file import Weights
from rsmap.runtime.devices import visible_gpus

log = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
CONNECT_SECONDS, START_SECONDS = 15, 180


class Delivery(WorkerPlugin):
    """Puts a weights file on every worker, those that join later too."""

    def __init__(self, weights: Weights) -> None:
        self.name = f"rsmap-{uuid.uuid4().hex}"
        self.content = weights.path.read_bytes()

    def setup(self, worker: Worker) -> None:
        Path(worker.local_directory, self.name).write_bytes(self.content)

    def teardown(self, worker: Worker) -> None:
        Path(worker.local_directory, self.name).unlink(missing_ok=True)


class Cluster:
    def __init__(self, client: Client) -> None:
        self.client = client
        self._deliveries: dict[str, str] = {}
        self._delivering = threading.Lock()

    @property
    def threads(self) -> int:
        """On all the workers that there are now."""
        try:
            return sum(self.client.nthreads().values())
        except OSError, AttributeError:  # the scheduler is gone, as the next task will find
            return 0

    def score(self, job: Job, block: Index, priority: float) -> ScoredBlock:
        delivery = self._delivered(job.network.weights)
        task = self.client.submit(_score, job, block, delivery, pure=False, priority=priority)
        try:
            scored = task.result()
        except KilledWorker:
            raise SceneError(
                f"Workers kept dying on {job.scene.name}. If they ran out of memory, give them "
                "more or lower --block-size."
            ) from None
        if isinstance(scored, RsmapError):
            raise scored
        return scored

    def withdraw_weights(self) -> None:
        for name in self._deliveries.values():
            with suppress(Exception):  # the scheduler may be gone, and they with it
                self.client.unregister_worker_plugin(name)

    def _delivered(self, weights: Weights) -> str:
        with self._delivering:
            if weights.sha256 not in self._deliveries:
                self.client.register_plugin(delivery := Delivery(weights))
                self._deliveries[weights.sha256] = delivery.name
            return self._deliveries[weights.sha256]


def _score(job: Job, block: Index, delivery: str) -> ScoredBlock | RsmapError:
    """A user's error comes back as a value, so that no worker logs it as a crash."""
    worker = get_worker()
    weights = replace(job.network.weights, path=Path(worker.local_directory, delivery))
    cores = job.network.workers or worker.state.nthreads
    try:
        network = replace(job.network, weights=weights, workers=cores)
        return score_block(replace(job, network=network), block)
    except RsmapError as error:
        return error


@contextmanager
def connected(options: Options) -> Iterator[Cluster]:
    with ExitStack() as stack:
        if options.scheduler:
            client = stack.enter_context(_users_client(options.scheduler))
        else:
            client = stack.enter_context(_local_client(options))
        cluster = Cluster(client)
        stack.callback(cluster.withdraw_weights)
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
    own_processes = len(gpus) > 1
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(
            n_workers=0 if own_processes else 1,
            threads_per_worker=options.threads,
            processes=False,
            protocol="tls://",
            security=security,
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            worker_dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        ) as local,
        Client(local, set_as_default=False) as client,
        ExitStack() as workers,
    ):
        if own_processes:
            workers.enter_context(_gpu_workers(local.scheduler_address, gpus, security))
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
