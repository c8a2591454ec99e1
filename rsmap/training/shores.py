"""Water for a class whose images are mostly bank and boats.

A network that is told that a river's image is water learns its trees. So only calm pixels are
labelled, and open water is made from their colours.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from rsmap.training.patches import UNLABELLED, Patch

WINDOW = 7, 7
ROUGHEST = 4.0
"""The spread of grey levels that calm water has at most."""
SAME_COLOUR = 10.0
BRIGHTNESS_COST = 0.06
"""Sand and lawns are as smooth as water, but brighter."""
DARKEST = 0.75
"""The share of calm spots that are kept. The palest are mostly not water."""


def water_of(shores: Sequence[Patch], land: Sequence[Patch]) -> list[Patch]:
    """Each shore with its calm water labelled, and twice as many patches of open water."""
    found = sorted(filter(None, map(calm_water, shores)), key=lambda pair: pair[0].sum())
    rng, patches = np.random.default_rng(0), []
    for colour, shore in found[: math.ceil(DARKEST * len(found))]:
        patches.append(shore)
        for ground in rng.integers(len(land), size=2):
            # Normalising layers make faint grain look like a wood's, unless it is seen as water.
            texture = land[ground].image - land[ground].image.mean((0, 1))
            grain = texture * rng.uniform(0, ROUGHEST) / max(texture.std(), 1)
            patches.append(
                Patch((colour + grain).round().clip(0, 255).astype(np.uint8), shore.code)
            )
    return patches


def calm_water(shore: Patch) -> tuple[np.ndarray, Patch] | None:
    image = shore.image.astype(np.float32)
    mean = cv2.blur(image, WINDOW).reshape(image.shape)
    spread = np.sqrt((cv2.blur(image**2, WINDOW).reshape(image.shape) - mean**2).clip(0)).mean(2)
    spot = np.unravel_index((spread + BRIGHTNESS_COST * mean.mean(2)).argmin(), spread.shape)
    if spread[spot] > ROUGHEST:
        return None
    calm = (spread <= ROUGHEST) & (np.abs(mean - mean[spot]).max(2) < SAME_COLOUR)
    water = cv2.dilate(calm.view(np.uint8), np.ones(WINDOW, np.uint8)) > 0
    return mean[spot], shore._replace(
        labels=np.where(water, shore.code, UNLABELLED).astype(np.int16)
    )
