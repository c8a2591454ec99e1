"""Reading and writing weights files: one safetensors file, never a pickle. Needs no torch."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from rsmap.core.errors import WeightsError, first_problem
from rsmap.io.files import replacing
from rsmap.models.weights.backbones import sha256_of
from rsmap.models.weights.info import FORMAT_VERSION, WeightsInfo

METADATA_KEY = "rsmap"
# Suffixes of tensor names. A trunk's matrix gains `up @ down`; an int8 row is times its scale.
LOW_RANK_UP, LOW_RANK_DOWN, INT8_SCALE = ":up", ":down", ":scale"
SMALLEST_INT8_TENSOR = 1024
SPLIT = "split:"
"""Starts the name of a tensor that holds the digests of one part of the training data."""
PIXEL_HEAD = "pixel:"
FAMILIAR = "familiar:colours"
RANGES, SPREADS = "ranges:", "spreads:"
"""Each starts the name of a layer that may run in int8."""


@dataclass(frozen=True)
class Weights:
    """A weights file whose metadata has been read and checked."""

    path: Path
    info: WeightsInfo
    sha256: str

    def tensors(self) -> dict[str, np.ndarray]:
        """The network's own."""
        others = SPLIT, PIXEL_HEAD, FAMILIAR, RANGES, SPREADS
        return self._read(lambda name: not name.startswith(others))

    @cached_property
    def pixel_head(self) -> dict[str, np.ndarray]:
        return self._under(PIXEL_HEAD)

    @cached_property
    def familiar_colours(self) -> np.ndarray | None:
        return self._under(FAMILIAR).get("")

    def int8_tensors(self) -> dict[str, np.ndarray]:
        return self._read(lambda name: name.startswith((RANGES, SPREADS)))

    def seen_digests(self) -> set[int]:
        return self.digests("train") | self.digests("validation") | self.digests("earlier")

    def digests(self, part: str) -> set[int]:
        """Of the files in `train`, `validation` or `test`, or that `earlier` runs learned from;
        or of the `names` of all that were learned from."""
        recorded = self._under(SPLIT + part)
        return set(recorded[""].tolist()) if recorded else set()

    def _under(self, prefix: str) -> dict[str, np.ndarray]:
        found = self._read(lambda name: name.startswith(prefix))
        return {name.removeprefix(prefix): array for name, array in found.items()}

    def _read(self, wanted: Callable[[str], bool]) -> dict[str, np.ndarray]:
        with safe_open(self.path, "numpy") as file:
            stored = {name: _whole(file.get_tensor(name)) for name in filter(wanted, file.keys())}
        return {
            name: array * stored[name + INT8_SCALE] if name + INT8_SCALE in stored else array
            for name, array in stored.items()
            if not name.endswith(INT8_SCALE)
        }


@lru_cache(16)
def _sha256(path: Path, *_size_and_times: int) -> str:
    """Every scene of an archive asks for the same weights."""
    return sha256_of(path)


def read_weights(path: Path) -> Weights:
    try:
        with safe_open(path, "numpy") as file:
            fields = json.loads((file.metadata() or {})[METADATA_KEY])
        if fields["format_version"] > FORMAT_VERSION:
            raise WeightsError(f"{path} was made by a newer rsmap. Upgrade rsmap to use it.")
        path, now = path.resolve(), path.stat()
        sha256 = _sha256(path, now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns)
        return Weights(path, WeightsInfo.model_validate(fields), sha256)
    except ValidationError as error:
        raise WeightsError(f"{path} has faulty metadata: {first_problem(error)}.") from error
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise WeightsError(
            f"{path} is not an rsmap weights file, or is damaged. `rsmap train` makes one."
        ) from error


def write_weights(
    path: Path, info: WeightsInfo, tensors: dict[str, np.ndarray], *, int8: bool = False
) -> None:
    stored = {}
    for name, array in tensors.items():
        if (
            int8
            and array.dtype.kind == "f"
            and array.ndim > 1
            and array.size >= SMALLEST_INT8_TENSOR
        ):
            stored[name + INT8_SCALE] = scale = _row_scales(array)
            array = np.round(array / scale).astype(np.int8)
        elif int8:
            array = _halved(array)
        stored[name] = np.asarray(array, order="C")
    with replacing(path) as temporary:
        temporary.write_bytes(save(stored, {METADATA_KEY: info.model_dump_json()}))


def _row_scales(array: np.ndarray) -> np.ndarray:
    """In 16 bits where those are fine enough: a low-rank update's rows are only 8 bytes long."""
    largest = np.abs(array).max(axis=tuple(range(1, array.ndim)), keepdims=True)
    exact = np.where(largest > 0, largest / np.float32(127), np.float32(1))
    short = np.nextafter(_halved(exact), np.inf)
    return short if (short < 1.01 * exact).all() else np.maximum(exact, 1e-14)


def _halved(array: np.ndarray) -> np.ndarray:
    fits = array.dtype == np.float32 and np.abs(array).max(initial=0) < np.finfo(np.float16).max
    return array.astype(np.float16) if fits else array


def _whole(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32) if array.dtype == np.float16 else array
