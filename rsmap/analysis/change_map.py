"""The map of change in tiles: the verdicts on its pixels, under a minimum mapping unit."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from rsmap.analysis.differences import Judged, Pair, Verdict
from rsmap.core.chips import Index
from rsmap.core.choices import MAX_CLASSES
from rsmap.core.grid import Box
from rsmap.core.legend import LandClass
from rsmap.core.regions import Joints, Runs
from rsmap.inference.label import Labels
from rsmap.inference.sieve import HALOS
from rsmap.inference.store import Store
from rsmap.inference.tiles import TiledMap, tile_box, tile_indexes

EXACT = 1e-3
"""Metres of simplifying: none to speak of, but a diagonal line is still one polygon."""
UNCHANGED, UNCERTAIN = 1, 2
STATUSES = {
    Verdict.CHANGED: "changed",
    Verdict.UNCERTAIN: "uncertain",
    Verdict.SAME: "unchanged",
    Verdict.UNMAPPED: "unmapped",
}


class Transition(NamedTuple):
    code: int
    """In the map of change."""
    before: str
    after: str
    status: str
    """changed, unchanged, uncertain, or unmapped on one date."""
    area_ha: float


def totals_of(rows: Sequence[Transition]) -> dict[str, float]:
    """Hectares by status."""
    return {
        status: round(math.fsum(row.area_ha for row in rows if row.status == status), 6)
        for status in ("changed", "unchanged", "uncertain", "unmapped")
    }


class ChangeMap:
    """A pair of classes is one number: the earlier times 256, plus the later."""

    def __init__(
        self, pair: Pair, classes: Sequence[LandClass], min_area: float, pool: ThreadPoolExecutor
    ) -> None:
        self.classes, self.names = classes, ["", *(land.name for land in classes)]
        self.base = 100 if len(classes) < 100 else 256
        self.pair, self.min_area, self.pool, self.store = pair, min_area, pool, Store()
        self.grid = pair.first.mapped.grid
        self.tiles = {
            index: tile_box(index, self.grid.box) for index in tile_indexes(self.grid.box)
        }
        surveys = list(pool.map(self._survey, self.tiles))
        shared = [box for box, _ in surveys if box]
        self.frame = Box.around(shared) if shared else None
        """Around the ground that both maps class."""
        counts = sum((own for _, own in surveys), Counter[int]())
        pairs = sorted(counts, key=lambda own: (-counts[own], own))
        self.changes = [
            Patches(self, pairs[start : start + MAX_CLASSES])
            for start in range(0, len(pairs), MAX_CLASSES)
        ]
        """A tiled map has a byte a pixel, so very many transitions take several."""
        self._doubts = Patches(self, None)

    def judged(self, index: Index) -> Judged:
        return self.store.get(f"judged-{index}", partial(self.pair.judge, self.tiles[index]))

    def final(self, index: Index) -> Judged:
        """Where there is no change, the later class is the earlier one."""
        return self.store.get(f"final-{index}", partial(self._final, index))

    def code(self, before: Any, after: Any) -> Any:
        """Of a change, in the map of change."""
        return before * self.base + after

    def codes(self, index: Index) -> np.ndarray:
        """A tile of the map of change."""
        before, after, verdicts, _ = self.final(index)
        codes = np.minimum(verdicts, UNCHANGED).astype(np.uint16)
        codes[verdicts == Verdict.UNCERTAIN] = UNCERTAIN
        at = verdicts == Verdict.CHANGED
        codes[at] = self.code(before[at].astype(np.uint16), after[at])
        return codes

    @cached_property
    def hectares(self) -> dict[tuple[Verdict, int, int], float]:
        """By verdict, earlier class and later class."""
        total = np.zeros(len(Verdict) << 16)
        for states, areas in self.pool.map(self._measure, self.tiles):
            total[states] += areas
        return {
            (Verdict(state >> 16), *divmod(state & 0xFFFF, 256)): float(total[state])
            for state in np.flatnonzero(total).tolist()
            if state  # neither map has a class
        }

    @cached_property
    def transitions(self) -> list[Transition]:
        """Changes first, and the largest first."""
        areas: dict[tuple[int, str, str, str], float] = defaultdict(float)
        for (verdict, before, after), area in self.hectares.items():
            codes = {
                Verdict.CHANGED: self.code(before, after),
                Verdict.UNCERTAIN: UNCERTAIN,
                Verdict.UNMAPPED: 0,
            }
            names = self.names[before], self.names[after]
            areas[codes.get(verdict, UNCHANGED), *names, STATUSES.get(verdict, "unchanged")] += area
        rows = (Transition(*key, round(area, 6)) for key, area in areas.items())
        order = list(STATUSES.values())
        return sorted(rows, key=lambda row: (order.index(row.status), -row.area_ha))

    def _measure(self, index: Index) -> tuple[np.ndarray, np.ndarray]:
        final = self.final(index)
        runs = Runs.of(pairs_in(final), final.verdicts)
        states = final.verdicts.take(runs.starts).astype(np.int32) << 16 | runs.codes
        areas = np.bincount(states, runs.hectares(self.grid.part(self.tiles[index])))
        return np.flatnonzero(areas), areas[areas > 0]

    def _survey(self, index: Index) -> tuple[Box | None, Counter[int]]:
        judged, tile = self.judged(index), self.tiles[index]
        rows, columns = (np.flatnonzero(judged.verdicts.any(axis)).tolist() for axis in (1, 0))
        if not rows:
            return None, Counter()
        box = Box(rows[0], columns[0], rows[-1] + 1, columns[-1] + 1).shift(tile.top, tile.left)
        pairs = np.unique_counts(pairs_in(judged)[judged.verdicts == Verdict.CHANGED])
        return box, Counter(dict(zip(*(own.tolist() for own in pairs), strict=True)))

    def _final(self, index: Index) -> Judged:
        before, after, verdicts, evidence = map(np.copy, self.judged(index))
        if (found := verdicts >= Verdict.UNCERTAIN).any():
            verdicts[found] = Verdict.SMALL
            verdicts[self._doubts.codes(index) > 0] = Verdict.UNCERTAIN
            for patches in self.changes:
                at = (codes := patches.codes(index)) > 0
                before[at], after[at] = np.divmod(patches.pairs[codes[at]], 256)
                verdicts[at] = Verdict.CHANGED
        np.copyto(after, before, where=(verdicts > Verdict.SAME) & (verdicts < Verdict.UNCERTAIN))
        return Judged(before, after, verdicts, evidence)


def pairs_in(judged: Judged) -> np.ndarray:
    return judged.before.astype(np.uint16) << 8 | judged.after


class Patches(TiledMap):
    """The changed ground of some pairs of classes; or, with none, all that may have changed.

    A region under the minimum joins the change that it shares most border with, or else goes.
    """

    has_thin_lines = True

    def __init__(self, whole: ChangeMap, pairs: Sequence[int] | None) -> None:
        super().__init__(whole.grid, whole.tiles, (), whole.min_area, EXACT, whole.store)
        self._judged = whole.judged
        self.pairs = np.array([0, *(pairs or ())])
        """By code."""
        self._codes = np.zeros(1 << 16, np.uint8)
        self._codes[self.pairs] = np.arange(len(self.pairs))

    def labels(self, index: Index) -> Labels:
        judged = self._judged(index)
        if len(self.pairs) == 1:
            return Labels((judged.verdicts >= Verdict.UNCERTAIN).view(np.uint8), judged.evidence)
        at = judged.verdicts == Verdict.CHANGED
        codes = np.zeros(at.shape, np.uint8)
        codes[at] = self._codes[pairs_in(judged)[at]]
        return Labels(codes, judged.evidence)

    def codes(self, index: Index) -> np.ndarray:
        return self.stored("large", index, partial(self._large, index))

    def confidence(self, index: Index) -> np.ndarray:
        return self._judged(index).evidence

    def stored(self, stage: str, index: Index, compute: Callable[[], Any]) -> Any:
        return super().stored(f"{stage}-{self.pairs[-1]}", index, compute)

    def _large(self, index: Index) -> np.ndarray:
        tile, own = self.tiles[index], self.unsieved(index)
        if self.min_pixels <= 1 or not own.any():
            return own
        box = tile.grow(min(self.min_pixels + 1, HALOS[-1])).clip(self.grid.box)
        codes = self.window(super().codes if len(self.pairs) > 2 else self.unsieved, box)
        runs = Runs.of(codes)
        regions = runs.regions(Joints.of(np.pad(codes, 1)))
        is_large = np.bincount(regions, runs.lengths) >= self.min_pixels
        return runs.paint(runs.codes * is_large[regions])[tile.within(box)].copy()
