"""The papers' random changes to a whole image of (bands, 224, 224) grey levels.

torchvision's transforms are slower, fill corners with a constant, and some take only 1 or 3 bands.
"""

import math
from collections.abc import Callable, Sequence

import cv2
import numpy as np
from numpy.random import Generator

from rsmap.core.choices import CHIP
from rsmap.training.recipe import Augment

MIDDLE = (CHIP - 1) / 2
# LACE-Net's limits, and those of Zhong and others (2020) for erasing.
MAX_ANGLE, MAX_SHEAR = 30, 0.3
ERASED_SHARE, ERASED_ASPECT = (0.02, 1 / 3), 3.3


def augmented(
    rng: Generator, image: np.ndarray, augment: Augment, usual: Sequence[float]
) -> np.ndarray:
    """`usual` is each band's mean, which fills what is erased."""
    for axis in {"none": (), "horizontal": (2,), "both": (1, 2)}[augment.flip]:
        if rng.random() < 0.5:
            image = np.flip(image, axis)
    if augment.quarter_turns:
        image = np.rot90(image, int(rng.integers(4)), (1, 2))
    image = image.copy()
    if augment.rotate:
        image = _rotate(rng, image, augment.rotate)
    for choice in rng.choice(len(OPERATIONS), augment.random_operations, replace=False):
        image = OPERATIONS[choice](rng, image)
    if rng.random() < augment.erase:
        side, aspect = CHIP * rng.uniform(*ERASED_SHARE) ** 0.5, ERASED_ASPECT ** rng.uniform(-1, 1)
        height, width = (min(CHIP, round(side * math.sqrt(aspect) ** power)) for power in (1, -1))
        top, left = rng.integers(CHIP - height + 1), rng.integers(CHIP - width + 1)
        image[:, top : top + height, left : left + width] = np.round(usual)[:, None, None]
    return image


def _warp(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    edge = cv2.BORDER_REFLECT
    return np.stack([cv2.warpAffine(band, matrix, (CHIP, CHIP), borderMode=edge) for band in image])


def _rotate(rng: Generator, image: np.ndarray, most: float = MAX_ANGLE) -> np.ndarray:
    return _warp(image, cv2.getRotationMatrix2D((MIDDLE, MIDDLE), rng.uniform(-most, most), 1))


def _shear(rng: Generator, image: np.ndarray) -> np.ndarray:
    matrix, row = np.eye(2, 3), rng.integers(2)
    amount = rng.uniform(-MAX_SHEAR, MAX_SHEAR)
    matrix[row, 1 - row], matrix[row, 2] = amount, -amount * MIDDLE
    return _warp(image, matrix)


def _autocontrast(_rng: Generator, image: np.ndarray) -> np.ndarray:
    return np.stack([cv2.normalize(band, band.copy(), 0, 255, cv2.NORM_MINMAX) for band in image])


def _equalise(_rng: Generator, image: np.ndarray) -> np.ndarray:
    return np.stack([cv2.equalizeHist(band) for band in image])


OPERATIONS: tuple[Callable[[Generator, np.ndarray], np.ndarray], ...] = (
    _autocontrast,
    _equalise,
    _rotate,
    _shear,
)
