"""Areas and accuracies from a stratified random sample, with their 95% intervals.

These are the estimators of Olofsson and others (2014), in the form of Stehman (2014), which also
holds where the strata are not the map's classes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Z_95 = 1.96


class Estimate(NamedTuple):
    value: float
    margin: float
    """Half the width of the 95% interval."""


@dataclass(frozen=True)
class Sample:
    strata: np.ndarray
    """Each point's stratum, from 0. Every stratum has a point."""
    hectares: np.ndarray
    """Of each stratum."""

    def total(self, holds: np.ndarray) -> Estimate:
        """Hectares on which something holds, from whether it does at each point."""
        return Estimate(self._total(holds), self._margin(holds, np.ones_like(holds)))

    def ratio(self, holds: np.ndarray, within: np.ndarray) -> Estimate:
        """The share of the ground `within` on which something holds."""
        if not (whole := self._total(within)):
            return Estimate(np.nan, np.nan)
        share = self._total(holds & within) / whole
        return Estimate(share, self._margin(holds - share, within) / whole)

    def _total(self, holds: np.ndarray) -> float:
        return float(self.hectares @ self._means(holds))

    def _means(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.strata, values) / np.bincount(self.strata)

    def _margin(self, values: np.ndarray, within: np.ndarray) -> float:
        """One point shows nothing of its stratum's variance, so that is taken at its largest."""
        counts, values = np.bincount(self.strata), values * within.astype(float)
        squares = self._means((values - self._means(values)[self.strata]) ** 2)
        variances = np.where(
            counts > 1, squares / np.maximum(counts - 1, 1), self._means(within) / 4
        )
        return Z_95 * float(self.hectares**2 @ variances) ** 0.5
