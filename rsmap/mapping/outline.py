"""The outlines of a tile's regions, as polygons that share every vertex with their neighbours.

GDAL's polygoniser leaves out the vertex where a third region meets a straight edge, so its
polygons cannot be simplified without gaps.
"""

import numpy as np
import shapely

from rsmap.mapping.regions import components

EAST, SOUTH, WEST, NORTH = range(4)


def trace(regions: np.ndarray, smooth: bool = False) -> np.ndarray:
    """One valid polygon for each region, in pixel coordinates (column, row).

    `regions` numbers the pixels from 0, inside a frame one pixel wide. The frame is negative, and
    changes value wherever the neighbouring tile needs a vertex. With `smooth`, outlines go through
    the middle of each step of one pixel.
    """
    upright, level = regions[:, :-1] != regions[:, 1:], regions[:-1] != regions[1:]
    turns = (upright[:-1] | upright[1:]) & (level[:, :-1] | level[:, 1:])
    rows, columns = np.divmod(np.flatnonzero(turns), turns.shape[1])
    # For each way out of a vertex, the pixel on the right; the one on the left is the one before.
    on_right = np.stack(
        [
            regions[rows + down, columns + across]
            for down, across in ((1, 1), (1, 0), (0, 0), (0, 1))
        ],
        axis=1,
    )
    is_border = on_right != np.roll(on_right, 1, axis=1)
    is_edge = is_border & (on_right >= 0)
    vertex, heading = np.nonzero(is_edge)
    region = on_right[vertex, heading]

    neighbours = _next_vertex(rows, columns)
    end = neighbours[vertex, heading]
    # Where a region meets itself at a corner, turning left keeps its shell and its hole apart.
    left = (heading - 1) % 4
    onward = np.where(on_right[end, heading] == region, heading, (heading + 1) % 4)
    onward = np.where(on_right[end, left] == region, left, onward)
    following = (np.cumsum(is_edge) - 1)[end * 4 + onward]

    ring = components(np.arange(len(following)), following, len(following))
    first_edges = np.unique(ring, return_index=True)[1]
    order = np.lexsort((_steps_to_start(following, first_edges), ring))
    points = np.column_stack([columns, rows]).astype(float)
    if smooth:
        order = order[~_merge_steps(points, is_border, neighbours)[vertex[order]]]
    rings = shapely.linearrings(points[vertex[order]], indices=ring[order])
    # Rings are numbered from the top left, so a region's shell comes before its holes.
    by_region = np.argsort(region[first_edges], kind="stable")
    return shapely.polygons(rings[by_region], indices=region[first_edges][by_region])


def _merge_steps(points: np.ndarray, is_border: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Move one end of each step to its middle, and return the ends that are left over.

    That leaves fewer to simplify. No line moves as much as half a pixel, so none cross.
    """
    ways = is_border.view(np.uint8) @ (1 << np.arange(4, dtype=np.uint8))
    left_over = np.zeros(len(points), bool)
    for along, back, sides in ((SOUTH, NORTH, (EAST, WEST)), (EAST, WEST, (NORTH, SOUTH))):
        for side, other_side in (sides, sides[::-1]):
            first = np.flatnonzero(ways == (1 << along | 1 << side))
            second = neighbours[first, along]
            is_step = ways[second] == (1 << back | 1 << other_side)
            is_step &= (points[second] - points[first]).sum(1) == 1
            first, second = first[is_step], second[is_step]
            points[first] = (points[first] + points[second]) / 2
            left_over[second] = True
            ways[first] = ways[second] = 0
    return left_over


def _next_vertex(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """For each vertex, the next one along its row or column in each heading."""
    neighbours = np.empty((len(rows), 4), np.int64)
    neighbours[:, EAST], neighbours[:, WEST] = np.arange(len(rows)) + 1, np.arange(len(rows)) - 1
    by_column = np.argsort(columns.astype(np.int16), kind="stable")
    neighbours[by_column, SOUTH] = np.roll(by_column, -1)
    neighbours[by_column, NORTH] = np.roll(by_column, 1)
    return neighbours


def _steps_to_start(following: np.ndarray, first_edges: np.ndarray) -> np.ndarray:
    """How far each edge is from its ring's first one, found by doubling the jumps."""
    jump, steps = following.copy(), np.ones(len(following), np.int64)
    jump[first_edges], steps[first_edges] = first_edges, 0
    while (further := steps[jump]).any():
        steps += further
        jump = jump[jump]
    return steps
