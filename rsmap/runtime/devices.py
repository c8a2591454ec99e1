"""Which device to use, found without importing torch on machines that have no GPU."""

import ctypes
import logging
import os
import platform
import sys
from functools import cache

from rsmap.core.choices import Device
from rsmap.core.errors import OptionError
from rsmap.core.options import Options

log = logging.getLogger(__name__)


def choose_device(wanted: Device) -> Device:
    if wanted == "cpu":
        return wanted
    gpu = _gpu()
    if wanted == "auto":
        return _gpu_or_cpu(gpu) if gpu else "cpu"
    if wanted != gpu:
        raise OptionError(
            f"--device {wanted} needs a GPU of that kind that torch can use, and there is none. "
            "Use --device cpu."
        )
    if cause := _why_unusable(wanted):
        raise OptionError(f"--device {wanted} cannot be used: {cause}. Use --device cpu.")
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


@cache  # so that it is said once
def _gpu_or_cpu(gpu: Device) -> Device:
    if cause := _why_unusable(gpu):
        log.warning("Using the CPU, since %s.", cause)
    return "cpu" if cause else gpu


@cache
def _why_unusable(gpu: Device) -> str:
    """torch counts a card that it has no kernels for, or that is taken, as available."""
    import torch

    try:
        torch.ones(8, device=gpu).sum().item()
    except Exception as error:  # drivers and builds fail with errors of many kinds
        said = str(error).strip().partition("\n")[0].rstrip(".")
        return f"torch cannot run on this GPU, which may be too old for it or in use ({said})"
    return ""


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
