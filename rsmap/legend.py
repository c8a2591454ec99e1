"""Class names and colours, for legends that users make."""

import colorsys
import re
import unicodedata

GOLDEN_TURN = 0.381966
SHADES = ((0.65, 0.85), (0.8, 0.6), (0.4, 0.95))  # saturation and brightness


def name_key(name: str) -> str:
    """The same for names that differ only in case, spaces, hyphens or underscores."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def distinct_colour(place: int) -> str:
    """A colour for each place in a legend, far in hue from those before it."""
    rgb = colorsys.hsv_to_rgb((0.1 + place * GOLDEN_TURN) % 1, *SHADES[place // 3 % len(SHADES)])
    return "#" + bytes(round(255 * part) for part in rgb).hex()
