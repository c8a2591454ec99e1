"""The torch back end, for GPUs. It also runs on a CPU, where its logic is tested."""

import logging
import threading

import numpy as np
import torch

from rsmap.choices import Precision
from rsmap.errors import OptionError
from rsmap.models.layers.kan import LowRankSpline
from rsmap.models.layers.spline import spline_curve
from rsmap.models.trained import load_scorer
from rsmap.weights.file import Weights

log = logging.getLogger(__name__)

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
BATCH_SIZE = 64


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
        self._batch_size = batch_size or BATCH_SIZE
        self._scorer = load_scorer(weights).to(device)
        self._queueing = threading.Lock()
        if device == "cuda":
            self.fuse_splines()
        self.description = f"torch {precision} on {device}"

    def fuse_splines(self) -> bool:
        """Make each spline one kernel, not twenty. That takes a C compiler, which some lack."""
        fused = torch.compile(spline_curve, dynamic=True)
        splines = [m for m in self._scorer.modules() if isinstance(m, LowRankSpline)]
        try:
            for spline in splines[:1]:
                x = torch.zeros(2, 49, spline.down.in_features, device=self._device)
                fused(x, spline.terms())
        except Exception as error:  # a missing compiler shows as any of a dozen errors
            log.info("The splines run unfused: torch.compile failed (%s).", type(error).__name__)
            return False
        for spline in splines:
            spline.curve = fused
        return True

    def score(self, chips: np.ndarray) -> np.ndarray:
        scores, done = [], 0
        while done < len(chips):
            size = self._batch_size
            try:
                scores.append(self._score(chips[done : done + size], size))
                done += size
            except torch.OutOfMemoryError:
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
        batch = torch.zeros(shape, dtype=torch.uint8, pin_memory=on_cuda)
        batch.numpy()[: len(chips)] = chips
        half = torch.autocast(self._device, self._dtype, enabled=self._dtype != torch.float32)
        with self._queueing, torch.no_grad(), half:
            scores = self._scorer(batch.to(self._device, non_blocking=on_cuda))[: len(chips)]
            scores = scores.to("cpu", non_blocking=on_cuda)
            copied = torch.cuda.current_stream().record_event() if on_cuda else None
        if copied is not None:  # meanwhile another thread queues its batch
            copied.synchronize()
        return scores.numpy()
