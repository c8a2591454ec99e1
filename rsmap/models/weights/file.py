"""Reading and writing weights files: one safetensors file, never a pickle. Needs no torch."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from rsmap.core.errors import WeightsError, first_problem
from rsmap.io.content import sha256_of
from rsmap.io.publish import replacing
from rsmap.models.weights import integrity
from rsmap.models.weights.info import FORMAT_VERSION, WeightsInfo

METADATA_KEY = "rsmap"
# Suffixes of tensor names. A backbone's matrix gains `up @ down`; an int8 row is times its scale.
LORA_UP, LORA_DOWN, INT8_SCALE = ":up", ":down", ":scale"
SMALLEST_INT8_TENSOR = 1024
SPLIT = "split:"
"""Starts the name of a tensor that holds the digests of one part of the training data."""
SPECTRAL_HEAD = "pixel:"
COLOUR_TABLE, ENVELOPE = "familiar:colours", "familiar:envelope"
RANGES, SPREADS = "ranges:", "spreads:"
"""Each starts the name of a layer that may run in int8."""
NOT_OF_THE_NETWORK = SPLIT, SPECTRAL_HEAD, COLOUR_TABLE, ENVELOPE, RANGES, SPREADS


@dataclass(frozen=True)
class Weights:
    """A weights file whose metadata has been read and checked."""

    path: Path
    info: WeightsInfo
    sha256: str

    def tensors(self) -> dict[str, np.ndarray]:
        """The network's own."""
        return _read(self.path, lambda name: not name.startswith(NOT_OF_THE_NETWORK))

    @cached_property
    def spectral_head(self) -> dict[str, np.ndarray]:
        return self._under(SPECTRAL_HEAD)

    @cached_property
    def colour_table(self) -> np.ndarray | None:
        return self._under(COLOUR_TABLE).get("")

    @cached_property
    def envelope(self) -> np.ndarray:
        """The range of the training data, in grey levels."""
        from rsmap.models.weights.colour_range import unclipped  # OpenCV is slow to import

        fallback = unclipped(len(self.info.bands), bool(self.info.scaling.ranges))
        return self._under(ENVELOPE).get("", fallback)

    def int8_tensors(self) -> dict[str, np.ndarray]:
        return _read(self.path, lambda name: name.startswith((RANGES, SPREADS)))

    def seen_digests(self) -> set[int]:
        return self.digests("train") | self.digests("validation") | self.digests("earlier")

    def digests(self, part: str) -> set[int]:
        """Of the files in `train`, `validation` or `test`, or that `earlier` runs learned from;
        or of the `names` of all that were learned from."""
        recorded = self._under(SPLIT + part)
        return set(recorded[""].tolist()) if recorded else set()

    def _under(self, prefix: str) -> dict[str, np.ndarray]:
        return dict(_tensors_under(self.path, prefix, self.sha256))


@lru_cache(16)
def _tensors_under(path: Path, prefix: str, _sha256: str) -> dict[str, np.ndarray]:
    """Every scene of an archive asks for the same ones."""
    found = _read(path, lambda name: name.startswith(prefix))
    return {name.removeprefix(prefix): array for name, array in found.items()}


def _read(path: Path, wanted: Callable[[str], bool]) -> dict[str, np.ndarray]:
    with safe_open(path, "numpy") as file:
        stored = {name: _whole(file.get_tensor(name)) for name in filter(wanted, file.keys())}
    return {
        name: array * stored[name + INT8_SCALE] if name + INT8_SCALE in stored else array
        for name, array in stored.items()
        if not name.endswith(INT8_SCALE)
    }


def _metadata(path: Path) -> dict[str, Any]:
    with safe_open(path, "numpy") as file:
        return json.loads((file.metadata() or {})[METADATA_KEY])


@lru_cache(16)
def _sha256_if_sound(path: Path, *_size_and_times: int) -> str:
    """Every scene of an archive asks for the same weights."""
    sha256 = sha256_of(path)
    if not integrity.is_shipped(path, sha256) and (cause := _damage(path)):
        raise integrity.damaged(path, cause)
    return sha256


def _damage(path: Path) -> str | None:
    fields, stored = _metadata(path), load_file(path)
    checksum = fields.pop(integrity.CHECKSUM, None)
    if checksum is not None and checksum != integrity.checksum_of(fields, stored):
        return "its content does not match its checksum"
    if checksum is None and path.parent == integrity.SHIPPED:
        return "its header is not that of the shipped file"
    for name, array in stored.items():
        if name.startswith((RANGES, SPREADS)):
            continue
        if cause := integrity.impossible_values(name, array):
            return cause
        unvouched = checksum is None and not name.startswith(NOT_OF_THE_NETWORK)
        if unvouched and integrity.is_wiped(array, stored.get(name + INT8_SCALE)):
            return f"a part of {name} has been replaced by zeros"
    return None


def read_weights(path: Path) -> Weights:
    try:
        fields = _metadata(path)
        if fields["format_version"] > FORMAT_VERSION:
            raise WeightsError(f"{path} was made by a newer rsmap. Upgrade rsmap to use it.")
        path, now = path.resolve(), path.stat()
        sha256 = _sha256_if_sound(path, now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns)
        fields.pop(integrity.CHECKSUM, None)
        return Weights(path, WeightsInfo.model_validate(fields), sha256)
    except ValidationError as error:
        raise WeightsError(f"{path} has invalid metadata: {first_problem(error)}.") from error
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
            and name != ENVELOPE
            and array.dtype.kind == "f"
            and array.ndim > 1
            and array.size >= SMALLEST_INT8_TENSOR
        ):
            stored[name + INT8_SCALE] = scale = _row_scales(array)
            array = np.round(array / scale).astype(np.int8)
        elif int8:
            array = _halved(array)
        stored[name] = np.asarray(array, order="C")
    fields = json.loads(info.model_dump_json()) | {"format_version": FORMAT_VERSION}
    fields[integrity.CHECKSUM] = integrity.checksum_of(fields, stored)
    with replacing(path) as temporary:
        temporary.write_bytes(save(stored, {METADATA_KEY: json.dumps(fields)}))


def _row_scales(array: np.ndarray) -> np.ndarray:
    """In 16 bits where those are fine enough: a LoRA update's rows are only 8 bytes long."""
    largest = np.abs(array).max(axis=tuple(range(1, array.ndim)), keepdims=True)
    exact = np.where(largest > 0, largest / np.float32(127), np.float32(1))
    short = np.nextafter(_halved(exact), np.inf)
    return short if (short < 1.01 * exact).all() else np.maximum(exact, 1e-14)


def _halved(array: np.ndarray) -> np.ndarray:
    fits = array.dtype == np.float32 and np.abs(array).max(initial=0) < np.finfo(np.float16).max
    return array.astype(np.float16) if fits else array


def _whole(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32) if array.dtype == np.float16 else array
