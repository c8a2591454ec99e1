"""The red-edge and short-wave infrared bands, which weights use where a scene has them.

They take no part in deciding a scene's scaling, and one that is in doubt is left out.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rsmap.core.errors import SceneError
from rsmap.core.grid import Grid
from rsmap.scene.product import Finding
from rsmap.scene.raster import Band, Calibration

RED_EDGE_AND_SWIR = ("rededge1", "rededge2", "rededge3", "swir16", "swir22")
OPTIONAL_BANDS = ("rededge1", "rededge2", "rededge3", "nir", "swir16", "swir22")
"""Every band beyond red, green and blue that `Needs.optional` can ask for."""

_WAVELENGTHS = {"rededge071": "rededge1", "rededge075": "rededge2", "rededge078": "rededge3"}
_ALIASES = _WAVELENGTHS | {"swir1": "swir16"} | {f"re{n}": f"rededge{n}" for n in "123"}


def places_by_name(meanings: Sequence[str], sensor: str | None) -> dict[str, int]:
    """Of the bands that exactly one name stands for."""
    aliases = dict(_ALIASES)
    if sensor != "sentinel2":  # which has three
        aliases["rededge"] = "rededge1"
    if "swir3" in meanings:  # as Digital Earth Australia counts Sentinel-2's
        aliases |= {"swir1": "", "swir2": "swir16", "swir3": "swir22"}
    elif "swir1" in meanings:
        aliases["swir2"] = "swir22"
    names = [aliases.get(name, name) for name in meanings]
    return {role: names.index(role) for role in RED_EDGE_AND_SWIR if names.count(role) == 1}


def covers(band: Band, grid: Grid) -> bool:
    shared = band.raster.header.grid.footprint_in(grid).clip(grid.box)
    return math.prod(shared.shape) >= 0.9 * grid.height * grid.width


@dataclass
class Usable:
    bands: dict[str, Band] = field(default_factory=dict)
    calibrations: dict[str, Calibration] = field(default_factory=dict)
    left_out: list[Finding] = field(default_factory=list)


def usable_bands(asked: dict[str, Band], red: Band, decided: Calibration, grid: Grid) -> Usable:
    """Those that open, cover the scene and have a known scaling. `decided` is that of `red`."""
    usable = Usable()
    for role, band in asked.items():
        try:
            if not covers(band, grid):
                raise SceneError("it covers other ground than the other bands")
            usable.calibrations[role] = _calibration(band, red, decided)
            usable.bands[role] = band
        except SceneError as error:
            usable.left_out.append(Finding("left out", role, str(error).rstrip(".")))
    return usable


def _calibration(band: Band, red: Band, decided: Calibration) -> Calibration:
    own, reds = band.calibration, red.calibration
    if own == reds and _storage(band) == _storage(red):
        return decided
    if own and reds and decided.scale == reds.scale:
        return own if decided == reds else Calibration(own.scale, decided.offset)
    if own and np.allclose(own, decided, rtol=1e-3, atol=0):
        return decided
    raise SceneError("it is not stored as the red band is, so its scaling is not known")


def _storage(band: Band) -> tuple[bool, bool]:
    dtype = np.dtype(band.header.dtype)
    return dtype.kind == "f", dtype.itemsize == 1
