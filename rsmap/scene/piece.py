"""One product's pixels as reflectance, with the reason why each missing one is missing."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from rsmap.core.choices import NODATA, RGB, SNOW
from rsmap.core.errors import SceneError
from rsmap.core.grid import Box, Grid
from rsmap.core.threads import for_each
from rsmap.io.urls import is_remote
from rsmap.scene.enlarge import enlarged, is_coarser
from rsmap.scene.optional_bands import RED_EDGE_AND_SWIR
from rsmap.scene.pixel_sample import SATURATED, is_fill
from rsmap.scene.quality import QUALITY_BANDS
from rsmap.scene.raster import Band, Calibration, are_remote, read_bands

VALID = 1

log = logging.getLogger(__name__)


class Pixels(NamedTuple):
    values: np.ndarray
    """(bands, rows, columns) of float32, and 0 where the state is not VALID. Where only an
    optional band is missing, it is NaN."""
    state: np.ndarray
    """(rows, columns): VALID, NODATA, CLOUD or SNOW."""

    @classmethod
    def empty(cls, bands: int, shape: tuple[int, int]) -> Pixels:
        return cls(np.zeros((bands, *shape), np.float32), np.full(shape, NODATA, np.uint8))


@dataclass(frozen=True)
class Piece:
    """A product in its place on the scene's grid. A mosaic has many."""

    box: Box
    bands: dict[str, Band]
    calibrations: dict[str, Calibration]
    quality: tuple[tuple[Band, str], ...]
    mask_clouds: bool
    needed: tuple[str, ...] = RGB
    """A pixel that lacks one of these bands has no data."""
    black_is_data: bool = False
    mask_snow: bool = True
    is_reflectance: bool = False

    def read(self, roles: Sequence[str], grid: Grid, box: Box) -> Pixels:
        main = self.bands[self.needed[0]].raster
        extra = [role for role in roles if role in RED_EDGE_AND_SWIR and role not in self.needed]
        apart = [role for role in extra if self.bands[role].raster is not main]
        together = list(dict.fromkeys([*(r for r in roles if r not in apart), *self.needed]))
        planes = read_bands(
            [*(self.bands[r] for r in together), *(b for b, _ in self.quality)], grid, box
        )
        raw = dict(zip(together, planes, strict=False))
        missing = self._missing([raw[role] for role in self.needed], grid, box)
        if missing.all():
            return Pixels.empty(len(roles), box.shape)
        state = np.full(box.shape, VALID, np.uint8)
        for (_, kind), plane in zip(self.quality, planes[len(together) :], strict=True):
            codes = np.nan_to_num(plane).astype(np.uint16, copy=False)
            for reason, where in QUALITY_BANDS[kind](codes).items():
                if reason == NODATA:
                    missing |= where
                elif self.mask_clouds and (self.mask_snow or reason != SNOW):
                    state[where] = reason
        state[missing] = NODATA

        values = np.empty((len(roles), *box.shape), np.float32)

        def fill(place: int) -> None:
            if (role := roles[place]) in apart:
                values[place] = self._read_apart(role, grid, box)
            else:
                self._calibrated(role, raw[role], values[place])

        for_each(fill, range(len(roles)), at_once=are_remote(self.bands[role] for role in apart))
        if (invalid := state != VALID).any():
            np.copyto(values, 0, where=invalid)
        return Pixels(values, state)

    def _read_apart(self, role: str, grid: Grid, box: Box) -> np.ndarray | float:
        """An optional band that has a file of its own."""
        band = self.bands[role]
        own = band.raster.header.grid

        def read(on: Grid, part: Box) -> np.ndarray:
            [stored] = read_bands([band], on, part)
            return self._calibrated(role, stored, np.empty(part.shape, np.float32))

        try:
            if is_coarser(own, grid):
                return enlarged(partial(read, own), own, grid, box)
            return read(grid, box)
        except SceneError as error:
            if is_remote(band.raster.url):  # a second run may succeed, and must not differ
                raise
            log.warning("Part of the scene is mapped without its %s band: %s", role, error)
            return np.nan

    def _calibrated(self, role: str, stored: np.ndarray, out: np.ndarray) -> np.ndarray:
        self.calibrations[role].apply(stored, out)
        if self.is_reflectance and stored.dtype.kind == "f":
            _snap_to_ten_thousandths(out)
        if role not in self.needed:
            fill = self._band_fill(role, stored)
            if role != "nir":  # these bands' edges lie elsewhere than the visible ones'
                fill |= stored == 0
            out[fill] = np.nan
        return out

    def _missing(self, planes: list[np.ndarray], grid: Grid, box: Box) -> np.ndarray:
        first = self.bands[self.needed[0]]
        fill = [self._band_fill(*pair) for pair in zip(self.needed, planes, strict=True)]
        black = reduce(np.logical_and, (plane == 0 for plane in planes))
        black &= not self.black_is_data
        kept = first.raster.read_mask(grid, box)
        if planes[0].dtype == np.uint8:
            # Shadow and glare reach 0 and 255, so black is real where the file marks its own gaps.
            missing = reduce(np.logical_and, fill)
            has_alpha = any(kind == "alpha" for _, kind in self.quality)
            marks_gaps = first.nodata is not None or kept is not None or has_alpha
            header = first.raster.header
            if not marks_gaps or header.warped or header.grid.offset_in(grid) is None:
                missing |= black
        else:
            missing = reduce(np.logical_or, fill, black)
            brightest = self.calibrations[self.needed[0]].scale * SATURATED
            if planes[0].max() == SATURATED and brightest > 1.5:  # brighter than any ground
                missing |= np.minimum.reduce(planes) == SATURATED
        return missing if kept is None else missing | ~kept

    def _band_fill(self, role: str, values: np.ndarray) -> np.ndarray:
        fill = is_fill(values, self.bands[role].nodata)
        if self.calibrations[role].offset < 0:  # products with an offset keep 0 for fill
            fill |= values == 0
        return fill


def _snap_to_ten_thousandths(reflectance: np.ndarray) -> None:
    """Floats that were made from reflectance x 10000 get the very values of those integers."""
    step = np.float32(1e-4)
    with np.errstate(over="ignore", invalid="ignore"):
        exact = np.rint(reflectance * np.float32(1e4)) * step
        np.copyto(reflectance, exact, where=np.abs(exact - reflectance) < 4e-7)
