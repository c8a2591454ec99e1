"""A small sample of a scene's pixels, for the decisions that its metadata leaves open."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from rsmap.core.grid import Box, Grid
from rsmap.scene.raster import Band, read_bands

SIDE = 512
"""A sample is about this many pixels square."""
PATCHES = 5
PATCH = 96
SEARCH_BLOCK = 2048
MOSAIC_TILES = 8
SATURATED = 65535
LOWEST_VALUE = -9999
"""No reflectance is this low, in any scaling: such a value is fill, whether declared or not."""


def is_fill(values: np.ndarray, nodata: float | None) -> np.ndarray:
    """Where one band holds its nodata value, or a value that no measurement has."""
    fill = np.zeros(values.shape, bool) if nodata is None else values == nodata
    if values.dtype.kind == "f":
        fill |= ~(np.abs(values) < 1e9)
    if values.dtype.kind != "u":
        fill |= values <= LOWEST_VALUE
    return fill


def sample_pixels(tiles: Sequence[Sequence[Band]], keep_zeros: bool = False) -> np.ndarray:
    """(bands, pixels) of the same bands of one or more tiles. Empty only if they have no data."""
    stride = -(-len(tiles) // MOSAIC_TILES)
    for start, search in itertools.product(range(stride), (False, True)):
        samples = [_sample(bands, keep_zeros, search) for bands in tiles[start::stride]]
        if (pixels := np.concatenate(samples, axis=1)).size:
            break
    return pixels


def sample_spectra(bands: Sequence[Band]) -> np.ndarray:
    """(bands, pixels) of any kind of band, in some of which 0 may be a real value."""
    pixels = sample_pixels([bands], keep_zeros=True)
    pixels = pixels[:, pixels.any(0) & (pixels != SATURATED).all(0)]
    return pixels if pixels.size else sample_pixels([bands])  # which searches between patches


def _sample(bands: Sequence[Band], keep_zeros: bool, search: bool) -> np.ndarray:
    grid = bands[0].raster.header.grid
    found = [np.empty((len(bands), 0))]
    reads = _spread(grid, all(band.raster.header.has_overviews for band in bands))
    if search:  # the data, if any, lies between the patches
        reads = ((box, 1) for box in grid.box.split(SEARCH_BLOCK, SEARCH_BLOCK))
    for box, step in reads:
        planes = read_bands(bands, grid, box, step)
        if search and not planes[0].any():
            continue
        bad = np.any([is_fill(p, b.nodata) for p, b in zip(planes, bands, strict=True)], axis=0)
        if not keep_zeros:
            bad |= np.any([(plane == 0) | (plane == SATURATED) for plane in planes], axis=0)
        if step > 1:  # overviews mix a black collar into the pixels beside it
            for axis, shift in itertools.product((0, 1), (-1, 1, -1, 1)):
                bad |= np.roll(bad, shift, axis)
        found.append(np.stack([plane[~bad] for plane in planes]))
        if search and sum(pixels.shape[1] for pixels in found) > PATCH**2:
            break
    pixels = np.concatenate(found, axis=1)
    return pixels[:, :: max(1, pixels.shape[1] // SIDE**2) | 1]


def _spread(grid: Grid, has_overviews: bool) -> Iterator[tuple[Box, int]]:
    if grid.height * grid.width <= (2 * SIDE) ** 2:
        yield grid.box, 1
    elif has_overviews:
        yield grid.box, max(grid.height, grid.width) // SIDE
    else:
        places = (np.arange(PATCHES) + 0.5) / PATCHES
        for down, across in itertools.product(places, places):
            row, column = int(down * grid.height), int(across * grid.width)
            yield Box(row, column, row, column).grow(PATCH // 2).clip(grid.box), 1
