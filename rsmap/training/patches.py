"""The labelled images that cut-and-paste chips are cut from."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

UNLABELLED = -1
MARGIN = 1 / 8
"""How far the share that a class takes of an image may be from its usual share."""


class Patch(NamedTuple):
    image: np.ndarray
    """(rows, columns, bands) grey levels."""
    code: int
    share: float = 1.0
    """How much of such an image is its class, as a rule."""
    labels: np.ndarray | None = None
    """(rows, columns): each pixel's class, where a teacher has mapped it."""

    @property
    def is_known(self) -> bool:
        """Whether every pixel has a class, so that any piece of it can be used."""
        return self.share == 1 or self.labels is not None


def crop(
    rng: Generator, patch: Patch, shape: tuple[int, ...], zoom: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """Pixels and labels of a random part, turned and flipped, and mirrored if it is too small."""
    scale = zoom ** rng.uniform(-1, 1)
    size = np.maximum(np.round(np.divide(shape, scale)), 1).astype(int)
    turns, flip = int(rng.integers(4)), rng.choice((1, -1))
    spare = np.rot90(patch.image, turns).shape[:2] - size
    corner = rng.integers(0, np.maximum(spare, 0) + 1)

    def cut(array: np.ndarray, kernel: int) -> np.ndarray:
        part = np.rot90(array, turns)[::flip][corner[0] :, corner[1] :][: size[0], : size[1]]
        if (spare < 0).any():
            part = np.pad(part, [*((0, n) for n in np.maximum(-spare, 0)), (0, 0)], "symmetric")
        if part.shape[:2] != shape:
            part = cv2.resize(part, shape[::-1], interpolation=kernel).reshape(*shape, -1)
        return part

    # Averaging takes up to four bands.
    image = cut(
        patch.image, cv2.INTER_AREA if scale < 1 and patch.image.shape[2] <= 4 else cv2.INTER_CUBIC
    )
    if patch.labels is None:
        return image, np.full(shape, patch.code if patch.is_known else UNLABELLED)
    return image, cut(patch.labels[..., None], cv2.INTER_NEAREST)[..., 0]


def faded(patch: Patch, contrast: float) -> Patch:
    """All of its own class and that class's colour, as an empty car park or a mown field is."""
    own = patch.image if patch.labels is None else patch.image[patch.labels == patch.code]
    colour = np.median(own.reshape(-1, patch.image.shape[2]), 0)
    return Patch((colour + contrast * (patch.image - colour)).round().astype(np.uint8), patch.code)
