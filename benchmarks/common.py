"""Scenes to time rsmap on, and running a command while its time and memory are measured."""

import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rasterio
from rasterio.windows import Window

SAMPLE = Path(__file__).parents[1] / "examples" / "virginia.tif"
RSMAP = Path(sysconfig.get_path("scripts"), "rsmap")
SENTINEL2_TILE = 10980
TILED = {"tiled": True, "blockxsize": 512, "blockysize": 512}
OTHER_BANDS = {
    "B05": (-0.75, 0.46, 0.96, 0.17, 381),
    "B06": (-0.46, 0.36, 0.19, 0.75, 273),
    "B07": (-0.31, 0.21, 0.06, 0.92, 239),
    "B11": (-2.78, -1.56, 3.62, 0.52, 2314),
    "B12": (-2.10, -1.14, 2.95, 0.24, 1596),
}
"""Those that the sample lacks, by a linear regression on its four over the same ground."""


class Run(NamedTuple):
    seconds: float
    gigabytes: float
    printed: str
    cpu: float
    """Seconds of processor time, which other work on the machine hardly changes."""


def script(name: str) -> tuple[Any, ...]:
    """The command that runs another of these files."""
    return sys.executable, Path(__file__).with_name(f"{name}.py")


def measure(*command: Any) -> Run:
    """The time and peak resident memory of a command, on Linux or macOS."""
    with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as notes:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=printed, stderr=notes)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        printed.seek(0)
        notes.seek(0)
        if status:
            sys.exit(notes.read().decode())
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Run(seconds, peak / 1e9, printed.read().decode(), usage.ru_utime + usage.ru_stime)


def mirrored_scene(
    path: Path, side: int, filled: int | None = None, nine_bands: bool = False, **layout: Any
) -> Path:
    """The sample, mirrored out to `side` pixels. Beyond `filled` pixels the file is sparse."""
    with rasterio.open(SAMPLE) as sample:
        pixels, names, scales = sample.read(), sample.descriptions, sample.scales
        profile = sample.meta | {"width": side, "height": side, "compress": "deflate"}
    if nine_bands:
        terms = np.concatenate([pixels, np.ones_like(pixels[:1])])
        others = np.tensordot(list(OTHER_BANDS.values()), terms, 1).clip(1).astype(pixels.dtype)
        pixels, names = np.concatenate([pixels, others]), (*names, *OTHER_BANDS)
        scales, profile["count"] = scales[:1] * len(names), len(names)
    filled = filled or side
    places = np.pad(np.arange(pixels.shape[1]), (0, filled), "symmetric")[:filled]
    settings = {"predictor": 2, "sparse_ok": True, "bigtiff": "if_safer", "num_threads": "all_cpus"}
    with (
        rasterio.Env(GDAL_CACHEMAX=64 << 20),
        rasterio.open(path, "w", **profile, **settings, **layout) as scene,
    ):
        scene.descriptions, scene.scales = names, scales
        for top in range(0, filled, 512):
            strip = pixels[:, places[top : top + 512]][:, :, places]
            scene.write(strip, window=Window(0, top, filled, strip.shape[1]))
    return path
