"""What one date adds to a composite: each class's probability, and how well it saw the ground.

An observation is a plane of per cent for each of the weights' own classes, and then one of ranks.
"""

from collections.abc import Mapping

import cv2
import numpy as np

from rsmap.core.choices import CLOUD, NODATA, OUTSIDE_AOI, SNOW

REASONS = np.array([OUTSIDE_AOI, OUTSIDE_AOI, NODATA, CLOUD, SNOW], np.uint8)
"""Why a pixel has no class, by rank. Of several, the one that says most of the ground wins."""
RANKS = {int(code): rank for rank, code in enumerate(REASONS) if rank}
WHITE, HAZY, CLEAR = range(len(REASONS), len(REASONS) + 3)
"""The ranks of pixels that have a class. Only a pixel's dates of the best rank count, so a test
that takes some ground for haze on every date does no harm."""
RANK_BITS, SOIL, DARK = 0b111, 0b1000, 0b10000

HAZE_FROM, WHITE_FROM = 0.08, 0.14
"""Of the haze-optimised transform, blue - red / 2, which is much the same for all clear land."""
SOIL_NDVI = 0.25
DARK_NIR = 0.15
CLOUD_EDGE, SHADOW_REACH = 100, 1000
"""Metres from a cloud in which any pixel is in doubt, and in which a dark one is."""

_RANK_OF = np.full(256, CLEAR, np.uint8)
_RANK_OF[list(RANKS)] = list(RANKS.values())


def spectral_signs(reflectance: Mapping[str, np.ndarray], finds_haze: bool) -> np.ndarray:
    """Each pixel's rank by its own bands, with its SOIL and DARK bits."""
    red = reflectance["red"]
    signs = np.full(red.shape, CLEAR, np.uint8)
    if finds_haze:
        haze = reflectance["blue"] - red / 2
        signs -= haze > HAZE_FROM
        signs -= haze > WHITE_FROM
    if (nir := reflectance.get("nir")) is not None:
        signs |= (nir * (1 - SOIL_NDVI) < red * (1 + SOIL_NDVI)) * np.uint8(SOIL)
        signs |= (nir < DARK_NIR) * np.uint8(DARK)
    return signs


def shadow_reach(pixel_size: float) -> int:
    """In pixels. It is less in a very fine scene, to bound the work."""
    return min(round(SHADOW_REACH / pixel_size), 256)


def ranks_of(
    codes: np.ndarray, inner: tuple[slice, slice], signs: np.ndarray, pixel_size: float
) -> np.ndarray:
    """With their SOIL bits. `codes` go `shadow_reach` past `inner`, which `signs` cover."""
    ranks = cv2.LUT(codes[inner], _RANK_OF)
    np.copyto(ranks, signs & RANK_BITS, where=ranks == CLEAR)
    if not (is_free := codes != CLOUD).all():
        away = cv2.distanceTransform(is_free.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        away = away[inner]
        is_near = (away <= round(CLOUD_EDGE / pixel_size)) | (signs & DARK > 0)
        is_near &= away <= shadow_reach(pixel_size)
        ranks[is_near & (ranks == CLEAR)] = HAZY
    return ranks | (signs & SOIL)
