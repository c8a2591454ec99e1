"""Which device to use, found without importing torch on machines that have no GPU."""

import ctypes
import os
import platform
import sys

from rsmap.core.choices import Device
from rsmap.core.errors import OptionError
from rsmap.core.options import Options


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


def visible_gpus(options: Options) -> list[str]:
    """The CUDA devices to give a worker each, as CUDA_VISIBLE_DEVICES would name them."""
    if choose_device(options.device) != "cuda":
        return []
    import torch

    count = torch.cuda.device_count()
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [name.strip() for name in named.split(",")] if named else list(map(str, range(count)))
    return names[: min(count, options.workers or count)]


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
