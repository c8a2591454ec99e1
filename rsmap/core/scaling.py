"""From a band's values to the grey levels that a network takes, in training and mapping alike."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from pydantic import PositiveFloat

from rsmap.core.strict import Strict

Units = Literal["8-bit", "reflectance", "numbers"]

STEPS_16_BIT, ZERO_16_BIT = 10_000, 1000
"""A 16-bit level is reflectance x 10000 + 1000, and 0 where the band is missing."""
MARGIN = 0.1
"""Room beyond a sample's range, as a share of it, for brighter and darker scenes."""
RGB_IMAGE_WHITE, RGB_IMAGE_GAMMA = 0.4, 1.7
MAX_RATIO = 5
"""No two scenes in the same units differ by this much in every band."""


class Scaling(Strict):
    """How a scene's values become whole levels, and those the network's input."""

    bits: Literal[8, 16] = 8
    """With `white`, 16-bit levels hold any reflectance, and the rest of these fields serve only
    the checks on a scene. Without it they divide the span of the 8-bit ones more finely."""

    white: PositiveFloat | None = None
    """The reflectance of grey level 255; none for weights that take 8-bit RGB as it is."""
    mean: tuple[float, ...]
    std: tuple[PositiveFloat, ...]
    smooth_chroma: bool = False
    any_stretch: bool = False
    """Trained to take both 8-bit RGB images and reflectance, whichever the images were."""
    ranges: tuple[tuple[float, float], ...] = ()
    """In place of `white`: the values of grey levels 0 and 255 in each band."""
    raw: bool = False
    """The ranges are of the numbers as a file stores them, whose meaning is not known."""

    @property
    def units(self) -> Units:
        if self.raw:
            return "numbers"
        return "reflectance" if self.white or self.ranges else "8-bit"

    def span(self, band: int) -> tuple[float, float]:
        """The values of grey levels 0 and 255. An 8-bit RGB image's run from 0 to 1."""
        return self.ranges[band] if self.ranges else (0.0, self.white or 1.0)


def grey_levels(planes: Iterable[np.ndarray], scaling: Scaling) -> np.ndarray:
    """Float planes, one for each band of the weights, to (bands, rows, columns) bytes."""
    import cv2  # slow to import, and `inspect` needs only the checks below

    levels = []
    for band, plane in enumerate(planes):
        low, high = scaling.span(band)
        gain = 255 / (high - low)
        levels.append(cv2.convertScaleAbs(np.fmax(plane, low), alpha=gain, beta=-low * gain))
    return np.stack(levels)


def levels_16_bit(plane: np.ndarray) -> np.ndarray:
    """Of reflectance. NaN, which marks a missing band, becomes 0."""
    import cv2

    plane = np.fmax(plane, np.float32(-ZERO_16_BIT / STEPS_16_BIT))
    return cv2.addWeighted(plane, STEPS_16_BIT, plane, 0, ZERO_16_BIT, dtype=cv2.CV_16S)


def from_16_bit(levels: np.ndarray) -> np.ndarray:
    return (levels - np.float32(ZERO_16_BIT)) / STEPS_16_BIT


def fine_levels(plane: np.ndarray, band: int, scaling: Scaling) -> np.ndarray:
    """The 16-bit levels that some weights take for one band."""
    if scaling.white or not scaling.ranges:
        return levels_16_bit(plane)
    low, high = scaling.span(band)
    return levels_16_bit((plane - low) / (high - low))


def grey_from_fine(levels: np.ndarray, scaling: Scaling) -> np.ndarray:
    """(bands, ...) 16-bit levels as 8-bit ones."""
    spans = scaling if scaling.white else scaling.model_copy(update={"ranges": ()})
    return grey_levels(from_16_bit(levels), spans)


def widened(scaling: Scaling, bands: int) -> Scaling:
    """For more bands, which get the mean and spread of the others."""
    more, changes = bands - len(scaling.mean), {"mean": scaling.mean, "std": scaling.std}
    return scaling.model_copy(
        update={key: (*own, *[float(np.mean(own))] * more) for key, own in changes.items()}
    )


def in_units_of(values: np.ndarray, units: Units, scaling: Scaling) -> np.ndarray:
    """8-bit RGB as reflectance or the reverse, by fixed curves: a crop stays like its scene."""
    if units == scaling.units or not scaling.any_stretch:
        return values
    return values * scaling.white if scaling.white else as_rgb_image(values)


def as_rgb_image(reflectance: np.ndarray) -> np.ndarray:
    return (np.fmax(reflectance, 0) / RGB_IMAGE_WHITE) ** (1 / RGB_IMAGE_GAMMA)


def fitted_scaling(pixels: np.ndarray, units: Units, white: float | None = None) -> Scaling:
    """The scaling that spreads a sample of (bands, pixels) values over the grey levels.

    With `white`, the first three bands span at least 0 to that.
    """
    low, high = np.percentile(pixels.astype(np.float64), (0.1, 99.9), axis=1)
    margin = np.where(high > low, (high - low) * MARGIN, 1)
    low, high = low - margin, high + margin
    if white:
        low[:3], high[:3] = np.minimum(low[:3], 0), np.maximum(high[:3], white)
    ranges = () if units == "8-bit" else np.column_stack([low, high]).tolist()
    plain = Scaling(mean=(), std=(), ranges=tuple(map(tuple, ranges)), raw=units == "numbers")
    levels = grey_levels(pixels[:, None].astype(np.float32), plain)[:, 0]
    mean, std = levels.mean(1).round(2).tolist(), levels.std(1).clip(1).round(2).tolist()
    return plain.model_copy(update={"mean": tuple(mean), "std": tuple(std)})


def usual_values(scaling: Scaling) -> tuple[np.ndarray, np.ndarray]:
    """Each band's mean and standard deviation in the training data, in its own units."""
    low, high = np.array([scaling.span(band) for band in range(len(scaling.mean))]).T
    step = (high - low) / 255
    return low + step * scaling.mean, step * scaling.std


def holds_zero(scaling: Scaling) -> bool:
    """Whether 0 was a real value in every band of the training data, and so is no gap."""
    low, high = np.array(scaling.ranges).T
    return bool((low + (high - low) * (MARGIN + 0.001) / (1 + 2 * MARGIN) <= 0.002 * high).all())


def misfit(pixels: np.ndarray, bands: Sequence[str], scaling: Scaling, strict: bool) -> str | None:
    """How a sample of (bands, pixels) values is unlike the training data, if it is.

    With `strict`, values are also doubted that ground of a single kind could have.
    """
    if not (scaling.ranges and pixels.size):
        return None
    mean, std = usual_values(scaling)
    ratios = np.hypot(pixels.mean(1), pixels.std(1)) / np.hypot(mean, std)
    darkest, brightest = np.percentile(pixels, (1, 99), axis=1)
    one_sided = max(np.mean(darkest > mean), np.mean(brightest < mean)) > 0.5
    if ratios.max() < 1 / MAX_RATIO or ratios.min() > MAX_RATIO or (strict and one_sided):
        band = int(np.abs(np.log(ratios.clip(1e-30))).argmax())
        return (
            f"has values of {darkest[band]:.4g} to {brightest[band]:.4g} in band {bands[band]}, "
            f"and the weights learned from values of about {mean[band]:.4g}"
        )
    return None
