"""The polygons of a tiled map: each tile is traced once, and joined to its neighbours."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from rsmap.core.chips import Index
from rsmap.core.grid import Box
from rsmap.inference.tiles import TiledMap, tile_box, tile_indexes
from rsmap.products.polygons import Features, Pieces, Rim, join_tiles, tile_polygons


def trace_tile(tiled: TiledMap, index: Index) -> tuple[Pieces, Rim] | None:
    """A tile with no class of its own still holds half of the pixels before it."""

    def has_classes(own: Index) -> bool:
        return own in tiled.tiles and own not in tiled.blank

    def compute() -> tuple[Pieces, Rim] | None:
        tile, read = tile_box(index, tiled.grid.box), partial(tiled.window, tiled.codes)
        is_mapped = has_classes(index)
        confidence = tiled.confidence(index) if is_mapped else np.zeros(tile.shape, np.uint8)
        return tile_polygons(tile, tiled.grid, read, confidence, tiled.tolerance)

    row, column = index
    if not any(map(has_classes, product((row - 1, row), (column - 1, column)))):
        return None
    return tiled.stored("polygons", index, compute)


def joined_features(tiled: TiledMap) -> Iterator[Features]:
    height, width = tiled.grid.box.shape
    [(last_row, last_column)] = tile_indexes(Box(height - 1, width - 1, height, width))
    indexes = {
        (min(row + down, last_row), min(column + across, last_column))
        for row, column in tiled.tiles
        for down, across in product((0, 1), repeat=2)
    }
    return join_tiles(sorted(indexes), partial(trace_tile, tiled))
