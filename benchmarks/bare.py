"""A compiled network alone: `bare.py MODEL WEIGHTS`. Prints chips a second and its share of peak.

The peak is that of large matrix products in the network's own precision.
"""

import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from common import SAMPLE
from torch.utils.flop_counter import FlopCounterMode

from rsmap.core.options import Options
from rsmap.inference.cut import cut_chips
from rsmap.inference.job import open_for_mapping, plan_job
from rsmap.models.int8 import FixedProduct
from rsmap.models.scorer import ChipScorer, untrained_network
from rsmap.models.weights.registry import find_weights
from rsmap.runtime import Network
from rsmap.runtime.devices import choose_device
from rsmap.runtime.gpu import DTYPES

SIDE, CHIPS = 1024, 64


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
    from rsmap.runtime.filling import int8_product
    from rsmap.runtime.intel import ops, ov

    ranges = torch.tensor([[-4.0], [4.0]]).expand(2, SIDE)
    tokens = torch.randn(1, SIDE // 4, SIDE)
    x = start = ops.parameter(list(tokens.shape), np.float32)
    for _ in range(4):
        x = int8_product(FixedProduct(torch.nn.Linear(SIDE, SIDE), ranges), x)
    model = ov.Model(x, [start])
    queue = ov.AsyncInferQueue(ov.compile_model(model, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"}))
    return 2 * SIDE**3 * calls_a_second(lambda: queue.start_async(tokens.numpy()), 2)


def main(model: str, name: str) -> None:
    weights = find_weights(name, model)
    info = weights.info
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        scorer = ChipScorer(untrained_network(info), info).to("meta").eval()
        scorer(torch.zeros(info.blank_chips(1).shape))
    job = plan_job(*open_for_mapping(SAMPLE, options := Options(weights=weights.path)), options)
    backend, chips = Network(weights).load(), np.stack(cut_chips(job, (0, 0)).chips)
    chips = np.resize(chips, (CHIPS, *chips.shape[1:]))
    rate = len(chips) * calls_a_second(lambda: backend.score(chips), 10)
    most = peak(backend.description.split()[1])
    print(rate, rate * counter.get_total_flops() / most, most)


if __name__ == "__main__":
    main(*sys.argv[1:3])
