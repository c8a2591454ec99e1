"""Where a composite keeps each tile's sums from one date to the next."""

import math
from collections.abc import Mapping
from functools import partial
from itertools import accumulate

from rsmap.core.chips import Index
from rsmap.core.grid import Box
from rsmap.inference.composite_job import CompositeJob
from rsmap.inference.store import Store
from rsmap.inference.tally import Tally

HELD_BYTES = 128 << 20
"""Of sums that stay in memory: all those of a map of about 2,000 pixels a side."""


class Sums:
    """Every date passes over all the tiles, so a cache of the latest would never be hit. The first
    tiles are held instead, and the others are on disk alone."""

    def __init__(self, job: CompositeJob, tiles: Mapping[Index, Box], store: Store) -> None:
        self._tiles, self._store = tiles, store
        self._empty = partial(job.compositor.empty, dates=len(job.dates))
        pixel = sum(plane.nbytes for plane in self._empty((1, 1)))
        totals = accumulate(pixel * math.prod(tile.shape) for tile in tiles.values())
        self._fit = {at for at, total in zip(tiles, totals, strict=True) if total <= HELD_BYTES}
        self._held: dict[Index, Tally] = {}
        self._last: dict[Index, int] = {}
        """For each tile, the number of the last date in its sums."""

    def of(self, index: Index) -> Tally:
        """Never change it."""
        empty = partial(self._empty, self._tiles[index].shape)
        if index not in self._last:
            return empty()
        if index in self._fit:
            return self._held[index]
        return self._store.from_disk(_key(index, self._last[index]), empty)

    def keep(self, index: Index, tally: Tally, date: int) -> None:
        if (last := self._last.get(index)) == date:  # it was added before the run was interrupted
            return
        if index in self._fit:
            self._held[index], self._last[index] = tally, date
        else:
            self._store.from_disk(_key(index, date), lambda: tally)
            self._last[index] = date
            self._store.forget(_key(index, last))


def _key(index: Index, date: int | None) -> str:
    return "sums-{}-{}-{}".format(date, *index)
