"""From a band's values to the grey levels that a network takes, in training and mapping alike."""

from collections.abc import Iterable

import cv2
import numpy as np

from rsmap.weights.info import Scaling, Units

MARGIN = 0.1
"""Room beyond a sample's range, as a share of it, for brighter and darker scenes."""


def grey_levels(planes: Iterable[np.ndarray], scaling: Scaling) -> np.ndarray:
    """Float planes, one for each band of the weights, to (bands, rows, columns) bytes."""
    levels = []
    for band, plane in enumerate(planes):
        low, high = scaling.span(band)
        gain = 255 / (high - low)
        levels.append(cv2.convertScaleAbs(np.fmax(plane, low), alpha=gain, beta=-low * gain))
    return np.stack(levels)


def fitted_scaling(pixels: np.ndarray, units: Units) -> Scaling:
    """The scaling that spreads a sample of (bands, pixels) values over the grey levels."""
    low, high = np.percentile(pixels.astype(np.float64), (0.1, 99.9), axis=1)
    margin = np.where(high > low, (high - low) * MARGIN, 1)
    ranges = () if units == "picture" else np.column_stack([low - margin, high + margin]).tolist()
    plain = Scaling(mean=(), std=(), ranges=tuple(map(tuple, ranges)), raw=units == "numbers")
    levels = grey_levels(pixels[:, None].astype(np.float32), plain)[:, 0]
    mean, std = levels.mean(1).round(2).tolist(), levels.std(1).clip(1).round(2).tolist()
    return plain.model_copy(update={"mean": tuple(mean), "std": tuple(std)})
