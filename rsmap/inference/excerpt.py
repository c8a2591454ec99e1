"""Sieving and tracing on a cluster. A worker is sent a tile and its margin, and needs no file."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from rsmap.core.chips import Index
from rsmap.core.grid import Box
from rsmap.inference.label import Labels
from rsmap.inference.sieve import HALOS
from rsmap.inference.tiles import Measured, TiledMap, tile_box

if TYPE_CHECKING:
    from rsmap.inference.cluster import Cluster

Trace = Callable[[TiledMap, Index], Any]
"""Traces a tile's polygons and stores them, as soon as its neighbours are sieved."""

SIEVE_MARGIN, TRACE_MARGIN = HALOS[-1], 2


class Excerpt(TiledMap):
    """One tile of a map, with the codes of some stage around it. It stores in memory."""

    def __init__(
        self, whole: TiledMap, index: Index, codes: Callable[[Index], np.ndarray], margin: int
    ) -> None:
        self.grid, self.frame, self.has_thin_lines = whole.grid, whole.frame, whole.has_thin_lines
        self.min_pixels, self.tolerance = whole.min_pixels, whole.tolerance
        self._box = tile_box(index, whole.grid.box).grow(margin)
        self.tiles = {own: whole.tiles[own] for own in whole.tiles_under(self._box)}
        self.blank = {own: whole.blank[own] for own in self.tiles if own in whole.blank}
        self._around = whole.window(codes, self._box)
        self._labels = whole.labels(index) if index in whole.tiles else None
        self.made: dict[str, Any] = {}
        """Each stage's value for the tile."""

    def labels(self, index: Index) -> Labels:
        assert self._labels
        return self._labels

    def window(self, stage: Callable[[Index], np.ndarray], box: Box) -> np.ndarray:
        return self._around[box.within(self._box)].copy()

    def stored(self, stage: str, index: Index, compute: Callable[[], Any]) -> Any:
        if stage not in self.made:
            self.made[stage] = compute()
        return self.made[stage]


class SievedExcerpt(Excerpt):
    def codes(self, index: Index) -> np.ndarray:
        return self.window(self.codes, self.tiles[index])


def measure_on(cluster: Cluster, tiled: TiledMap, index: Index) -> Measured:
    if index in tiled.blank:
        return tiled.measure(index)
    excerpt = Excerpt(tiled, index, tiled.unsieved, SIEVE_MARGIN)
    codes, measured = cluster.run(_measured, excerpt, index)
    tiled.stored("codes", index, lambda: codes)
    return measured


def trace_on(cluster: Cluster, trace: Trace, tiled: TiledMap, index: Index) -> None:
    if tiled.has_classes_near(index):
        excerpt = SievedExcerpt(tiled, index, tiled.codes, TRACE_MARGIN)
        tiled.stored("polygons", index, lambda: cluster.run(trace, excerpt, index))


def _measured(excerpt: Excerpt, index: Index) -> tuple[np.ndarray, Measured]:
    return excerpt.codes(index), excerpt.measure(index)
