"""Legends: their classes, how a map holds its own, and the rules for names and colours."""

import colorsys
import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import Field

from rsmap.core.strict import Strict

Colour = Annotated[str, Field(pattern=r"^#[0-9a-fA-F]{6}$")]

USUAL_COLOURS = {
    r"water|river|lake|\bsea\b|ocean|pond": ("#1f5fa8", "#58b6e8", "#123a6b"),
    r"wetland|marsh|swamp|mangrove|\bbog": ("#3fa7a0", "#1d6f6a"),
    r"shrub|scrub|bush|heath|chaparral": ("#8a9a3b", "#b5a642"),
    r"forest|wood|\btree": ("#1e6b37", "#4c9a4f", "#0f4420"),
    r"grass|herb|pasture|meadow": ("#a6d96a", "#d0e8a0"),
    r"crop|agri|arable|farm|cultivat": ("#f2d974", "#e0953c"),
    r"urban|built|build|develop|resid|settle|town|artificial": ("#d7402e", "#f08070", "#8c1d18"),
    r"road|paved|highway": ("#4d4d4d", "#8c8c8c"),
    r"\bbare|\bsand|sediment|\bsoil|\brock|beach": ("#c9b08a", "#8f7a5a"),
    r"snow|\bice\b|glacier": ("#e8f4fa",),
}
GOLDEN_TURN = 0.381966
SHADES = ((0.65, 0.85), (0.8, 0.6), (0.4, 0.95))  # saturation and brightness


class LandClass(Strict):
    """One entry of a legend. Its code on the map is its place in the legend, from 1."""

    name: str = Field(min_length=1)
    colour: Colour
    water: bool = False

    @property
    def rgb(self) -> tuple[int, ...]:
        return tuple(bytes.fromhex(self.colour[1:]))


class CodedClass(LandClass):
    """One of a legend whose codes are given, such as WorldCover's."""

    code: int


Legend = Mapping[int, LandClass]
"""The class of each code."""


def legend_of(classes: Sequence[LandClass]) -> dict[int, LandClass]:
    return {
        land.code if isinstance(land, CodedClass) else place: land
        for place, land in enumerate(classes, 1)
    }


def legend_tag(legend: Legend) -> str:
    """The text that a map's file holds under `LEGEND_TAG`."""
    return json.dumps([{"code": code, **land.model_dump()} for code, land in legend.items()])


def tagged_legend(tag: str) -> Legend:
    return {entry.pop("code"): LandClass(**entry) for entry in json.loads(tag)}


def clean_name(name: str) -> str:
    """Without stray spaces or control characters, and a whole number without its decimals."""
    name = " ".join(unicodedata.normalize("NFC", name).split())
    name = re.sub("[\\x00-\\x1f\\x7f-\\x9f\\u200b\\ufeff\\ufffe\\uffff]", "", name)
    name = re.sub(r"^'(?=[=+@-])", "", name)  # as rsmap's own tables guard a formula
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", name)


def name_key(name: str) -> str:
    """The same for names that differ only in case, spaces, hyphens or underscores."""
    name = unicodedata.normalize("NFKC", clean_name(name)).casefold()
    if name.isdecimal():
        return name.lstrip("0") or "0"
    # Beside digits alone a hyphen means something: -1 is not 1, and 1-2 is not 12.
    return re.sub(r"(?<=[^\d\s_-])[\s_-]+|[\s_-]+(?=[^\d\s_-])", "", name)


def natural_order(name: str) -> list[object]:
    """A sort key that puts 2 before 10."""
    parts = re.split(r"(\d{1,18})", name_key(name))
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def colours_for(names: Sequence[str]) -> list[str]:
    """Blue for water, green for forest and so on, and else colours that differ from each other."""
    colours, unused = [], {words: list(shades) for words, shades in USUAL_COLOURS.items()}
    for place, name in enumerate(names):
        fitting = (own for words, own in unused.items() if re.search(words, name, re.I) and own)
        colours.append(next(fitting, [_distinct_colour(place)]).pop(0))
    return colours


def _distinct_colour(place: int) -> str:
    """A colour for each place in a legend, far in hue from those before it."""
    rgb = colorsys.hsv_to_rgb((0.1 + place * GOLDEN_TURN) % 1, *SHADES[place // 3 % len(SHADES)])
    return "#" + bytes(round(255 * part) for part in rgb).hex()
