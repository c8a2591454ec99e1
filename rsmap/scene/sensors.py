"""What is known about each sensor: its bands, its names, its scaling and its quality codes."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from rsmap.core.choices import CLOUD, NODATA, RGB, SNOW
from rsmap.scene.raster import Calibration


@dataclass(frozen=True)
class Sensor:
    title: str
    pattern: str
    """Found in the names of its files, or in their tags."""
    roles: dict[str, str] = field(default_factory=dict)
    """What each numbered band sees."""
    stacks: dict[int, tuple[str, ...]] = field(default_factory=dict)
    """The bands of a file that does not name them, by their count."""


_TM = {"b1": "blue", "b2": "green", "b3": "red", "b4": "nir", "b5": "swir16", "b7": "swir22"}
_OLI = {"b2": "blue", "b3": "green", "b4": "red", "b5": "nir", "b6": "swir16", "b7": "swir22"}
_OLI |= {"b1": "coastal", "b8": "pan", "b9": "cirrus", "b10": "lwir11", "b11": "lwir12"}
_MSI = {"b2": "blue", "b3": "green", "b4": "red", "b8": "nir", "b8a": "nir08", "b10": "cirrus"}
_MSI |= {"b1": "coastal", "b5": "rededge1", "b6": "rededge2", "b7": "rededge3", "b9": "nir09"}
_LEVEL_1C = ("b1", "b2", "b3", "b4", "b5", "b6", "b7", "b8", "b8a", "b9", "b10", "b11", "b12")

SENSORS = {
    "landsat4": Sensor("Landsat 4", r"\bLT0?4[_\d]|landsat[-_ ]?4\b", _TM),
    "landsat5": Sensor("Landsat 5", r"\bLT0?5[_\d]|landsat[-_ ]?5\b", _TM),
    "landsat7": Sensor("Landsat 7", r"\bLE0?7[_\d]|landsat[-_ ]?7\b", _TM),
    "landsat8": Sensor("Landsat 8", r"\bL[CO]0?8[_\d]|landsat[-_ ]?8\b|\bHLS\.L30", _OLI),
    "landsat9": Sensor("Landsat 9", r"\bL[CO]09_|landsat[-_ ]?9\b", _OLI),
    "sentinel2": Sensor(
        "Sentinel-2",
        r"\bS2[A-D]_|sentinel[-_ ]?2|\bT\d\d[A-Z]{3}_\d{8}T\d{6}|\bHLS\.S30",
        _MSI | {"b11": "swir16", "b12": "swir22"},
        {13: _LEVEL_1C, 12: tuple(band for band in _LEVEL_1C if band != "b10")},
    ),
    "planetscope": Sensor(
        "PlanetScope",
        r"_3B_(AnalyticMS|Visual)|planetscope",
        stacks={
            4: ("blue", "green", "red", "nir"),
            8: ("coastal", "blue", "green_i", "green", "yellow", "red", "rededge", "nir"),
        },
    ),
    "naip": Sensor("NAIP", r"(\b|_)naip(\b|_)|\bm_\d{7}_[ns][ew]_\d\d_", stacks={4: (*RGB, "nir")}),
}

TEN_THOUSANDTHS = Calibration(1e-4)
SENTINEL2_SHIFTED = Calibration(1e-4, -0.1)
"""Sentinel-2 from processing baseline 04.00 on."""
LANDSAT_LEVEL2 = Calibration(2.75e-5, -0.2)

# Scaling that the name of a file or band gives away: pattern, scaling, and what it is.
NAMED_SCALING = (
    (r"MSIL1C.*TCI|\bT\d\d[A-Z]{3}_\d{8}T\d{6}_TCI\.", Calibration(0.3558 / 255), "a Level-1C TCI"),
    (r"L2A.*TCI|_TCI_[126]0m", Calibration(0.2 / 255), "a Level-2A TCI"),
    (r"MSIL(1C|2A)_\w+_N0[0-3]\d\d_", TEN_THOUSANDTHS, "Sentinel-2 before baseline 04.00"),
    (r"MSIL(1C|2A)_\w+_N0[4-9]\d\d_", SENTINEL2_SHIFTED, "Sentinel-2 from baseline 04.00 on"),
    (r"_L2S[PR]_\w+_02_|\bSR_B\d", LANDSAT_LEVEL2, "Landsat Collection 2 Level-2"),
    (r"AnalyticMS_SR", TEN_THOUSANDTHS, "PlanetScope surface reflectance"),
)

SYNONYMS = {
    "r": "red",
    "g": "green",
    "b": "blue",
    "nearinfrared": "nir",
    "nearir": "nir",
    "qapixel": "qa_pixel",
    "greeni": "green_i",
}


def band_key(name: str) -> str:
    """One spelling for a band's name: `B04`, `b4`, `SR_B4` and `B04_10m` are all `b4`."""
    name = name.strip().lower()
    if numbered := re.search(r"(?:^|[_\-. ])b0?(\d{1,2}a?)(?:$|[_\-., ])", name):
        return f"b{numbered[1]}"
    word = re.sub(r"[^a-z0-9]", "", re.sub(r"_\d\dm$|\bband\b|\(.*\)", "", name))
    return SYNONYMS.get(word, word)


def sensor_named_in(text: str) -> str | None:
    text += " " + text.replace("_L", " L").replace("_S2", " S2")  # as in clip_LC08_...
    found = (name for name, sensor in SENSORS.items() if re.search(sensor.pattern, text, re.I))
    return next(found, None)


def sentinel2_calibration(tags: Mapping[str, str]) -> Calibration | None:
    """Scaling from the elements of a product's metadata, which GDAL also gives as tags."""
    quantification = tags.get("BOA_QUANTIFICATION_VALUE") or tags.get("QUANTIFICATION_VALUE")
    shift = tags.get("BOA_ADD_OFFSET") or tags.get("RADIO_ADD_OFFSET")
    baseline = tags.get("PROCESSING_BASELINE")
    if shift is None and baseline is None:
        return None
    try:
        steps = float(quantification or 1e4)
        added = float(shift or (-1000 if float(baseline or 0) >= 4 else 0))
        return Calibration(1 / steps, added / steps)
    except ValueError, ZeroDivisionError:
        return None


Quality = Callable[[np.ndarray], dict[int, np.ndarray]]
"""Turns a quality band into the pixels that are cloud, snow and nodata. Later entries win."""


def scene_classification(codes: np.ndarray) -> dict[int, np.ndarray]:
    cloud = (codes == 3) | ((codes >= 8) & (codes <= 10))
    return {SNOW: codes == 11, CLOUD: cloud, NODATA: codes <= 1}


def qa_pixel(bits: np.ndarray) -> dict[int, np.ndarray]:
    """Landsat Collection 2: fill, dilated cloud, cirrus, cloud, shadow and snow, from bit 0 up."""
    return {SNOW: bits & 0b100000 > 0, CLOUD: bits & 0b11110 > 0, NODATA: bits & 1 > 0}


def bqa(bits: np.ndarray) -> dict[int, np.ndarray]:
    """Older Landsat. Bits 14 and 15 are only ever set in products from before Collection 1.

    Those have no shadow flag and no margin around cloud, so likely cloud counts too.
    """

    def high(first_bit: int) -> np.ndarray:
        return (bits >> first_bit) & 3 == 3

    oldest = bits >> 14 > 0
    return {
        SNOW: np.where(oldest, high(10), high(9)),
        CLOUD: np.where(oldest, (bits >> 14 >= 2) | high(12), (bits & 16 > 0) | high(7) | high(11)),
        NODATA: bits & 1 > 0,
    }


def fmask(bits: np.ndarray) -> dict[int, np.ndarray]:
    """Harmonized Landsat Sentinel-2: cirrus, cloud, beside cloud, shadow and snow, from bit 0."""
    return {SNOW: bits & 0b10000 > 0, CLOUD: bits & 0b1111 > 0, NODATA: bits == 255}


def cloud_flag(values: np.ndarray) -> dict[int, np.ndarray]:
    return {CLOUD: values == 1}


def snow_flag(values: np.ndarray) -> dict[int, np.ndarray]:
    return {SNOW: values == 1}


def alpha(values: np.ndarray) -> dict[int, np.ndarray]:
    return {NODATA: values == 0}


QUALITY_BANDS: dict[str, Quality] = {
    "scl": scene_classification,
    "qa_pixel": qa_pixel,
    "bqa": bqa,
    "fmask": fmask,
    "snowflag": snow_flag,
    "cloudflag": cloud_flag,
    "alpha": alpha,
}

# Files of flags, and the bands to use in them.
FLAG_FILES = {
    "MSK_CLASSI_B00": {2: "snow flag", 0: "cloud flag", 1: "cloud flag"},  # opaque, cirrus, snow
    "_udm2": {1: "snow flag", 2: "cloud flag", 4: "cloud flag", 5: "cloud flag"},  # shadow, haze
}
