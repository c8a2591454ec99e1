"""Running a network: a compiled CPU back end and a torch one behind one small interface."""

import threading
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rsmap.core.choices import Device, Precision
from rsmap.models.weights.file import Weights
from rsmap.runtime.devices import choose_device

NETWORKS_KEPT = 2
"""An archive may need both the satellite and the aerial weights."""


class Backend(Protocol):
    description: str

    def score(self, chips: np.ndarray) -> np.ndarray:
        """Chips (n, bands, side, side) to probabilities (n, cells, cells, outputs), or to the
        bytes that `PixelScorer` describes.

        Any number of threads may call this at once.
        """
        ...


@dataclass(frozen=True)
class Network:
    """A small description that travels in tasks. Each process loads the network itself, once."""

    weights: Weights
    device: Device = "auto"
    precision: Precision = "auto"
    workers: int | None = None
    batch_size: int | None = None

    def load(self) -> Backend:
        key = self.weights.sha256, self.device, self.precision, self.workers, self.batch_size
        with _loading:
            if key not in _loaded:
                for oldest in list(_loaded)[: 1 - NETWORKS_KEPT]:
                    del _loaded[oldest]
                _loaded[key] = self._build()
            return _loaded[key]

    def _build(self) -> Backend:
        device = choose_device(self.device)
        if device == "cpu":
            from rsmap.runtime.cpu import CompiledBackend

            return CompiledBackend(self.weights, self.precision, self.workers)
        from rsmap.runtime.gpu import TorchBackend

        return TorchBackend(self.weights, device, self.precision, self.batch_size)


_loading = threading.Lock()
_loaded: dict[tuple[object, ...], Backend] = {}
