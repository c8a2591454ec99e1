"""One raster and its bands: what it says about itself, and its pixels on any grid."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import numpy as np

from rsmap.core.errors import SceneError
from rsmap.core.grid import Box, Grid
from rsmap.core.threads import for_each
from rsmap.io.urls import is_remote

MAX_SIDE = 2_000_000
MAX_PIXELS = 10**11


class Calibration(NamedTuple):
    """reflectance = value x scale + offset"""

    scale: float
    offset: float = 0.0

    def apply(self, stored: np.ndarray, out: np.ndarray) -> None:
        """In float32. An offset of whole steps is taken off first, which rounds nothing."""
        scale, offset = np.array(self, np.float32)
        steps = self.offset / self.scale if self.scale else 0.0
        with np.errstate(over="ignore"):  # fill values may be the largest that a float holds
            if round(steps) and abs(steps - round(steps)) < 1e-6 * abs(steps):
                np.add(stored, np.float32(round(steps)), out=out, casting="unsafe")
                out *= scale
            else:
                np.multiply(stored, scale, out=out, casting="unsafe")
                if offset:
                    out += offset

    def __str__(self) -> str:
        offset = f" {'-' if self.offset < 0 else '+'} {abs(self.offset):g}" if self.offset else ""
        scale = np.format_float_positional(self.scale, 5, fractional=False, trim="-")
        return f"value x {scale}{offset}"


@dataclass(frozen=True)
class BandHeader:
    dtype: str
    name: str = ""
    colour: str = ""
    """GDAL's colour interpretation: red, green, blue, nir, alpha and so on."""
    nodata: float | None = None
    calibration: Calibration | None = None
    wavelength: float | None = None
    states_offset: bool = False
    """Sentinel-2's own element for the offset is among its tags."""


@dataclass(frozen=True)
class Header:
    grid: Grid
    bands: tuple[BandHeader, ...]
    tags: dict[str, str] = field(default_factory=dict)
    has_mask: bool = False
    """It has a mask of its own, apart from any alpha band or nodata value."""
    has_overviews: bool = False
    striped: bool = False
    warped: bool = False
    """Only control points or RPCs place it, so it is read through a warp."""


class Raster(ABC):
    url = ""
    step = ""
    """Its place on a time axis, if it is one date of several."""
    acquired: datetime | None = None
    name: str
    """Safe to print: it has no secret in it."""

    @property
    @abstractmethod
    def header(self) -> Header: ...

    @abstractmethod
    def read(self, indexes: Sequence[int], grid: Grid, box: Box, step: int = 1) -> np.ndarray:
        """Bands, counted from 0, on `grid`: every `step`th pixel of a box inside the raster."""

    def read_mask(self, grid: Grid, box: Box) -> np.ndarray | None:
        """True where the raster's own mask keeps the pixel."""
        return None


@dataclass(frozen=True)
class Band:
    """A band of a raster, with what a product's metadata adds to the raster's own."""

    raster: Raster
    index: int = 0
    name: str = ""
    given_calibration: Calibration | None = None
    given_nodata: float | None = None

    @property
    def header(self) -> BandHeader:
        return self.raster.header.bands[self.index]

    @property
    def calibration(self) -> Calibration | None:
        return self.given_calibration or self.header.calibration

    @property
    def nodata(self) -> float | None:
        return self.header.nodata if self.given_nodata is None else self.given_nodata


def number_in(tag: object) -> float | None:
    try:
        return float(str(tag))
    except ValueError:
        return None


def check_size(name: str, grid: Grid) -> None:
    if max(grid.height, grid.width) > MAX_SIDE or grid.height * grid.width > MAX_PIXELS:
        raise SceneError(
            f"{name} is {grid.width:,} x {grid.height:,} pixels; rsmap maps up to {MAX_SIDE:,} a "
            f"side and {MAX_PIXELS:,} in all. Map it in parts."
        )


def bands_of(raster: Raster) -> list[Band]:
    return [Band(raster, index, band.name) for index, band in enumerate(raster.header.bands)]


def read_bands(bands: Sequence[Band], grid: Grid, box: Box, step: int = 1) -> list[np.ndarray]:
    """Read each file once, however many of the bands it holds; a VRT once for each of its types."""
    pixels: dict[tuple[Raster, int], np.ndarray] = {}

    def read(one: Band) -> None:
        raster, dtype = one.raster, one.header.dtype
        indexes = sorted({b.index for b in bands if b.raster == raster and b.header.dtype == dtype})
        for index, plane in zip(indexes, raster.read(indexes, grid, box, step), strict=True):
            pixels[raster, index] = plane

    files = {(band.raster, band.header.dtype): band for band in bands}
    for_each(read, list(files.values()), at_once=are_remote(bands))
    return [pixels[band.raster, band.index] for band in bands]


def are_remote(bands: Iterable[Band]) -> bool:
    """Then each read is mostly a wait, and several files are best read at once."""
    return any(is_remote(band.raster.url) for band in bands)
