"""The outlines of a tile's regions, as polygons that share every vertex with their neighbours.

GDAL's polygoniser leaves out the vertex where a third region meets a straight edge, so its
polygons cannot be simplified without gaps.
"""

import numpy as np
import shapely

from rsmap.core.grid import Box, Grid
from rsmap.core.regions import components
from rsmap.products.borders import PIXEL, Borders


def trace(borders: Borders, regions: np.ndarray, tile: Box, grid: Grid) -> np.ndarray:
    """One valid polygon for each region, in the grid's CRS, with its shell anticlockwise.

    `regions` numbers the pixels of the framed tile from 0, and is -1 in those to leave out.
    """
    on_right = np.where(borders.is_used, regions.take(borders.on_right), -1).ravel()
    slots = np.flatnonzero(on_right >= 0)
    region, far = on_right[slots], borders.far_slot[slots]
    left, ahead, right = ((far & ~3) + (far + turn & 3) for turn in (1, 2, 3))
    # Where a region meets itself at a corner, turning left keeps its shell and its hole apart.
    onward = np.where(on_right[ahead] == region, ahead, right)
    onward = np.where(on_right[left] == region, left, onward)
    following = np.searchsorted(slots, onward)

    ring = components(np.arange(len(slots)), following, len(slots))
    first_edges = np.unique(ring, return_index=True)[1]
    x, y = borders.x[slots >> 2], borders.y[slots >> 2]
    is_hole = np.bincount(ring, x * y[following] - y * x[following]) < 0
    steps = _steps_to_start(following, first_edges) * -int(np.sign(grid.transform.determinant))
    order = np.argsort((ring.astype(np.int64) << 32) + steps)
    points = np.column_stack(grid.to_xy(x[order] / PIXEL + tile.left, y[order] / PIXEL + tile.top))
    rings = shapely.linearrings(points, indices=ring[order])
    by_region = np.lexsort((is_hole, region[first_edges]))
    return shapely.polygons(rings[by_region], indices=region[first_edges][by_region])


def _steps_to_start(following: np.ndarray, first_edges: np.ndarray) -> np.ndarray:
    """How far each edge is from its ring's first one, found by doubling the jumps."""
    jump, steps = following.copy(), np.ones(len(following), np.int64)
    jump[first_edges], steps[first_edges] = first_edges, 0
    while (further := steps[jump]).any():
        steps += further
        jump = jump[jump]
    return steps
