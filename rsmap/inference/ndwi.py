"""What near infrared says about water, which a network of red, green and blue cannot see."""

from typing import NamedTuple

import numpy as np

STEPS = 32
"""Evidence runs from -STEPS (land) to STEPS (water)."""
STRONGEST = 8.0
"""The log-odds that the strongest evidence adds to the water classes."""
NDWI_GAIN = 40.0
FLOOR = 0.005
"""Corrected reflectance can be negative, which would flip NDWI."""


class Limits(NamedTuple):
    unsure: float
    """Marsh, shadow and dark roofs have an NDWI this far above zero."""
    dark: float
    """Near infrared that water may have."""
    bright: float
    """Near infrared that is no sign of water, since bare ground can be greener too."""
    beyond: float
    """The most that still brighter near infrared speaks against water, whatever the NDWI."""
    noise: float
    """Near infrared so dark that it cannot speak against water."""
    clear: float
    """Near infrared bright enough that it can."""


REFLECTANCE = Limits(unsure=0.1, dark=0.08, bright=0.14, beyond=0, noise=0.02, clear=0.06)
# Each band of an 8-bit image has its own stretch, so bare fields often have an NDWI above zero.
RGB_IMAGE = Limits(unsure=0.25, dark=0.2, bright=0.35, beyond=1, noise=0.1, clear=0.25)


def water_evidence(green: np.ndarray, nir: np.ndarray, limits: Limits = REFLECTANCE) -> np.ndarray:
    """Whole steps of evidence for each pixel, and none where near infrared is NaN."""
    green, nir = np.maximum(green, FLOOR), np.maximum(nir, FLOOR)
    ndwi = (green - nir) / (green + nir)
    ndwi -= ndwi.clip(0, limits.unsure)
    ndwi *= NDWI_GAIN / STRONGEST
    most = ((limits.bright - nir) / (limits.bright - limits.dark)).clip(-limits.beyond, 1)
    least = ((limits.noise - nir) / (limits.clear - limits.noise)).clip(-1, 0)
    steps = np.rint(np.minimum(np.maximum(ndwi, least), most) * STEPS)
    steps[np.isnan(steps)] = 0
    return steps.astype(np.int8)


def water_odds(steps: np.ndarray) -> np.ndarray:
    """The factor by which evidence multiplies the water classes' probabilities."""
    return np.exp(steps * (STRONGEST / STEPS)).astype(np.float32)
