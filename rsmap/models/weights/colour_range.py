"""The out-of-distribution check: the values that a network was trained on, and those beyond."""

from collections.abc import Iterable

import cv2
import numpy as np

from rsmap.core.choices import CELL, CHIP

WINDOW = 32
"""Pixels along the side of the squares whose mean colours are compared."""
BIN = 8
"""Grey levels in a bin of the table."""
BLUR = 0.7
KEPT = 0.99
"""The share of training windows that count as in distribution."""
KEPT_BRIGHT = 0.98
"""White roofs and glare pile up in a few bins, which are those of snow and sand too."""
TAIL = 0.25
"""Per cent of training cells that an envelope leaves out at each end of each axis."""
MARGIN, MARGIN_LEVELS = 0.1, 6
"""Room for other dates: a share of an axis's range, and some grey levels more."""


def window_means(planes: Iterable[np.ndarray]) -> np.ndarray:
    """(planes, 7, 7) means of a chip's planes, or of its cells'."""
    size = CHIP // WINDOW, CHIP // WINDOW
    return np.stack([cv2.resize(plane, size, interpolation=cv2.INTER_AREA) for plane in planes])


def colour_table(chips: Iterable[np.ndarray]) -> np.ndarray:
    """Which (red, green, blue) bins are in distribution from these chips."""
    from scipy import ndimage  # slow to import, and mapping needs none of it

    counts = np.zeros((256 // BIN,) * 3)
    for chip in chips:
        np.add.at(counts, tuple(window_means(chip) // BIN), 1)
    density = ndimage.gaussian_filter(counts, BLUR)
    brightness = np.indices(counts.shape).sum(0)
    rarest = np.quantile(density, 1 - KEPT, weights=density, method="inverted_cdf")
    brightest = np.quantile(brightness, KEPT_BRIGHT, weights=density, method="inverted_cdf")
    return (density >= rarest) & (brightness <= brightest)


def envelope_of(chips: Iterable[np.ndarray]) -> np.ndarray:
    """The range of these chips along each band and each principal component, for any bands.

    Each row is an axis, then its lowest and highest value. The shape is convex, so it holds any
    mixture of the training classes too.
    """
    size = CHIP // CELL, CHIP // CELL
    cells = np.hstack(
        [
            [cv2.resize(plane, size, interpolation=cv2.INTER_AREA).ravel() for plane in chip]
            for chip in chips
        ]
    ).astype(np.float32)
    bands = len(cells)
    axes = np.vstack([np.eye(bands), np.linalg.eigh(np.atleast_2d(np.cov(cells)))[1].T])
    low, high = np.percentile(axes @ cells, (TAIL, 100 - TAIL), axis=1)
    margin = MARGIN * (high - low) + MARGIN_LEVELS
    lowest, highest = low - margin, high + margin
    # Levels 0 and 255 stand for all values beyond them, so no margin reaches those.
    lowest[:bands] = np.where(low[:bands] < 1, lowest[:bands], lowest[:bands].clip(min=1))
    highest[:bands] = np.where(high[:bands] > 254, highest[:bands], highest[:bands].clip(max=254))
    return np.column_stack([axes, lowest, highest]).astype(np.float32)


def unclipped(bands: int, is_fitted: bool) -> np.ndarray:
    """The envelope of weights that record none. Only a range fitted to their data says anything."""
    return np.column_stack(
        [np.eye(bands), np.tile((1, 254) if is_fitted else (0, 255), (bands, 1))]
    )


def distance_outside(levels: np.ndarray, envelope: np.ndarray) -> np.ndarray:
    """In grey levels, for each of (bands, pixels)."""
    along = envelope[:, :-2] @ levels
    return np.maximum(envelope[:, -2:-1] - along, along - envelope[:, -1:]).max(0).clip(0)


def in_distribution(
    means: np.ndarray, table: np.ndarray | None, envelope: np.ndarray
) -> np.ndarray:
    """For each of (bands, 7, 7) window means. The table is the finer test, where there is one."""
    if table is not None:
        return table[tuple(means // BIN)]
    return distance_outside(means.reshape(len(means), -1), envelope).reshape(means.shape[1:]) == 0
