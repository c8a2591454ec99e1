"""The colours of ground that a network was trained on, to tell when a scene is unlike them all."""

from collections.abc import Iterable

import cv2
import numpy as np

from rsmap.core.choices import CHIP

PLOT = 32
"""Pixels along the side of the squares whose mean colours are compared."""
BIN = 8
"""Grey levels in a bin of the table."""
BLUR = 0.7
KEPT = 0.99
"""The share of training plots that count as familiar."""
KEPT_BRIGHT = 0.98
"""White roofs and glare pile up in a few bins, which are those of snow and sand too."""


def plot_means(planes: Iterable[np.ndarray]) -> np.ndarray:
    """(planes, 7, 7) means of a chip's planes, or of its cells'."""
    size = CHIP // PLOT, CHIP // PLOT
    return np.stack([cv2.resize(plane, size, interpolation=cv2.INTER_AREA) for plane in planes])


def colour_table(chips: Iterable[np.ndarray]) -> np.ndarray:
    """Which (red, green, blue) bins are familiar from these chips."""
    from scipy import ndimage  # slow to import, and mapping needs none of it

    counts = np.zeros((256 // BIN,) * 3)
    for chip in chips:
        np.add.at(counts, tuple(plot_means(chip) // BIN), 1)
    density = ndimage.gaussian_filter(counts, BLUR)
    brightness = np.indices(counts.shape).sum(0)
    rarest = np.quantile(density, 1 - KEPT, weights=density, method="inverted_cdf")
    brightest = np.quantile(brightness, KEPT_BRIGHT, weights=density, method="inverted_cdf")
    return (density >= rarest) & (brightness <= brightest)


def is_familiar(chip: np.ndarray, table: np.ndarray) -> np.ndarray:
    return table[tuple(plot_means(chip) // BIN)]
