"""The polygons of a tiled map: each tile is traced once, and joined to its neighbours."""

from collections.abc import Iterator
from functools import partial

from rsmap.core.chips import Index
from rsmap.inference.tiles import TiledMap
from rsmap.products.polygons import Features, Pieces, Rim, join_tiles, tile_polygons


def trace_tile(tiled: TiledMap, index: Index) -> tuple[Pieces, Rim] | None:
    def compute() -> tuple[Pieces, Rim] | None:
        tile = tiled.tiles[index]
        framed = tiled.window(tiled.codes, tile.grow(1))
        return tile_polygons(tile, tiled.grid, framed, tiled.confidence(index), tiled.tolerance)

    return None if index in tiled.blank else tiled.stored("polygons", index, compute)


def joined_features(tiled: TiledMap) -> Iterator[Features]:
    return join_tiles(list(tiled.tiles), partial(trace_tile, tiled))
