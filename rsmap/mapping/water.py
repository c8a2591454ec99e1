"""What near infrared says about water, which a network of red, green and blue cannot see."""

import numpy as np

STEPS = 32
"""Evidence runs from -STEPS (land) to STEPS (water)."""
STRONGEST = 8.0
"""The log-odds that the strongest evidence adds to the water classes."""
NDWI_GAIN = 40.0
UNSURE = 0.1
"""Haze lifts the index of marsh, shadow and dark roofs this far above zero."""
FLOOR = 0.005
"""Corrected reflectance can be negative, which would flip the index."""
DARK, BRIGHT = 0.08, 0.14
"""Near infrared that water may have, and that it never has: bare ground can be greener too."""
NOISE, CLEAR = 0.02, 0.06
"""Near infrared so dark that it cannot speak against water, and bright enough that it can."""


def water_evidence(green: np.ndarray, nir: np.ndarray) -> np.ndarray:
    """Whole steps of evidence for each pixel, and none where near infrared is NaN."""
    green, nir = np.maximum(green, FLOOR), np.maximum(nir, FLOOR)
    index = (green - nir) / (green + nir)
    index -= index.clip(0, UNSURE)
    index *= NDWI_GAIN / STRONGEST
    most = ((BRIGHT - nir) / (BRIGHT - DARK)).clip(0, 1)
    least = ((NOISE - nir) / (CLEAR - NOISE)).clip(-1, 0)
    steps = np.rint(np.minimum(np.maximum(index, least), most) * STEPS)
    steps[np.isnan(steps)] = 0
    return steps.astype(np.int8)


def water_odds(steps: np.ndarray) -> np.ndarray:
    """The factor by which evidence multiplies the water classes' probabilities."""
    return np.exp(steps * (STRONGEST / STEPS)).astype(np.float32)
