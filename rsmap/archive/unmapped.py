"""Why each pixel of a result has no class. Its map says only 0, and a mosaic's table says why."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rsmap.inference.observation import RANKS, REASONS
from rsmap.inference.tiles import TiledMap
from rsmap.products.rasters import Tiles, write_codes

FILE = ".rsmap-unmapped.tif"
"""The rank of each pixel's reason where that is not the commonest one, and else 0."""


def ranks_in(hectares: Mapping[int, float]) -> list[int]:
    """Of the reasons that occur, the commonest first."""
    found = [code for code in RANKS if hectares.get(code)]
    return [RANKS[code] for code in sorted(found, key=lambda code: -hectares[code])]


def write_unmapped(folder: Path, tiled: TiledMap, hectares: Mapping[int, float]) -> None:
    """A scene with one reason or none needs no file."""
    if len(ranks := ranks_in(hectares)) < 2:
        return
    rank_of = np.zeros(256, np.uint8)
    rank_of[REASONS[ranks[1:]]] = ranks[1:]

    def tiles() -> Tiles:
        for index, tile in tiled.tiles.items():
            if index not in tiled.blank or rank_of[tiled.blank[index]]:
                yield tile, rank_of[tiled.codes(index)]

    write_codes(folder / FILE, tiled.grid, tiles())
