"""What a finished map's user should be told before they trust it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rsmap.core.chips import Index
from rsmap.core.choices import CHIP
from rsmap.inference.job import Job
from rsmap.models.weights.colour_range import PLOT, is_familiar, plot_means

MOST_UNFAMILIAR = 0.15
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
    job: Job,
    places: Sequence[Index],
    chips: Sequence[np.ndarray],
    real: Sequence[np.ndarray],
    scores: np.ndarray,
) -> Plots:
    if (table := job.network.weights.familiar_colours) is None:
        return Plots()
    kinds = []
    for place, chip, ground, cells in zip(places, chips, real, scores, strict=True):
        kind = (~is_familiar(chip, table)).astype(int)
        if job.finds_cloud:
            kind[plot_means(cells[-1:])[0] > 0.5] = 2
        kinds.append(kind[(plot_means([ground * np.uint8(255)])[0] > 127) & _wanted(job, place)])
    return Plots(*np.bincount(np.concatenate(kinds), minlength=3).tolist())


def _wanted(job: Job, chip: Index) -> np.ndarray | bool:
    """Which of a chip's plots meet the area of interest."""
    if job.aoi is None:
        return True
    strides, scales = zip(
        *((axis.stride, axis.scale) for axis in (job.plan.rows, job.plan.columns)), strict=True
    )
    corners = np.mgrid[:CHIP:PLOT, :CHIP:PLOT].transpose(1, 2, 0) + np.multiply(chip, strides)
    boxes = np.concatenate([(corners + 0.5) * scales, (corners + PLOT - 0.5) * scales], axis=2)
    return job.aoi.touch(boxes.reshape(-1, 4)).reshape(corners.shape[:2])
