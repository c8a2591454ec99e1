"""What a finished map's user should be told before they trust it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rsmap.core.chips import Index
from rsmap.core.choices import CHIP, RGB
from rsmap.core.scaling import grey_from_fine
from rsmap.inference.job import Job
from rsmap.models.weights.colour_range import WINDOW, in_distribution, window_means
from rsmap.models.weights.integrity import check_scores

MOST_OUTLIERS = 0.15
MOST_CLOUD = 0.5
MOST_UNMASKED_CLOUD = 0.03
CLOUD_LEVEL = 235
"""Thick cloud is at the top of any weights' range."""
INLIER, OUTLIER, CLOUD, UNMASKED_CLOUD = range(4)


class SceneCheck(NamedTuple):
    """Counts of the squares of ground that the network saw."""

    inliers: int = 0
    outliers: int = 0
    cloud: int = 0
    unmasked_cloud: int = 0
    """Out of distribution, and as bright as cloud, for weights that cannot find it."""

    @property
    def outlier_share(self) -> float:
        return (self.outliers + self.unmasked_cloud) / max(1, sum(self) - self.cloud)

    def warnings(self) -> list[str]:
        warnings = []
        if self.outlier_share > MOST_OUTLIERS:
            warnings.append(
                f"{self.outlier_share:.0%} of the mapped ground is unlike anything that the "
                "weights know. Do not trust its classes or their confidence. Check --bands, "
                "--scale and --offset, or train your own classes with `rsmap train --labels`."
            )
        if self.cloud > MOST_CLOUD * sum(self):
            warnings.append(
                f"{self.cloud / sum(self):.0%} of the scene looks like cloud, and is left "
                "unlabelled. Too large a --scale looks the same, and so can snow and salt flats."
            )
        if self.unmasked_cloud > MOST_UNMASKED_CLOUD * sum(self):
            warnings.append(
                f"{self.unmasked_cloud / sum(self):.0%} of the scene is as bright as cloud or "
                "snow. These weights cannot mask cloud, so it has been given a class. Leave it out "
                "with --mask, or use a scene that has a cloud mask of its own."
            )
        return warnings


def check_chips(
    job: Job,
    places: Sequence[Index],
    chips: Sequence[np.ndarray],
    real: Sequence[np.ndarray],
    scores: np.ndarray,
) -> SceneCheck:
    weights = job.network.weights
    check_scores(weights.path, scores)
    kinds = []
    for place, chip, ground, cells in zip(places, chips, real, scores, strict=True):
        means = window_means(chip[: len(job.info.bands)])
        if job.info.scaling.bits == 16:
            means = grey_from_fine(means, job.info.scaling)
        known = in_distribution(means, weights.colour_table, weights.envelope)
        kind = np.where(known, INLIER, OUTLIER)
        if job.finds_cloud:
            kind[window_means(cells[-1:])[0] > 0.5] = CLOUD
        elif job.options.clouds == "auto":
            kind[~known & _is_bright(means, job.info.bands)] = UNMASKED_CLOUD
        kinds.append(kind[(window_means([ground * np.uint8(255)])[0] > 127) & _wanted(job, place)])
    return SceneCheck(
        *np.bincount(np.concatenate(kinds), minlength=len(SceneCheck._fields)).tolist()
    )


def _is_bright(means: np.ndarray, bands: Sequence[str]) -> np.ndarray:
    """White where the colours are known, and else bright in most bands."""
    if set(RGB) <= set(bands):
        return means[[bands.index(colour) for colour in RGB]].min(0) >= CLOUD_LEVEL
    return np.median(means, axis=0) >= CLOUD_LEVEL


def _wanted(job: Job, chip: Index) -> np.ndarray | bool:
    """Which of a chip's windows meet the area of interest."""
    if job.aoi is None:
        return True
    strides, scales = zip(
        *((axis.stride, axis.scale) for axis in (job.plan.rows, job.plan.columns)), strict=True
    )
    side, window = job.info.chip, WINDOW * job.info.chip // CHIP
    corners = np.mgrid[:side:window, :side:window].transpose(1, 2, 0) + np.multiply(chip, strides)
    boxes = np.concatenate([(corners + 0.5) * scales, (corners + window - 0.5) * scales], axis=2)
    return job.aoi.touch(boxes.reshape(-1, 4)).reshape(corners.shape[:2])
