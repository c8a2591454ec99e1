"""The CPU back end: the network compiled by OpenVINO once, and kept on disk."""

import hashlib
import logging
import platform
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
from dask.system import CPU_COUNT

from rsmap.core.choices import Precision
from rsmap.core.errors import OptionError, WeightsError
from rsmap.io.content import sha256_of
from rsmap.models.weights.file import Weights
from rsmap.runtime.cache import cached
from rsmap.runtime.intel import ov

log = logging.getLogger(__name__)

FLOATS = {"fp32": "f32", "bf16": "bf16", "fp16": "f16", "int8": "f32"}
"""Around int8 products all stays fp32: the errors of half precision would add to theirs."""


class CompiledBackend:
    """One chip a request and one thread a stream, so no chip's scores depend on the others."""

    def __init__(self, weights: Weights, precision: Precision, workers: int | None) -> None:
        core = ov.Core()
        abilities = core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        precision = _checked(precision, weights, abilities)
        self._streams = min(workers or CPU_COUNT, CPU_COUNT)
        settings = {
            "INFERENCE_PRECISION_HINT": FLOATS[precision],
            "NUM_STREAMS": self._streams,
            "INFERENCE_NUM_THREADS": self._streams,
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,
        }

        def make() -> tuple[Any, memoryview]:
            compiled = core.compile_model(_filled(weights, precision), "CPU", settings)
            return compiled, compiled.export_model().getbuffer()

        def load(blob: np.ndarray) -> Any:
            self._blob = blob  # the model reads its matrices from these bytes
            return core.import_model(ov.Tensor(blob, shared_memory=True), "CPU", settings)

        processor = core.get_property("CPU", "FULL_DEVICE_NAME")
        name = _fingerprint(weights, precision, f"{processor} {abilities}")
        self._model = cached(name, make, load)
        self.description = f"OpenVINO {precision} on the CPU"

    def score(self, chips: np.ndarray) -> np.ndarray:
        output = self._model.output()
        scores = np.empty((len(chips), *list(output.shape)[1:]), output.element_type.to_dtype())
        running: deque[tuple[int, Any]] = deque()

        def finish_oldest() -> Any:
            done, request = running.popleft()
            request.wait()
            scores[done] = request.get_output_tensor().data[0]
            return request

        for index, chip in enumerate(chips):
            busy = len(running) >= 2 * self._streams
            request = finish_oldest() if busy else self._model.create_infer_request()
            request.start_async(chip[None])
            running.append((index, request))
        while running:
            finish_oldest()
        return scores


def _checked(precision: Precision, weights: Weights, abilities: list[str]) -> Precision:
    """The precision to run in: by default the fastest that keeps the map."""
    has_int8 = bool(weights.int8_tensors())
    if precision == "auto":
        if has_int8 and platform.machine().lower() in ("x86_64", "amd64"):
            return "int8"
        return "bf16" if "BF16" in abilities else "fp32"
    if precision == "int8" and not has_int8:
        raise OptionError(
            f"--precision int8 needs activation ranges, and {weights.path.name} holds none. "
            "Leave out --precision."
        )
    if precision in ("bf16", "fp16") and precision.upper() not in abilities:
        raise OptionError(f"This CPU has no {precision}. Leave out --precision.")
    return precision


def _fingerprint(weights: Weights, precision: Precision, processor: str) -> str:
    """Changes with all that the compiled network depends on, the code of the networks too."""
    digest = hashlib.sha256(f"{weights.sha256} {precision} {processor} {ov.__version__}".encode())
    here = Path(__file__)
    for source in sorted([*here.parent.glob("*.py"), *(here.parents[1] / "models").rglob("*.py")]):
        digest.update(source.read_bytes())
    return f"{weights.info.model}-{digest.hexdigest()[:24]}.blob"


def _filled(weights: Weights, precision: Precision) -> Any:
    log.info("Compiling %s for this CPU. Later runs skip this.", weights.info.model)
    from rsmap.runtime.filling import filled_graph  # which imports torch

    model = filled_graph(weights, precision == "int8")
    if sha256_of(weights.path) != weights.sha256:  # its numbers would be kept as the earlier file's
        raise WeightsError(f"{weights.path} was replaced while rsmap was using it. Start again.")
    return model
