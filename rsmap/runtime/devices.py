"""Which device to use, found without importing torch on machines that have no GPU."""

import ctypes
import platform
import sys

from rsmap.choices import Device
from rsmap.errors import OptionError


def choose_device(wanted: Device) -> Device:
    if wanted == "cpu":
        return wanted
    gpu = _gpu()
    if wanted == "auto":
        return gpu or "cpu"
    if wanted != gpu:
        raise OptionError(
            f"--device {wanted} needs a GPU of that kind that torch can use, and there is none. "
            "Use --device cpu."
        )
    return wanted


def _gpu() -> Device | None:
    apple_silicon = sys.platform == "darwin" and platform.machine() == "arm64"
    if not (apple_silicon or _has_gpu_driver()):
        return None
    import torch

    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else None


def _has_gpu_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
