"""One grid for scenes that differ in their CRS, their pixels and their extent."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyproj
from affine import Affine

from rsmap.core.grid import Box, Grid

EARTH_RADIUS = 6.371e6
SHARED_CRS_REACH = 1e6
"""Metres over which scenes of other CRSs are put in the commonest one."""
HEMISPHERE_REACH = 1e7
FIXED_SIDE = 1 << 22
"""Pixels. At 10 m it is more than the way round the Earth."""


def grid_around(grids: Sequence[Grid]) -> Grid:
    base = _base_grid(grids)
    return base.part(Box.around([grid.footprint_in(base) for grid in grids]))


def fixed_grid_around(grid: Grid) -> Grid:
    """A vast one with the same pixels, which stays as it is when `grid` grows."""
    edges = []
    for zero, side in zip(~grid.transform @ (0, 0), (grid.width, grid.height), strict=True):
        start = (math.floor(-zero / FIXED_SIDE + 0.5) - 0.5) * FIXED_SIDE
        sides = math.ceil((side - zero - start + 1) / FIXED_SIDE)
        edges.append((start - round(zero % 1, 6) % 1, sides * FIXED_SIDE))
    (left, width), (top, height) = edges
    a, b, _, d, e, _ = grid.transform[:6]
    x, y = (float(f"{own:.14g}") for own in Affine(a, b, 0, d, e, 0) @ (left, top))
    return Grid(grid.wkt, Affine(a, b, x, d, e, y), height, width)


def _base_grid(grids: Sequence[Grid]) -> Grid:
    """At the finest pixel: in the commonest CRS if that serves all, else in an equal-area one."""
    uses = Counter(grid.wkt for grid in grids)
    sizes = {grid: float(f"{grid.pixel_area**0.5:.2g}") for grid in grids}
    base = min(grids, key=lambda g: (-uses[g.wkt], g.wkt, sizes[g], tuple(g.transform)))
    finest = min(sizes.values())
    if len(uses) > 1:
        middles = np.array(sorted(map(_direction, grids)))
        if not base.crs.is_projected or _reach(middles, _direction(base)) > SHARED_CRS_REACH:
            return Grid(_equal_area(middles).to_wkt(), Affine.scale(finest, -finest), 1, 1)
    shrink = finest / sizes[base]
    return base if shrink > 0.95 else Grid(base.wkt, base.transform @ Affine.scale(shrink), 1, 1)


def _direction(grid: Grid) -> tuple[float, float, float]:
    """From the Earth's centre to a grid's."""
    longitude, latitude = np.radians(grid.to_degrees(grid.width / 2, grid.height / 2))
    return (
        np.cos(latitude) * np.cos(longitude),
        np.cos(latitude) * np.sin(longitude),
        np.sin(latitude),
    )


def _reach(directions: np.ndarray, centre: Sequence[float] | np.ndarray) -> float:
    """Metres to the farthest."""
    return EARTH_RADIUS * np.arccos((directions @ centre).min().clip(-1, 1))


def _equal_area(middles: np.ndarray) -> pyproj.CRS:
    x, y, z = centre = middles.sum(0) / max(float(np.linalg.norm(middles.sum(0))), 1e-9)
    if _reach(middles, centre) >= HEMISPHERE_REACH:
        return pyproj.CRS("EPSG:8857")  # Equal Earth
    longitude, latitude = np.degrees([np.arctan2(y, x), np.arcsin(z)]).round().tolist()
    return pyproj.CRS(proj="laea", lon_0=longitude, lat_0=latitude, datum="WGS84", units="m")
