"""Polygons of each tile, and their joining across tiles in bounded memory."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from rsmap.core.chips import Index
from rsmap.core.grid import Box, Grid
from rsmap.core.regions import Joints, Runs, components
from rsmap.inference.label import is_class
from rsmap.products.borders import Borders
from rsmap.products.outline import trace

MAX_VERTICES = 250_000
"""A region with more stays cut along the tiles' edges, and its parts share a `region_id`."""
SHORTEST_LINE = 5
"""Pixels. Fewer are a ragged edge, which simplifying is meant to take away."""
FRAME = 255
"""No class has this code."""


class Pieces(NamedTuple):
    """The polygons of one tile."""

    wkb: np.ndarray
    codes: np.ndarray
    sums: np.ndarray
    """A row a piece: pixels, hectares, and confidence over its pixels."""


class Rim(NamedTuple):
    """All that joining needs to know of a tile."""

    sides: tuple[np.ndarray, ...]
    """The piece in each pixel along the top, left, bottom and right, or -1."""
    codes: np.ndarray
    vertices: np.ndarray


class Features(NamedTuple):
    geometry: np.ndarray
    """As WKB."""
    class_id: np.ndarray
    area_ha: np.ndarray
    confidence: np.ndarray
    region_id: np.ndarray


def tile_polygons(
    tile: Box,
    grid: Grid,
    read: Callable[[Box], np.ndarray],
    confidence: np.ndarray,
    tolerance: float,
) -> tuple[Pieces, Rim] | None:
    """`read` gives the codes in any box; `tolerance` is in pixels.

    Tiles meet along the middle of the last row and column of the first. So every pixel's corner
    is inside one tile, which alone decides whether a line runs through it.
    """
    window = Box(tile.top - 1, tile.left - 1, tile.bottom, tile.right).clip(grid.box)
    framed = read(window.grow(1))
    framed = framed * is_class(framed)
    if not (codes := framed[1:-1, 1:-1]).any():
        return None
    joints = Joints.of(framed) if tolerance else None
    runs = Runs.of(codes)
    of_run = runs.regions(joints)
    region_codes = np.zeros(of_run.max() + 1, np.uint8)
    region_codes[of_run] = runs.codes
    kept = region_codes > 0
    piece_of = np.where(kept, np.cumsum(kept) - 1, -1).astype(np.int32)
    pieces = np.pad(runs.paint(piece_of[of_run]), 1, constant_values=-1)

    borders = Borders(np.pad(codes, 1, constant_values=FRAME), joints)
    borders.trim(edge != limit for edge, limit in zip(tile, grid.box, strict=True))
    if tolerance >= 1:
        borders.cut_steps()
    if tolerance:
        borders.open_joints()
        borders.thin(tolerance**2, _line_pixels(codes))
    outlines = trace(borders, pieces, window, grid)

    own = Runs.of(codes[tile.within(window)])
    of_own = pieces[1:, 1:][tile.within(window)][np.divmod(own.starts, tile.shape[1])]
    run_confidence = np.add.reduceat(confidence.ravel(), own.starts, dtype=np.int32)
    totals = own.lengths, own.hectares(grid.part(tile)), run_confidence
    sums = np.column_stack([np.bincount(of_own + 1, x, len(outlines) + 1)[1:] for x in totals])
    sides = pieces[1, 1:-1], pieces[1:-1, 1], pieces[-2, 1:-1], pieces[1:-1, -2]
    rim = Rim(tuple(map(np.copy, sides)), region_codes[kept], shapely.get_num_coordinates(outlines))
    return Pieces(shapely.to_wkb(outlines), region_codes[kept], sums), rim


def _line_pixels(codes: np.ndarray) -> np.ndarray:
    """Those in long stretches of a class that are under three pixels wide."""
    square = np.ones((3, 3), np.uint8)
    is_middle = cv2.morphologyEx(codes, cv2.MORPH_GRADIENT, square) == 0
    narrow = codes * (cv2.dilate(is_middle.view(np.uint8), square) == 0)
    runs = Runs.of(narrow)
    of_run = runs.regions(Joints.of(np.pad(narrow, 1)))
    is_long = np.bincount(of_run, runs.lengths) >= SHORTEST_LINE
    return runs.paint(is_long[of_run] & (runs.codes > 0))


def join_tiles(
    tiles: Sequence[Index], load: Callable[[Index], tuple[Pieces, Rim] | None]
) -> Iterator[Features]:
    """Whole regions, each as soon as its last tile has been seen."""
    crossing, totals, last_tile = _link_rims(tiles, load)
    waiting: dict[int, list[tuple[bytes, np.ndarray]]] = defaultdict(list)
    vertices, next_id = totals[:, 0], len(totals)
    for number, index in enumerate(tiles):
        if (loaded := load(index)) is None:
            continue
        pieces = loaded[0]
        geometry, sums = pieces.wkb.copy(), pieces.sums.copy()
        ids, ready = np.full(len(geometry), -1), np.ones(len(geometry), bool)
        on_rim, regions = crossing[index]
        ids[on_rim] = regions
        closing = {}
        for piece, region in zip(on_rim.tolist(), regions.tolist(), strict=True):
            if vertices[region] <= MAX_VERTICES:
                waiting[region].append((geometry[piece], pieces.sums[piece]))
                ready[piece] = False
                if last_tile[region] == number:
                    closing[region] = piece
        for region, piece in closing.items():
            parts, part_sums = zip(*waiting.pop(region), strict=True)
            geometry[piece] = _joined(parts) if parts[1:] else parts[0]
            sums[piece], ready[piece] = np.sum(part_sums, axis=0), True
        inner = np.flatnonzero(ids < 0)
        ids[inner] = next_id + np.arange(len(inner))
        next_id += len(inner)
        # A part of a cut region may be only halves of the pixels that another tile counts.
        halves = ready & (sums[:, 0] == 0)
        sums[halves] = totals[ids[halves], 1:] * (1, 0, 1)
        pixels, hectares, confidence = sums[ready].T
        yield Features(
            geometry[ready],
            pieces.codes[ready].astype(np.int32),
            hectares,
            (confidence / pixels).round(1),
            ids[ready] + 1,
        )


def _joined(parts: Sequence[bytes]) -> bytes:
    whole = shapely.coverage_union_all(shapely.from_wkb(np.array(parts, object)))
    return shapely.to_wkb(shapely.orient_polygons(whole))


def _link_rims(
    tiles: Sequence[Index], load: Callable[[Index], tuple[Pieces, Rim] | None]
) -> tuple[dict[Index, tuple[np.ndarray, np.ndarray]], np.ndarray, np.ndarray]:
    """Each tile's rim pieces and their regions; each region's vertices and sums; its last tile."""
    on_rim: dict[Index, tuple[np.ndarray, np.ndarray]] = {}
    facing: dict[tuple[Index, int], tuple[np.ndarray, np.ndarray]] = {}
    links, totals, tile_numbers = [np.empty((2, 0), int)], [np.empty((0, 4))], [np.empty(0, int)]
    count = 0
    for number, (row, column) in enumerate(tiles):
        before = [facing.pop(((row, column), side), None) for side in (0, 1)]
        if (loaded := load((row, column))) is None:
            continue
        rim = loaded[1]
        pieces = np.setdiff1d(np.concatenate(rim.sides), [-1])
        sides = [
            (count + np.searchsorted(pieces, side), np.where(side < 0, 0, rim.codes[side]))
            for side in rim.sides
        ]
        for (nodes, codes), earlier in zip(sides, before, strict=False):
            if earlier is not None:
                same = (codes == earlier[1]) & (codes > 0)
                pairs = np.array([nodes[same], earlier[0][same]])
                links.append(pairs[:, np.diff(pairs, prepend=-1).any(0)])
        facing[(row + 1, column), 0], facing[(row, column + 1), 1] = sides[2:]
        on_rim[row, column] = pieces, count + np.arange(len(pieces))
        totals.append(np.column_stack([rim.vertices[pieces], loaded[0].sums[pieces]]))
        tile_numbers.append(np.full(len(pieces), number))
        count += len(pieces)
    first, second = np.concatenate(links, axis=1)
    regions = components(first, second, count)
    region_totals = np.column_stack([np.bincount(regions, x) for x in np.concatenate(totals).T])
    last_tile = np.zeros(len(region_totals), int)
    np.maximum.at(last_tile, regions, np.concatenate(tile_numbers))
    crossing = {index: (pieces, regions[nodes]) for index, (pieces, nodes) in on_rim.items()}
    return crossing, region_totals, last_tile
