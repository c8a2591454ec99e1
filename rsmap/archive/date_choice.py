"""The fewest dates that cover an area well, spread over the time that was searched."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from rsmap.archive.views import View

MOST_UNSEEN, MOST_SHORT = 0.001, 0.05
"""Of the area: with no clear date, and with fewer than were asked for."""
FIRST_VIEW = 100
"""What a point's first clear date is worth, where a further one is worth 1."""
LEAST_GAIN = 0.05
NEARLY_AS_GOOD = 0.98


@dataclass(frozen=True)
class Goal:
    clear_dates: int
    first: date
    last: date

    def choose(self, views: Sequence[View]) -> list[View]:
        """Greedily. Of dates that are all but equal, each turn takes one from another period."""
        chosen: list[View] = []
        left = list(views)
        while left and (gains := self._gains(left, chosen)).max() >= LEAST_GAIN:
            good = np.flatnonzero(gains >= NEARLY_AS_GOOD * gains.max()).tolist()
            best = min(good, key=lambda at: (self._away(left[at], len(chosen)), -gains[at]))
            chosen.append(left.pop(best))
        for view in sorted(chosen, key=lambda view: view.clear.mean()):
            others = [other for other in chosen if other is not view]
            if self.is_met(others):
                chosen = others
        return sorted(chosen, key=lambda view: view.day)

    def promising(self, views: Sequence[View], chosen: Sequence[View], count: int) -> list[View]:
        """Those that may add most to `chosen`, from each period in turn."""
        gains, turns = self._gains(views, chosen), range(self.clear_dates)
        ranked, taken = [], [0] * self.clear_dates
        for at in np.argsort(-gains, kind="stable")[: np.count_nonzero(gains)].tolist():
            period = min(turns, key=lambda turn: self._away(views[at], turn))
            ranked.append((taken[period], -gains[at], at))
            taken[period] += 1
        return [views[at] for *_, at in sorted(ranked)[:count]]

    def is_met(self, chosen: Sequence[View]) -> bool:
        return bool(chosen) and not self._needs(chosen).any()

    def covered(self, chosen: Sequence[View], times: int = 1) -> float:
        """The share of the area that is clear on so many of them."""
        return float(np.mean(sum(view.clear for view in chosen) >= times - 0.5))

    def _needs(self, chosen: Sequence[View]) -> np.ndarray:
        seen = np.asarray(sum(view.clear for view in chosen))
        unseen, short = seen < 0.5, seen < self.clear_dates - 0.5
        first = FIRST_VIEW * unseen * (unseen.mean() > MOST_UNSEEN)
        return first + short * (short.mean() > MOST_SHORT)

    def _gains(self, views: Sequence[View], chosen: Sequence[View]) -> np.ndarray:
        needs = self._needs(chosen)
        return np.array([np.mean(view.clear * needs) for view in views])

    def _away(self, view: View, turn: int) -> float:
        """From the middle of this turn's period, as a share of the whole time."""
        middles = (np.arange(self.clear_dates) + 0.5) / self.clear_dates
        middle = sorted(middles, key=lambda share: abs(share - 0.5))[turn % self.clear_dates]
        return abs((view.day - self.first).days / max((self.last - self.first).days, 1) - middle)
