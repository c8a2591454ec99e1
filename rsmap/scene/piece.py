"""One product's pixels as reflectance, with the reason why each missing one is missing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from rsmap.core.choices import NODATA, RGB
from rsmap.core.grid import Box, Grid
from rsmap.scene.pixel_sample import SATURATED, is_fill
from rsmap.scene.raster import Band, Calibration, read_bands
from rsmap.scene.sensors import QUALITY_BANDS

VALID = 1


class Pixels(NamedTuple):
    values: np.ndarray
    """(bands, rows, columns) of float32, and 0 where the state is not VALID. A missing near
    infrared value alone is NaN."""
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

    def read(self, roles: Sequence[str], grid: Grid, box: Box) -> Pixels:
        planes = read_bands(
            [*(self.bands[r] for r in roles), *(b for b, _ in self.quality)], grid, box
        )
        raw = dict(zip(roles, planes, strict=False))
        missing = self._missing([raw[role] for role in self.needed], grid, box)
        if missing.all():
            return Pixels.empty(len(roles), box.shape)
        state = np.full(box.shape, VALID, np.uint8)
        for (_, kind), plane in zip(self.quality, planes[len(roles) :], strict=True):
            codes = np.nan_to_num(plane).astype(np.uint16, copy=False)
            for reason, where in QUALITY_BANDS[kind](codes).items():
                if reason == NODATA:
                    missing |= where
                elif self.mask_clouds:
                    state[where] = reason
        state[missing] = NODATA

        values = np.empty((len(roles), *box.shape), np.float32)
        for out, role in zip(values, roles, strict=True):
            scale, offset = np.array(self.calibrations[role], np.float32)
            with np.errstate(over="ignore"):  # fill values may be the largest that a float holds
                np.multiply(raw[role], scale, out=out, casting="unsafe")
            if offset:
                out += offset
            if role not in self.needed:
                out[self._band_fill(role, raw[role])] = np.nan
        if (invalid := state != VALID).any():
            np.copyto(values, 0, where=invalid)
        return Pixels(values, state)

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
