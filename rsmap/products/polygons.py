"""Polygons of each tile, and their joining across tiles in bounded memory."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import shapely

from rsmap.core.chips import Index
from rsmap.core.grid import Box, Grid
from rsmap.core.regions import Runs, components
from rsmap.inference.label import is_class
from rsmap.products.borders import Borders
from rsmap.products.outline import trace

MAX_VERTICES = 250_000
"""A region with more stays cut along the tiles' edges, and its parts share a `region_id`."""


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
    tile: Box, grid: Grid, framed: np.ndarray, confidence: np.ndarray, tolerance: float
) -> tuple[Pieces, Rim] | None:
    """`framed` is the codes, with one more pixel on each side; `tolerance` is in pixels."""
    if not confidence.any():
        return None
    codes = framed * is_class(framed)
    runs = Runs.of(codes[1:-1, 1:-1])
    of_run = runs.regions()
    region_codes = np.zeros(of_run.max() + 1, np.uint8)
    region_codes[of_run] = runs.codes
    kept = region_codes > 0
    piece_of = np.where(kept, np.cumsum(kept) - 1, -1).astype(np.int32)
    pieces = np.pad(runs.paint(piece_of[of_run]), 1, constant_values=-1)

    # The frame keeps its own changes of class, where the next tile needs a vertex.
    codes = codes.astype(np.int16)
    codes[[0, -1]] += 256
    codes[1:-1, [0, -1]] += 256
    borders = Borders(codes)
    if tolerance >= 1:
        borders.cut_steps()
    if tolerance:
        borders.thin(tolerance**2)
    outlines = trace(borders, pieces, tile, grid)

    run_confidence = np.add.reduceat(confidence.ravel(), runs.starts, dtype=np.int32)
    totals = runs.lengths, runs.hectares(grid.part(tile)), run_confidence
    sums = np.column_stack([np.bincount(of_run, values) for values in totals])[kept]
    sides = pieces[1, 1:-1], pieces[1:-1, 1], pieces[-2, 1:-1], pieces[1:-1, -2]
    rim = Rim(tuple(map(np.copy, sides)), region_codes[kept], shapely.get_num_coordinates(outlines))
    return Pieces(shapely.to_wkb(outlines), region_codes[kept], sums), rim


def join_tiles(
    tiles: Sequence[Index], load: Callable[[Index], tuple[Pieces, Rim] | None]
) -> Iterator[Features]:
    """Whole regions, each as soon as its last tile has been seen."""
    crossing, vertices, last_tile = _link_rims(tiles, load)
    waiting: dict[int, list[tuple[bytes, np.ndarray]]] = defaultdict(list)
    next_id = len(vertices)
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
    """Each tile's rim pieces and their regions; and each region's vertices and last tile."""
    on_rim: dict[Index, tuple[np.ndarray, np.ndarray]] = {}
    facing: dict[tuple[Index, int], tuple[np.ndarray, np.ndarray]] = {}
    links, vertices, tile_numbers = [np.empty((2, 0), int)], [np.empty(0)], [np.empty(0, int)]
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
        vertices.append(rim.vertices[pieces])
        tile_numbers.append(np.full(len(pieces), number))
        count += len(pieces)
    first, second = np.concatenate(links, axis=1)
    regions = components(first, second, count)
    region_vertices = np.bincount(regions, np.concatenate(vertices))
    last_tile = np.zeros(len(region_vertices), int)
    np.maximum.at(last_tile, regions, np.concatenate(tile_numbers))
    crossing = {index: (pieces, regions[nodes]) for index, (pieces, nodes) in on_rim.items()}
    return crossing, region_vertices, last_tile
