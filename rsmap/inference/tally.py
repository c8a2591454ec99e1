"""Several dates to one class for each pixel: the mean of their probabilities, and their seasons.

Sums are of whole numbers, and a tie goes to the lowest code, so the dates' order cannot matter.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from rsmap.core.choices import NO_PROBABILITY
from rsmap.core.class_groups import Grouping
from rsmap.core.legend import legend_of, name_key
from rsmap.inference.label import Labels
from rsmap.inference.observation import RANK_BITS, REASONS, SOIL, WHITE
from rsmap.labels import reclass

NOT_TILLED = "permanent_crop", "sand", "rock"
SWING = 8
"""Times the covariance of bare and green, it is the share of both that goes to crops: all if one
date in seven is surely bare and the rest surely green, and half if one in fifteen is."""
PRODUCT_STEP = 11
"""The product of two shares in per cent fits a byte in these steps. It is rounded up."""


class Tally(NamedTuple):
    """Sums of planes of bytes, over each pixel's dates of the best rank so far."""

    ranks: np.ndarray
    dates: np.ndarray
    sums: np.ndarray

    @classmethod
    def empty(cls, planes: int, shape: tuple[int, ...], dates: int) -> Self:
        sums = np.zeros((planes, *shape), np.min_scalar_type(255 * max(2, dates)))
        return cls(np.zeros(shape, np.uint8), np.zeros(shape, np.uint16), sums)

    def add(self, at: tuple[slice, slice], ranks: np.ndarray, planes: Sequence[np.ndarray]) -> None:
        stays, counts = ranks <= self.ranks[at], ranks >= self.ranks[at]
        totals = self.dates[at], *self.sums[:, *at]
        for total, plane in zip(totals, (counts, *planes), strict=True):
            total *= stays
            total += plane * counts
        np.maximum(self.ranks[at], ranks, out=self.ranks[at])


class Combined(NamedTuple):
    labels: Labels
    dates: np.ndarray
    """Of the dates that gave the pixel its class."""


class Compositor:
    """`names` are the classes of an observation's planes. They choose the rules for seasons."""

    def __init__(self, names: Sequence[str], grouping: Grouping) -> None:
        def places(usual: str) -> list[int]:
            keys = {name_key(name) for name in usual.split() if name not in NOT_TILLED}
            return [place for place, name in enumerate(names) if name_key(name) in keys]

        self.classes, self.grouping = len(names), grouping
        self.snow, self.bare = places(reclass.SNOW_ICE), places(reclass.BARE)
        self.grass = places(f"{reclass.GRASS} grassland")
        self.crops = places(f"{reclass.CROPS} cropland")
        self.finds_crops = bool(self.crops and (self.bare or self.grass))

    def empty(self, shape: tuple[int, int], dates: int) -> Tally:
        return Tally.empty(self.classes + 3 * self.finds_crops, shape, dates)

    def add(self, tally: Tally, at: tuple[slice, slice], observation: np.ndarray) -> np.ndarray:
        """Returns the ranks that it gave."""
        planes, ranks = list(observation[:-1]), observation[-1] & RANK_BITS

        def share(places: list[int]) -> np.ndarray:
            return sum((planes[place] for place in places), np.zeros(ranks.shape, np.uint8))

        if self.snow:
            ranks[(share(self.snow) > 50) & (ranks > WHITE)] = WHITE
        if self.finds_crops:  # a field that is bare is often called a crop already
            crops = share(self.crops)
            tilled = crops * (observation[-1] & SOIL > 0)
            bare, green = share(self.bare) + tilled, share(self.grass) + crops - tilled
            both = np.multiply(bare, green, dtype=np.uint16) + (PRODUCT_STEP - 1)
            planes += [bare, green, (both // PRODUCT_STEP).astype(np.uint8)]
        tally.add(at, ranks, planes)
        return ranks

    def combined(self, tally: Tally) -> Combined:
        best, most = np.zeros_like(tally.ranks), np.zeros_like(tally.sums[0])
        for code, plane in zip(legend_of(self.grouping.classes), self._sums(tally), strict=True):
            np.copyto(best, code, where=(plane > most) | (best == 0))
            np.maximum(most, plane, out=most)
        is_seen = tally.ranks >= WHITE
        codes = np.where(is_seen, best, REASONS.take(tally.ranks, mode="clip"))
        confidence = _mean(most, tally).clip(1) * is_seen
        return Combined(Labels(codes, confidence), tally.dates * is_seen)

    def probabilities(self, tally: Tally) -> np.ndarray:
        per_cent = np.stack([_mean(plane, tally) for plane in self._sums(tally)])
        np.copyto(per_cent, NO_PROBABILITY, where=tally.ranks < WHITE)
        return per_cent

    def _sums(self, tally: Tally) -> list[np.ndarray]:
        """Of the map's classes. Ground that is bare on some dates and green on others is a crop;
        ground that is half of each on every date is not."""
        sums = list(tally.sums[: self.classes])
        if self.finds_crops and tally.dates.max() > 1:
            bare, green, both = tally.sums[-3:] / np.maximum(tally.dates, 1).astype(np.float32)
            share = ((bare * green - PRODUCT_STEP * both) * (SWING / 100**2)).clip(0, 1)
            for place in (*self.bare, *self.grass):
                moved = (sums[place] * share).astype(tally.sums.dtype)
                sums[place], sums[self.crops[0]] = sums[place] - moved, sums[self.crops[0]] + moved
        return list(self.grouping.summed(sums))


def _mean(total: np.ndarray, tally: Tally) -> np.ndarray:
    mean = total / np.maximum(tally.dates, 1).astype(np.float32)
    return np.rint(mean).clip(0, 100).astype(np.uint8)
