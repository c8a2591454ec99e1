"""What a finished map's user should be told before they trust it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rsmap.core.chips import Index
from rsmap.core.choices import CHIP, RGB
from rsmap.core.scaling import from_16_bit, grey_levels
from rsmap.inference.job import Job
from rsmap.models.weights.colour_range import PLOT, is_familiar, plot_means
from rsmap.models.weights.integrity import check_scores

MOST_UNFAMILIAR = 0.15
MOST_CLOUD = 0.5
MOST_UNMASKED_CLOUD = 0.03
CLOUD_LEVEL = 235
"""Thick cloud is at the top of any weights' range."""
FAMILIAR, UNFAMILIAR, CLOUD, UNMASKED_CLOUD = range(4)


class Plots(NamedTuple):
    """Counts of the squares of ground that the network saw."""

    familiar: int = 0
    unfamiliar: int = 0
    cloud: int = 0
    unmasked_cloud: int = 0
    """Unfamiliar, and as bright as cloud, for weights that cannot find it."""

    @property
    def unfamiliar_share(self) -> float:
        return (self.unfamiliar + self.unmasked_cloud) / max(1, sum(self) - self.cloud)

    def doubts(self) -> list[str]:
        doubts = []
        if self.unfamiliar_share > MOST_UNFAMILIAR:
            doubts.append(
                f"{self.unfamiliar_share:.0%} of the mapped ground is unlike anything that the "
                "weights know, as desert, snow, thin cloud and false colour are. Do not trust its "
                "classes or their confidence. Check --bands, --scale and --offset, or train your "
                "own classes with `rsmap train --labels`."
            )
        if self.cloud > MOST_CLOUD * sum(self):
            doubts.append(
                f"{self.cloud / sum(self):.0%} of the scene looks like cloud, and is left "
                "unlabelled. Snow, salt flats and too large a --scale look the same."
            )
        if self.unmasked_cloud > MOST_UNMASKED_CLOUD * sum(self):
            doubts.append(
                f"{self.unmasked_cloud / sum(self):.0%} of the scene is as bright as cloud or "
                "snow. These weights cannot mask cloud, so it has been given a class. Leave it out "
                "with --mask, or use a scene that has a cloud mask of its own."
            )
        return doubts


def count_plots(
    job: Job,
    places: Sequence[Index],
    chips: Sequence[np.ndarray],
    real: Sequence[np.ndarray],
    scores: np.ndarray,
) -> Plots:
    weights = job.network.weights
    check_scores(weights.path, scores)
    kinds = []
    for place, chip, ground, cells in zip(places, chips, real, scores, strict=True):
        means = plot_means(chip[: len(job.info.bands)])
        if job.info.scaling.bits == 16:
            means = grey_levels(from_16_bit(means), job.info.scaling)
        known = is_familiar(means, weights.familiar_colours, weights.envelope)
        kind = np.where(known, FAMILIAR, UNFAMILIAR)
        if job.finds_cloud:
            kind[plot_means(cells[-1:])[0] > 0.5] = CLOUD
        elif job.options.clouds == "auto":
            kind[~known & _is_bright(means, job.info.bands)] = UNMASKED_CLOUD
        kinds.append(kind[(plot_means([ground * np.uint8(255)])[0] > 127) & _wanted(job, place)])
    return Plots(*np.bincount(np.concatenate(kinds), minlength=len(Plots._fields)).tolist())


def _is_bright(means: np.ndarray, bands: Sequence[str]) -> np.ndarray:
    """White where the colours are known, and else bright in most bands."""
    if set(RGB) <= set(bands):
        return means[[bands.index(colour) for colour in RGB]].min(0) >= CLOUD_LEVEL
    return np.median(means, axis=0) >= CLOUD_LEVEL


def _wanted(job: Job, chip: Index) -> np.ndarray | bool:
    """Which of a chip's plots meet the area of interest."""
    if job.aoi is None:
        return True
    strides, scales = zip(
        *((axis.stride, axis.scale) for axis in (job.plan.rows, job.plan.columns)), strict=True
    )
    side, plot = job.info.chip, PLOT * job.info.chip // CHIP
    corners = np.mgrid[:side:plot, :side:plot].transpose(1, 2, 0) + np.multiply(chip, strides)
    boxes = np.concatenate([(corners + 0.5) * scales, (corners + plot - 0.5) * scales], axis=2)
    return job.aoi.touch(boxes.reshape(-1, 4)).reshape(corners.shape[:2])
