"""The polygons of a tiled map: each tile is traced once, and joined to its neighbours."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from rsmap.core.chips import Index
from rsmap.inference.tiles import TiledMap, last_tile, tile_box
from rsmap.products.polygons import Features, Pieces, Rim, join_tiles, tile_polygons


def trace_tile(tiled: TiledMap, index: Index) -> tuple[Pieces, Rim] | None:
    def compute() -> tuple[Pieces, Rim] | None:
        tile, read = tile_box(index, tiled.grid.box), partial(tiled.window, tiled.codes)
        is_mapped = tiled.has_classes(index)
        confidence = tiled.confidence(index) if is_mapped else np.zeros(tile.shape, np.uint8)
        return tile_polygons(tile, tiled.grid, read, confidence, tiled.tolerance)

    return tiled.stored("polygons", index, compute) if tiled.has_classes_near(index) else None


def traced_tiles(tiled: TiledMap) -> list[Index]:
    last_row, last_column = last_tile(tiled.grid.box)
    indexes = {
        (min(row + down, last_row), min(column + across, last_column))
        for row, column in tiled.tiles
        for down, across in product((0, 1), repeat=2)
    }
    return sorted(indexes)


def joined_features(tiled: TiledMap) -> Iterator[Features]:
    return join_tiles(traced_tiles(tiled), partial(trace_tile, tiled))
