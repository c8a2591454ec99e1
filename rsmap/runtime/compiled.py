"""The CPU back end: the network converted for OpenVINO once, and kept on disk."""

import hashlib
import logging
import sys
import tempfile
import warnings
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
from dask.system import CPU_COUNT
from filelock import FileLock

from rsmap.choices import CHIP, Precision
from rsmap.errors import OptionError
from rsmap.files import cache_folder
from rsmap.weights.file import Weights

# OpenVINO reports its use to Intel unless this module fails to import. No setting of the user's
# is touched.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino as ov  # noqa: E402

log = logging.getLogger(__name__)

HALF_PRECISIONS = {"bf16": "BF16", "fp16": "FP16"}
MODELS_KEPT = 8


class CompiledBackend:
    """One chip a request and one thread a stream, so no chip's scores depend on the others."""

    def __init__(self, weights: Weights, precision: Precision, workers: int | None) -> None:
        core = ov.Core()
        abilities = core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        if precision == "auto":
            precision = "bf16" if "BF16" in abilities else "fp32"
        if precision in HALF_PRECISIONS and HALF_PRECISIONS[precision] not in abilities:
            raise OptionError(f"This CPU has no {precision}. Leave out --precision.")
        self._streams = min(workers or CPU_COUNT, CPU_COUNT)
        settings = {
            "INFERENCE_PRECISION_HINT": precision.replace("fp", "f"),
            "NUM_STREAMS": self._streams,
            "INFERENCE_NUM_THREADS": self._streams,
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,
        }
        self._model = core.compile_model(_converted(core, weights), "CPU", settings)
        self.description = f"OpenVINO {precision} on the CPU"

    def score(self, chips: np.ndarray) -> np.ndarray:
        scores = np.empty((len(chips), *list(self._model.output().shape)[1:]), np.float32)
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


def _converted(core: Any, weights: Weights) -> Any:
    folder = cache_folder()
    path = folder / f"{_fingerprint(weights)}.xml"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            try:
                return core.read_model(path)
            except RuntimeError:  # not there yet, or damaged
                model = _convert(weights)
            _keep(model, path)
            return model
    except OSError as error:
        log.warning("Cannot use the cache %s (%s). Set RSMAP_CACHE.", folder, error.strerror)
        return _convert(weights)


def _fingerprint(weights: Weights) -> str:
    """Changes with the weights, the code of the networks, and the converter."""
    digest = hashlib.sha256(f"{weights.sha256} {ov.__version__}".encode())
    for source in sorted((Path(__file__).parents[1] / "models").rglob("*.py")):
        digest.update(source.read_bytes())
    return f"{weights.info.model}-{digest.hexdigest()[:24]}"


def _convert(weights: Weights) -> Any:
    log.info("Compiling %s for this CPU. Later runs skip this.", weights.info.model)
    import torch

    from rsmap.models.trained import load_scorer

    example = torch.zeros(1, len(weights.info.bands), CHIP, CHIP, dtype=torch.uint8)
    scorer = load_scorer(weights)
    with warnings.catch_warnings(action="ignore"):  # the tracer's notes on fixed shapes
        return ov.convert_model(scorer, example_input=example, input=list(example.shape))


def _keep(model: Any, path: Path) -> None:
    """Save a model, and drop the oldest: each is as large as its network."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as staging:
            ov.save_model(model, Path(staging, path.name), compress_to_fp16=False)
            for part in (path.with_suffix(".bin"), path):
                Path(staging, part.name).replace(part)
        saved = path.parent.glob(f"*-{'[0-9a-f]' * 24}.xml")
        for old in sorted(saved, key=lambda file: file.stat().st_mtime)[:-MODELS_KEPT]:
            old.unlink()
            old.with_suffix(".bin").unlink(missing_ok=True)
    except (OSError, RuntimeError) as error:
        log.warning("Cannot keep the compiled network in %s: %s", path.parent, error)
