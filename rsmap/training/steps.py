"""Taking a run's steps, in this process or shared between several by torch's DDP."""

import os
import queue
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import distributed, multiprocessing, nn
from torch.utils.data import DataLoader, Dataset

from rsmap.core.choices import TrainingPrecision
from rsmap.core.errors import OptionError, RsmapError, TrainingError
from rsmap.io.scratch import temporary_folder
from rsmap.training.run import Run, TrainingPlan
from rsmap.training.validation import validate

CHECKPOINT_SECONDS = 120
GPU_LOADERS = 8

OnStep = Callable[[int, int], None]
"""Called with `Run.progress`."""


def take_steps(
    run: Run, checkpoint: Path | None, on_step: OnStep, rank: int = 0, workers: int = 1
) -> None:
    """Each worker takes its share of every batch. The first validates and saves."""
    if run.is_done:
        return
    plan, batch_size = run.plan, run.plan.recipe.schedule.batch_size
    held_out = plan.validation_chips()
    loaders = min(GPU_LOADERS, (os.cpu_count() or 1) // workers)
    loader = batches(
        plan.training_chips(),
        range(run.steps_done * batch_size + rank, plan.steps * batch_size, workers),
        batch_size // workers,
        loaders if run.device.type == "cuda" and not run.is_frozen else 0,
    )
    saved = time.monotonic()
    began, validations = saved - run.seconds, _validations_due(run)
    for batch in loader:
        run.step(*batch)
        run.seconds = time.monotonic() - began
        if workers > 1 and plan.recipe.schedule.minutes:  # all go by the first one's clock
            clock = torch.tensor(run.seconds, device=run.device)
            distributed.broadcast(clock, 0)
            run.seconds = clock.item()
        if not rank:
            if held_out is not None and (run.is_done or _validations_due(run) > validations):
                run.history[-1] |= validate(run, held_out)
                validations = _validations_due(run)
            if checkpoint and (run.is_done or time.monotonic() - saved > CHECKPOINT_SECONDS):
                run.save(checkpoint)
                saved = time.monotonic()
            on_step(*run.progress)
        if run.is_done:
            return


def _validations_due(run: Run) -> int:
    schedule, (done, total) = run.plan.recipe.schedule, run.progress
    if schedule.minutes:
        return done * schedule.validations // total
    return done // run.plan.validate_every


def batches(chips: Dataset[Any], order: range, size: int, loaders: int) -> DataLoader[Any]:
    """Loaders are forked on Linux. From a fork server, which is Python's default, each would
    hold its own copy of the images, and would run the user's script again."""
    start = "fork" if loaders and sys.platform == "linux" else None
    return DataLoader(
        chips, size, sampler=order, num_workers=loaders, multiprocessing_context=start
    )


def check_workers(workers: int, batch_size: int, device: str) -> None:
    if workers < 1 or batch_size % workers:
        raise OptionError(f"--workers {workers} does not divide the batch size, {batch_size}.")
    gpus = {"cuda": torch.cuda.device_count(), "mps": 1}.get(device, workers)
    if workers > gpus:
        raise OptionError(f"--workers {workers} needs a GPU for each, and torch sees {gpus}.")


def take_steps_in_parallel(
    run: Run, precision: TrainingPrecision, checkpoint: Path, on_step: OnStep, workers: int
) -> None:
    """Workers go on from the checkpoint, and `run` then takes up the one that they leave."""
    news = multiprocessing.get_context("spawn").Queue()
    with temporary_folder() as folder:
        meeting = Path(folder, "meeting").as_uri()
        arguments = workers, meeting, run.plan, run.device.type, precision, checkpoint, news
        processes = multiprocessing.spawn(_work, arguments, workers, join=False)
        try:
            done = False
            while not done:
                try:
                    done = processes.join(0.2)
                finally:  # a worker's own message says more than its exit does
                    _relay(news, on_step)
        except multiprocessing.ProcessExitedException as error:
            raise TrainingError(f"A worker died ({error}). Start again to go on.") from error
        finally:
            for process in processes.processes:
                process.kill()
    run.resume(checkpoint)


def _relay(news: Any, on_step: OnStep) -> None:
    while True:
        try:
            item = news.get_nowait()
        except queue.Empty:
            return
        if isinstance(item, RsmapError):
            raise item
        on_step(*item)


def _work(
    rank: int,
    workers: int,
    meeting: str,
    plan: TrainingPlan,
    device: str,
    precision: TrainingPrecision,
    checkpoint: Path,
    news: Any,
) -> None:
    if loopback := {"linux": "lo", "darwin": "lo0"}.get(sys.platform):
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = loopback
    torch.set_num_threads(max(1, torch.get_num_threads() // workers))
    on_gpu = device == "cuda"
    if on_gpu:
        torch.cuda.set_device(rank)
    backend = "nccl" if on_gpu and distributed.is_nccl_available() else "gloo"
    distributed.init_process_group(backend, meeting, rank=rank, world_size=workers)
    try:
        run = Run(plan, f"cuda:{rank}" if on_gpu else device, precision)
        run.resume(checkpoint)
        if on_gpu:  # in place, and with the same parameters
            nn.SyncBatchNorm.convert_sync_batchnorm(run.scorer.network)
        run.stepped = nn.parallel.DistributedDataParallel(run.scorer.network)
        take_steps(run, checkpoint, lambda *progress: news.put(progress), rank, workers)
        distributed.barrier()
    except RsmapError as error:
        news.put(error)
        news.close()
        news.join_thread()
        raise
    finally:
        distributed.destroy_process_group()
