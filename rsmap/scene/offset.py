"""Whether 1000 was added to a scene's reflectance, as Sentinel-2 does from baseline 04.00 on.

Metadata is often wrong about it, either way. The evidence is leaves and water, which are dark
everywhere on Earth; sand and cloud show nothing. Samples here are scaled, with no offset applied.
"""

import re
from collections.abc import Mapping
from typing import Literal

import numpy as np

from rsmap.core.choices import RGB

SHIFT = 0.1
Sample = Mapping[str, np.ndarray]
Claim = Literal["", "never", "kept", "removed", "unreliable"]
"""What a catalogue says of an Item's offset, beside listing it."""


def claim_of(properties: Mapping[str, object], collection: str | None = None) -> Claim:
    """Earth Search lists the offset even where it took it off. Its flag is wrong only if false."""
    if collection == "sentinel-2-c1-l2a":
        return "kept"
    if re.match(r"0?[0-3]\.", str(properties.get("s2:processing_baseline"))):
        return "never"
    flag = str(properties.get("earthsearch:boa_offset_applied"))
    return "removed" if flag == "True" else "unreliable" if flag == "False" else ""


def is_shifted(sample: Sample) -> bool:
    """Leaves or water lie on a sharp floor just above 0.1."""
    darkest = np.min(list(sample.values()), axis=0)
    leaves = _leaves(sample)
    floor, low = np.percentile(darkest, (1, 5))
    dark = {role: values[darkest <= low].mean() for role, values in sample.items()}
    # Land that is bluer than it is green has not been corrected, so its blue is haze already.
    is_land = dark.get("nir", 0) > dark["red"] + 0.02
    if is_land and dark["green"] + 0.005 < dark["blue"] < 1.55 * SHIFT:
        return False
    # Water and shadow may have been corrected to below zero; leaves are not.
    if leaves.mean() > 0.05:
        lowest, blue = np.percentile(darkest[leaves], 2), sample["blue"][leaves]
        above_zero = sample["blue"][darkest >= SHIFT]
        if 1.05 * SHIFT < lowest < 2 * SHIFT and _is_clear(blue) and _is_clear(above_zero):
            return True
    is_soil = dark["red"] > dark["green"] + 0.005
    return bool(0.98 * SHIFT < floor < 2 * SHIFT and not is_soil and _is_clear(sample["blue"]))


def is_taken_off(sample: Sample, claim: Claim, stated_by_esa: bool) -> bool | None:
    """Whether an offset that is declared is gone from the values already. None if in doubt."""
    if claim == "kept":
        return False
    darkest = np.min(list(sample.values()), axis=0)
    below_zero = darkest < 0.7 * SHIFT
    is_land = (
        sample["nir"] > sample["red"] + 0.03 if "nir" in sample else sample["red"] > sample["green"]
    )
    if has_dark_leaves(sample) or np.mean(below_zero & is_land) > 0.02:
        return True
    if below_zero.mean() > 0.02 and np.median(darkest) < SHIFT:
        return True
    if is_shifted(sample):
        return None if claim == "removed" else False
    if claim == "removed":
        return True
    if np.mean(darkest < 0.3 * SHIFT) > (0.25 if stated_by_esa else 0.02):
        return True  # a lake, far below where correction puts one
    if stated_by_esa or (claim != "unreliable" and np.mean(darkest < 0.8 * SHIFT) < 0.005):
        return False
    return None


def has_dark_leaves(sample: Sample) -> bool:
    """With 0.1 taken off, they would be below zero."""
    leaves = _leaves(sample)
    return bool(np.mean(leaves & (sample["red"] < 0.8 * SHIFT)) > max(0.01, leaves.mean() / 10))


def _is_clear(blue: np.ndarray) -> bool:
    """Thin cloud brightens every pixel too, but unevenly."""
    return bool(np.ptp(np.percentile(blue, (1, 10))) < 0.035)


def _leaves(sample: Sample) -> np.ndarray:
    red, green, blue = (sample[role] for role in RGB)
    if "nir" in sample:
        return (sample["nir"] - red > 0.1) & (green > red - 0.01)
    return (green > red + 0.005) & (green > blue - 0.02)
