"""Which tiles are held out, so that no ground is both learned from and scored."""

import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import shapely
from numpy.random import Generator

from rsmap.core.errors import TrainingError
from rsmap.core.regions import components
from rsmap.training.folders import PARTS, Part
from rsmap.training.pixels.tiles import PairTile
from rsmap.training.recipe import Data

log = logging.getLogger(__name__)

FEWEST_IMAGES = 10
"""With fewer, tiles are held out and not whole images."""
EDGE = 0.6
"""Pixels by which neighbours may overlap, as rounding makes them."""

Unit = list[PairTile]
"""Tiles that stay together."""


def split_tiles(
    tiles: Sequence[PairTile], data: Data, rng: Generator
) -> dict[Part, list[PairTile]]:
    """Split folders stand. The rest is split at random, or by place where images overlap."""
    folders = {tile.whole.pair.part for tile in tiles}
    if not folders & {None, "train"}:
        raise TrainingError("The data has split folders, but no `train` folder.")
    pool = {tile.whole.pair for tile in tiles if tile.whole.pair.part in (None, "train")}
    shares: dict[Part, float] = {
        "test": (1 - data.train_share) * ("test" not in folders),
        "validation": data.train_share * data.validation_share * ("validation" not in folders),
    }
    by_unit = defaultdict(list)
    for tile in tiles:
        if len(pool) < FEWEST_IMAGES and any(shares.values()) and tile.whole.pair in pool:
            tile.reach = tile.box
        by_unit[tile.whole.pair, tile.reach].append(tile)
    units = list(by_unit.values())
    parts = np.array([PARTS.index(unit[0].whole.pair.part or "train") for unit in units])
    places, (one, other) = _overlaps(units)
    order = _order(rng, places, components(one, other, len(units)))
    free = _spare(units, order[parts[order] == 0])
    total = np.count_nonzero(parts == 0)
    for part, share in shares.items():
        free = free[~np.isin(free, one[parts[other] > 0])]  # clear of all that is held out so far
        parts[free[: max(round(share * total), share > 0)]] = PARTS.index(part)

    clashing = np.unique(one[parts[one] < parts[other]])
    if len(clashing):
        log.warning(
            "Left out for overlapping or copying held-out ground: %d, such as %s.",
            len(clashing),
            units[clashing[0]][0].whole.pair.image,
        )
    parts[clashing] = -1
    split = {
        part: [tile for number in np.flatnonzero(parts == place) for tile in units[number]]
        for place, part in enumerate(PARTS)
    }
    if not (split["train"] and split["validation"]):
        raise TrainingError(
            f"{tiles[0].whole.pair.image.parent} has too little labelled ground to hold some out. "
            "Add images, or give a `val` folder of others."
        )
    return split


def _overlaps(units: Sequence[Unit]) -> tuple[np.ndarray, np.ndarray]:
    """The middle of each unit in degrees, and the pairs that share ground or are copies."""
    outlines, copies = np.full(len(units), None), defaultdict(list)
    for number, (tile, *_) in enumerate(units):
        copies[tile.digest].append(number)
        if (grid := tile.whole.grid) and grid.is_on_earth:
            top, left, bottom, right = np.add(tile.reach, (EDGE, EDGE, -EDGE, -EDGE))
            x, y = grid.to_degrees([left, right, right, left], [top, top, bottom, bottom])
            outlines[number] = shapely.Polygon(np.column_stack([np.unwrap(x, period=360), y]))
    pairs = [(a, b) for own in copies.values() for a in own for b in own]
    met = shapely.STRtree(outlines).query(outlines, "intersects")
    return np.nan_to_num(shapely.bounds(outlines)[:, :2]), np.hstack([met, np.transpose(pairs)])


def _order(rng: Generator, places: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Groups that overlap come in any order, and each from one end, so that few are lost."""
    along = places[:, np.ptp(places, axis=0).argmax()]
    return np.lexsort((along, rng.permutation(groups.max() + 1)[groups]))


def _spare(units: Sequence[Unit], order: np.ndarray) -> np.ndarray:
    """Those that may be held out: all but a few late ones that have every class between them."""
    having = defaultdict(list)
    for number in order:
        for name in sorted({name for tile in units[number] for name in tile.names}):
            having[name].append(number)
    kept: set[int] = set()
    for numbers in sorted(having.values(), key=len):
        if kept.isdisjoint(numbers):
            kept.add(numbers[-1])
    return order[~np.isin(order, list(kept))]
