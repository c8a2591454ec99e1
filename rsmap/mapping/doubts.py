"""What a finished map's user should be told before they trust it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rsmap.job import Job
from rsmap.weights.familiar import is_familiar, plot_means

MOST_UNFAMILIAR = 0.25
MOST_CLOUD = 0.5


class Plots(NamedTuple):
    """Counts of the squares of ground that the network saw."""

    familiar: int = 0
    unfamiliar: int = 0
    cloud: int = 0

    @property
    def unfamiliar_share(self) -> float:
        return self.unfamiliar / max(1, self.familiar + self.unfamiliar)

    def doubts(self) -> list[str]:
        doubts = []
        if self.unfamiliar_share > MOST_UNFAMILIAR:
            doubts.append(
                f"{self.unfamiliar_share:.0%} of the mapped ground is unlike anything that the "
                "weights know, as desert, snow, thin cloud and false colour are. Do not trust its "
                "classes or their confidence. Check --bands and --scale, or teach your own classes "
                "with `rsmap train --labels`."
            )
        if self.cloud > MOST_CLOUD * sum(self):
            doubts.append(
                f"{self.cloud / sum(self):.0%} of the scene looks like cloud, and is left "
                "unlabelled. Snow, salt flats and too large a --scale look the same."
            )
        return doubts


def count_plots(
    job: Job, chips: Sequence[np.ndarray], real: Sequence[np.ndarray], scores: np.ndarray
) -> Plots:
    if (table := job.network.weights.familiar_colours) is None:
        return Plots()
    kinds = []
    for chip, ground, cells in zip(chips, real, scores, strict=True):
        kind = (~is_familiar(chip, table)).astype(int)
        if job.finds_cloud:
            kind[plot_means(cells[-1:])[0] > 0.5] = 2
        kinds.append(kind[plot_means([ground * np.uint8(255)])[0] > 127])
    return Plots(*np.bincount(np.concatenate(kinds), minlength=3).tolist())
