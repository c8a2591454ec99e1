"""Telling a damaged weights file from a sound one. Damaged weights still give a map."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rsmap.core.errors import WeightsError

CHECKSUM = "checksum"
"""The field of the metadata that covers all the others, and every tensor."""
SHIPPED = Path(__file__).resolve().parent / "shipped"
LARGEST_VALUE = 1e12
DISK_BLOCK = 4096
SHIPPED_FORMAT_2 = {
    "1e7cfefd45b6f508": "84b882a14bf1e0f93a8ef58074c403a0",  # aerial_csat
    "d1a4640009cba4c7": "1921316672bb27ee96c0b25cdee0f3e6",  # aerial_fg_swin_kan
    "562643ba69b3f9bf": "c3996668a2c5b57af680f45b56571cea",  # aerial_fs_lmffnet
    "4893e9b3250ac71d": "2bc6d8de024d01a6ced7ea687d305df5",  # aerial_lace_net
    "121b039409aa1e20": "0654c3016cfe2d4293fd5a420de669ea",  # aerial_rmsenet
    "3e1203370c80f022": "c024e9f84c304830e72fcdc4b111356c",  # sentinel2_csat
    "1ef64672596eb368": "16aa170e49ca1893fcc1c143ddb04cb3",  # sentinel2_fg_swin_kan
    "edb7dfdbcea25560": "a5667e151981b2bd82b024de360f0c26",  # sentinel2_fs_lmffnet
    "751c8c59bfc4f09c": "48063c10d273ef9edf9de4ad2a3d8138",  # sentinel2_lace_net
    "68851bf022123678": "c5aef73d16478cd4cf24c4242855924c",  # sentinel2_rmsenet
}
"""The start of the SHA-256 of each file's header, by which a copy is known, and of the file."""


def damaged(path: Path, cause: str) -> WeightsError:
    return WeightsError(
        f"{path} is damaged: {cause}. Copy it again from its source, train it again, or reinstall "
        "rsmap if it is a shipped file."
    )


def checksum_of(fields: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> str:
    layout = {name: (array.dtype.name, array.shape) for name, array in tensors.items()}
    digest = hashlib.sha256(json.dumps([fields, layout], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()


def is_shipped(path: Path, sha256: str) -> bool:
    """Whether this is one of the shipped files that hold no checksum. A damaged one is refused."""
    with path.open("rb") as file:
        header = file.read(int.from_bytes(file.read(8), "little"))
    listed = SHIPPED_FORMAT_2.get(hashlib.sha256(header).hexdigest()[:16])
    if listed and not sha256.startswith(listed):
        raise damaged(path, "its checksum is not that of the shipped file")
    return bool(listed)


def impossible_values(name: str, array: np.ndarray) -> str | None:
    """How a network's tensor is one that no training gives, if it is."""
    if array.dtype.kind == "f" and not float(np.abs(array).max(initial=0)) < LARGEST_VALUE:
        return f"{name} has values that are not finite, or absurdly large"
    if name.endswith("running_var") and (array < 0).any():
        return f"{name} has a negative variance"
    return None


def is_wiped(array: np.ndarray, scales: np.ndarray | None) -> bool:
    """Whether zeros have replaced a part of a tensor, as a failed copy or disk leaves it."""
    if array.ndim < 2 or not array.size:
        return False
    rows = array.reshape(len(array), -1)
    if scales is not None:  # each takes its row's largest value to 127, unless the row is nothing
        scales = scales.ravel().astype(np.float32)
        is_empty = (scales > 0) & (scales < 1e-6) | (np.abs(scales - 1) < 0.01)
        if ((np.abs(rows.astype(np.int16)).max(1) < 100) & ~is_empty).any():
            return True
    edges = np.flatnonzero(np.diff(rows.ravel() == 0, prepend=False, append=False)).reshape(-1, 2)
    long_runs = edges[np.diff(edges)[:, 0] * array.itemsize >= DISK_BLOCK]
    return bool((long_runs % rows.shape[1]).any())  # training may leave whole rows at zero


def check_scores(path: Path, scores: np.ndarray) -> None:
    if not np.isfinite(scores).all():
        raise WeightsError(
            f"The network of {path} gives scores that are not finite. If it does so with "
            "--precision fp32 too, the file is damaged: copy or train it again."
        )
