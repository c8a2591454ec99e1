"""A compiled network alone: `bare.py MODEL`. Prints its chips a second and its share of the peak.

The peak is that of large matrix products in the network's own precision.
"""

import sys
import time
from collections.abc import Callable

import numpy as np
import rasterio
import torch
from common import SAMPLE
from torch.utils.flop_counter import FlopCounterMode

from rsmap.core.scaling import grey_levels
from rsmap.models.int8 import FixedProduct
from rsmap.models.scorer import untrained_network
from rsmap.models.weights.registry import find_weights
from rsmap.runtime import Network
from rsmap.runtime.cpu import convert, ov
from rsmap.runtime.devices import choose_device
from rsmap.runtime.gpu import DTYPES

SIDE = 1024


def calls_a_second(work: Callable[[], object], seconds: float) -> float:
    work()
    start, calls = time.perf_counter(), 0
    while (taken := time.perf_counter() - start) < seconds:
        work()
        calls += 1
    return calls / taken


def peak(precision: str) -> float:
    """Operations a second."""
    if precision != "int8":
        side = 2 * SIDE if (device := choose_device("auto")) == "cpu" else 8 * SIDE
        matrix = torch.randn(side, side, dtype=DTYPES[precision], device=device)
        return 2 * side**3 * calls_a_second(lambda: (matrix @ matrix)[0, 0].item(), 2)
    ranges = torch.tensor([[-4.0], [4.0]]).expand(2, SIDE)
    layers = [FixedProduct(torch.nn.Linear(SIDE, SIDE), ranges) for _ in range(4)]
    tokens = torch.randn(1, SIDE // 4, SIDE)
    model = convert(torch.nn.Sequential(*layers), tokens)
    queue = ov.AsyncInferQueue(ov.compile_model(model, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"}))
    return 2 * SIDE**3 * calls_a_second(lambda: queue.start_async(tokens.numpy()), 2)


def main(model: str) -> None:
    weights = find_weights("sentinel2", model)
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        untrained_network(weights.info).to("meta").eval()(torch.zeros(1, 3, 224, 224))
    with rasterio.open(SAMPLE) as sample:
        levels = grey_levels(sample.read([3, 2, 1]) / np.float32(1e4), weights.info.scaling)
    chips = levels.reshape(3, 4, 224, 4, 224).transpose(1, 3, 0, 2, 4).reshape(16, 3, 224, 224)
    backend, chips = Network(weights).load(), np.tile(chips, (2, 1, 1, 1))
    rate = len(chips) * calls_a_second(lambda: backend.score(chips), 10)
    most = peak(backend.description.split()[1])
    print(rate, rate * counter.get_total_flops() / most, most)


if __name__ == "__main__":
    main(sys.argv[1])
