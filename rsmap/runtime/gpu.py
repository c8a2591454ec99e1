"""The torch back end, for GPUs. It also runs on a CPU, where its logic is tested."""

import logging
import threading
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rsmap.core.choices import Precision
from rsmap.core.errors import OptionError
from rsmap.models.layers.kan import LowRankSpline
from rsmap.models.layers.spline import spline_curve
from rsmap.models.scorer import load_scorer
from rsmap.models.weights.file import Weights

log = logging.getLogger(__name__)

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
BATCH_PIXELS = 64 * 224**2

Run = Callable[[Tensor], Tensor]

# One for all networks: nothing else in a process may queue work while a graph is being captured.
_queueing = threading.Lock()


class TorchBackend:
    def __init__(
        self,
        weights: Weights,
        device: str,
        precision: Precision = "auto",
        batch_size: int | None = None,
    ) -> None:
        if precision == "int8":
            raise OptionError("--precision int8 is for CPUs. Leave it out, or pass --device cpu.")
        if precision == "auto":  # fp16 has three more bits than bf16, and older GPUs have it too
            precision = "fp32" if device == "cpu" else "fp16"
        self._device, self._dtype = device, DTYPES[precision]
        self._info = weights.info
        self._batch_size = batch_size or BATCH_PIXELS // self._info.chip**2
        self._scorer = load_scorer(weights)
        self._runs: dict[int, Run] = {}
        with _queueing:
            self._scorer.to(device)
            if device == "cuda":
                self.fuse_splines()
        self.description = f"torch {precision} on {device}"

    def fuse_splines(self) -> bool:
        """Make each spline one kernel, not twenty. That takes a C compiler, which some lack."""
        if not (splines := [m for m in self._scorer.modules() if isinstance(m, LowRankSpline)]):
            return False
        try:
            fused = torch.compile(spline_curve, dynamic=True)
            for spline in splines:
                spline.curve = fused
            self._run(torch.from_numpy(self._info.blank_chips(2)))
        except Exception as error:  # a missing compiler shows as any of a dozen errors
            log.info("The splines run unfused: torch.compile failed (%s).", type(error).__name__)
            for spline in splines:
                spline.curve = spline_curve
            return False
        return True

    def score(self, chips: np.ndarray) -> np.ndarray:
        scores, done = [], 0
        while done < len(chips):
            size = self._batch_size
            try:
                scores.append(self._score(chips[done : done + size], size))
                done += size
            except RuntimeError as error:  # Apple's GPUs raise no error of their own for this
                is_full = isinstance(error, torch.OutOfMemoryError)
                if not (is_full or "MPS backend out of memory" in str(error)):
                    raise
                if size == 1:
                    raise OptionError(
                        "The GPU has no memory free for one chip. Close what else uses it, or "
                        "pass --device cpu."
                    ) from None
                self._batch_size = min(self._batch_size, size // 2)
                log.info("The GPU is out of memory, so a batch is now %d chips.", size // 2)
        return np.concatenate(scores)

    def _score(self, chips: np.ndarray, size: int) -> np.ndarray:
        # Always a whole batch: other sizes would pick other kernels, which round differently.
        on_cuda = self._device == "cuda"
        shape = size, *chips.shape[1:]
        batch = torch.zeros(shape, dtype=getattr(torch, chips.dtype.name), pin_memory=on_cuda)
        batch.numpy()[: len(chips)] = chips
        with _queueing:
            if size not in self._runs:
                self._runs.clear()  # a graph holds its memory
                self._runs[size] = _captured(self._run, batch) if on_cuda else self._run
            scores = self._runs[size](batch)[: len(chips)].to("cpu", non_blocking=on_cuda)
            copied = torch.cuda.current_stream().record_event() if on_cuda else None
        if copied is not None:  # meanwhile another thread queues its batch
            copied.synchronize()
        return scores.numpy()

    @torch.no_grad()
    def _run(self, batch: Tensor) -> Tensor:
        is_half = self._dtype != torch.float32
        with torch.autocast(self._device, self._dtype, is_half, cache_enabled=False):
            return self._scorer(batch.to(self._device, non_blocking=self._device == "cuda"))


def _captured(run: Run, example: Tensor) -> Run:
    """As one CUDA graph: launched one by one, its kernels would each wait for Python's lock.

    Every call returns the same tensor, so it must be copied before the next.
    """
    chips, graph, stream = example.cuda(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run(chips)  # libraries set themselves up on first use, which a graph cannot hold
    try:
        with (
            torch.cuda.stream(torch.cuda.current_stream()),  # restored even if the capture fails
            torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
        ):
            scores = run(chips)
    except RuntimeError as error:
        log.info("The network runs without a CUDA graph (%s).", str(error).partition("\n")[0])
        return run

    def replay(batch: Tensor) -> Tensor:
        chips.copy_(batch, non_blocking=True)
        graph.replay()
        return scores

    return replay
