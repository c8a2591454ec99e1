"""Scenes that come as a file a band."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rsmap.io.urls import file_name, shown
from rsmap.scene.file_raster import FileRaster
from rsmap.scene.product import main_band
from rsmap.scene.quality import QUALITY_BANDS
from rsmap.scene.raster import Band
from rsmap.scene.sensors import ABOUT_A_BAND, band_key

# Tried in turn, so that a band's number wins over a colour in the name of a place.
BAND_NAMES = (
    r"B\d{1,2}|B8A|band_?\d{1,2}|band_?0?8A|SCL|QA_PIXEL|pixel_qa|BQA|QA60|CLM|(?:oa_|c)?Fmask"
    r"|quality_scene_classification",
    r"red_?edge_?[123]?|swir_?(?:16|22|[123])|red|green|blue|nir(?:_[12]|08)?|near_infrared",
)


class _Member(NamedTuple):
    metres: int
    place: int
    url: str
    band: str


def band_sets(rasters: Sequence[str]) -> list[tuple[str, list[Band]]]:
    """A glob for each set of band files, and its bands."""
    found = []
    for (start, _), members in named_sets(rasters).items():
        bands = [Band(FileRaster(member.url), 0, member.band) for member in members]
        if len(main_band(bands).raster.header.bands) == 1:  # else they are tiles: B1, B2, B3
            found.append((f"{start}*", bands))
    return found


def named_sets(rasters: Sequence[str]) -> dict[tuple[str, str], list[_Member]]:
    """Files whose names differ only in a band's name, by what comes before it and after it."""
    sets: dict[tuple[str, str], dict[str, _Member]] = defaultdict(dict)
    for place, url in enumerate(rasters):
        name = file_name(url)
        if (parts := _split_name(name.rpartition(".")[0])) and not ABOUT_A_BAND.search(parts[0]):
            before, band, metres, after = parts
            folder = re.sub(r"R[126]0m.$", "", shown(url).removesuffix(name))
            members = sets[folder + re.sub(r"(?i)SR_$", "", before), after]
            member = _Member(int(metres or 0), place, url, re.sub(r"(?i)band_?", "B", band))
            key = band_key(member.band)
            members[key] = min(member, members.get(key, member))  # the finest of each band

    # A mask that was resampled or clipped apart has another ending than its bands.
    masks = {_family(start): m for (start, _), m in sets.items() if set(m) <= set(QUALITY_BANDS)}
    return {
        key: sorted(
            (masks.get(_family(key[0]), {}) | members).values(), key=lambda member: member.place
        )
        for key, members in sets.items()
        if len(set(members) - set(QUALITY_BANDS)) > 1
    }


def _family(start: str) -> str:
    """Digital Earth Australia's bands have `nbart` in their names where its masks have `oa`."""
    return re.sub(r"(?<![a-z])(nbart?|oa)_", "", start)


def _split_name(stem: str) -> tuple[str, ...] | None:
    """What comes before the band, the band, its resolution if any, and what comes after."""
    for bands in BAND_NAMES:
        if match := re.fullmatch(
            rf"(?i)(.*[_\-. ](?<!oa_)|)({bands})(?:_(\d\d)m)?([_\-. ].*|)", stem
        ):
            return match.groups()
    return None
