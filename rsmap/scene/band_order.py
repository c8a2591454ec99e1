"""The order of bands that have no names, by their wavelengths or by their pixels."""

from collections.abc import Sequence

import numpy as np

from rsmap.core.choices import RGB

_VISIBLE, _EDGE = ("blue", "green", "red"), ("rededge1", "rededge2", "rededge3")
_SWIR = ("swir16", "swir22")
USUAL_STACKS = (
    (*_VISIBLE, "nir", *_SWIR),
    ("coastal", *_VISIBLE, "nir", *_SWIR),
    (*_VISIBLE, *_EDGE, "nir", *_SWIR),
    (*_VISIBLE, *_EDGE, "nir", "nir08", *_SWIR),
    (*_VISIBLE, "nir", *_EDGE, "nir08", *_SWIR),
)
"""How people stack the land bands of Landsat, HLS and Sentinel-2."""


# Nanometres: the lowest, the usual and the highest centre of each band.
WAVELENGTHS = {
    "blue": (455, 490, 515),
    "green": (535, 560, 590),
    "red": (625, 665, 690),
    "rededge1": (695, 705, 725),
    "rededge2": (730, 740, 750),
    "rededge3": (770, 783, 795),
    "nir": (800, 835, 890),
    "swir16": (1560, 1610, 1700),
    "swir22": (2100, 2200, 2300),
}


def places_by_wavelength(centres: Sequence[float | None]) -> dict[str, int]:
    """The band nearest to each usual centre. Centres are in nanometres or micrometres."""
    known = {at: c * 1000 if c < 100 else c for at, c in enumerate(centres) if c}
    places = {}
    for role, (lowest, usual, highest) in WAVELENGTHS.items():
        if near := [(abs(c - usual), at) for at, c in known.items() if lowest <= c <= highest]:
            places[role] = min(near)[1]
    return places


def stack_order(pixels: np.ndarray) -> tuple[str, ...] | None:
    """The usual stack in whose order a sample of (bands, pixels) shows the spectrum of leaves."""
    fitting = [
        order
        for order in USUAL_STACKS
        if len(order) == len(pixels) and pixels.size
        if _shows_leaves(dict(zip(order, pixels.astype(np.float32), strict=True)))
    ]
    return fitting[0] if len(fitting) == 1 else None


def _shows_leaves(bands: dict[str, np.ndarray]) -> bool:
    # Differences alone are compared, so that an offset changes nothing.
    red, nir = bands["red"], bands["nir"]
    greenness = nir - red
    leaves, bare = greenness >= np.percentile(greenness, 90), greenness <= np.median(greenness)
    leaf = {role: float(np.median(values[leaves])) for role, values in bands.items()}
    rising = (("red", *_EDGE), ("red", "green", "swir16"), ("red", "swir22", "swir16", "nir"))
    for roles in rising:
        if (np.diff([leaf[role] for role in roles if role in leaf]) <= 0).any():
            return False
    visible = max(leaf[role] for role in _VISIBLE)
    if leaf["swir16"] - visible < 0.1 * (leaf["nir"] - visible):
        return False
    if "rededge2" in leaf and leaf["rededge2"] < (leaf["red"] + leaf["nir"]) / 2:
        return False
    _, with_swir22, with_nir = np.corrcoef([bands["swir16"], bands["swir22"], nir])[0]
    if with_swir22 < with_nir:
        return False
    # Soil is red, so what is not green varies more in red than in blue.
    spread = {role: np.ptp(np.percentile(bands[role][bare], (5, 90))) for role in _VISIBLE}
    return bool(spread["red"] > 1.15 * spread["blue"])


def visible_order(pixels: np.ndarray) -> tuple[tuple[str, ...], str] | None:
    """Haze lifts the darkest pixels most in blue, least in red; plants are bright in infrared."""
    if not pixels.size:
        return (*RGB, "nir")[: len(pixels)], "a scene with no data"
    dark, bright = np.percentile(pixels[:3], (1, 95), axis=1)
    first, second, third = dark
    # Red varies most, which tells a hazy blue band from the red one of a desert.
    spread = bright - dark
    if len(pixels) == 3:
        false_colour = np.mean(pixels[0] > 2 * np.maximum(pixels[1], pixels[2])) > 0.1
        # Less margin is enough to doubt an order than to choose one.
        if false_colour or (third < second < first > 1.1 * third and spread[2] > spread[0]):
            return None
        return RGB, "three unnamed bands, taken in the usual order"
    red_first = 0 < first * 1.1 < second < third / 1.1 and spread[0] > spread[2]
    blue_first = 0 < third * 1.1 < second < first / 1.1 and spread[2] > spread[0]
    visible = pixels[:3].max(0)
    plants = (pixels[3] > 1.5 * visible) & (pixels[3] > np.median(visible))
    if plants.mean() > 0.05 and (red_first or blue_first):
        order = RGB if red_first else RGB[::-1]
        return (*order, "nir"), "haze rises from red to blue, and plants are bright in band 4"
    return None
