"""What is known about each sensor: its bands, its names, its scaling and its quality codes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from rsmap.core.choices import RGB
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
    "landsat5": Sensor("Landsat 5", r"\bLT0?5[_\d]|landsat[-_ ]?5\b|\bga_ls5", _TM),
    "landsat7": Sensor("Landsat 7", r"\bLE0?7[_\d]|landsat[-_ ]?7\b|\bga_ls7", _TM),
    "landsat8": Sensor("Landsat 8", r"\bL[CO]0?8[_\d]|landsat[-_ ]?8\b|\bHLS\.L30|\bga_ls8", _OLI),
    "landsat9": Sensor("Landsat 9", r"\bL[CO]09_|landsat[-_ ]?9\b|\bga_ls9", _OLI),
    "sentinel2": Sensor(
        "Sentinel-2",
        r"\bS2[A-D]_|sentinel[-_ ]?2|\bT\d\d[A-Z]{3}_\d{8}T\d{6}|\bHLS\.S30|\bga_s2|\bS2_MSI",
        _MSI | {"b11": "swir16", "b12": "swir22"},
        {13: _LEVEL_1C, 12: tuple(band for band in _LEVEL_1C if band != "b10")},
    ),
    "planetscope": Sensor(
        "PlanetScope",
        r"_3B_(AnalyticMS|Visual)|planetscope|planet_medres",
        stacks={
            4: ("blue", "green", "red", "nir"),
            5: ("blue", "green", "red", "nir", ""),  # a basemap, with alpha
            8: ("coastal", "blue", "green_i", "green", "yellow", "red", "rededge", "nir"),
        },
    ),
    "naip": Sensor("NAIP", r"(\b|_)naip(\b|_)|\bm_\d{7}_[ns][ew]_\d\d_", stacks={4: (*RGB, "nir")}),
}

TEN_THOUSANDTHS = Calibration(1e-4)
SENTINEL2_SHIFTED = Calibration(1e-4, -0.1)
"""Sentinel-2 from processing baseline 04.00 on."""
LANDSAT_LEVEL2 = Calibration(2.75e-5, -0.2)

LEVEL_2A_TCI = Calibration(0.25 / 254, -0.25 / 254)
"""As Sen2Cor writes it. ESA's user guide gives 0.2 for 255, which its products do not bear out."""

HLS = re.compile(r"(?<![A-Za-z])HLS(\.[SL]30|_PROCESSING_TIME)")
DIGITAL_EARTH_AUSTRALIA = re.compile(r"(?<![a-z])(ga_(ls|s2)\w+_(nbart?|ard|oa)|nbart?)_")
PRODUCT_FOLDER = re.compile(r"S2[A-D]_MSIL\w+|planet_medres_\w+")
"""Any other folder's name says nothing of the scene in it."""

# Scaling that the name of a file or band gives away: pattern, scaling, and what it is.
NAMED_SCALING = (
    (r"MSIL1C.*TCI|\bT\d\d[A-Z]{3}_\d{8}T\d{6}_TCI\.", Calibration(0.3558 / 255), "a Level-1C TCI"),
    (r"L2A.*TCI|_TCI_[126]0m", LEVEL_2A_TCI, "a Level-2A TCI"),
    (r"MSIL(1C|2A)_\w+_N0[0-3]\d\d_", TEN_THOUSANDTHS, "Sentinel-2 before baseline 04.00"),
    (r"MSIL(1C|2A)_\w+_N0[4-9]\d\d_", SENTINEL2_SHIFTED, "Sentinel-2 from baseline 04.00 on"),
    (r"_L2S[PR]_\w+_02_|\bSR_B\d", LANDSAT_LEVEL2, "Landsat Collection 2 Level-2"),
    (r"AnalyticMS_SR", TEN_THOUSANDTHS, "PlanetScope surface reflectance"),
    (r"planet_medres_normalized_analytic", TEN_THOUSANDTHS, "a NICFI basemap"),
    (DIGITAL_EARTH_AUSTRALIA.pattern, TEN_THOUSANDTHS, "Digital Earth Australia's reflectance"),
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


# These are not in `band_key`, since weights files store its keys.
COMMON_NAMES = {"n": "nir", "nir1": "nir", "nirbroad": "nir", "nirnarrow": "nir08"}
ABOUT_A_BAND = re.compile(r"zenith|azimuth|footprint|^b_|^(defective|nodata|saturated)_", re.I)
"""SNAP names layers of angles and flags after the band that they describe: view_zenith_B2."""


def band_key(name: str) -> str:
    """One spelling for a band's name: `B04`, `b4`, `SR_B4` and `B04_10m` are all `b4`."""
    name = name.strip().lower()
    numbered = re.search(r"(?:^|[_\-. ])b0?(\d{1,2}a?)(?:$|[_\-., ])", name)
    if numbered and not ABOUT_A_BAND.search(name):
        return f"b{numbered[1]}"
    word = re.sub(r"[^a-z0-9]", "", re.sub(r"_\d\dm$|\bband\b|\(.*\)", "", name))
    return SYNONYMS.get(word, word)


def meaning_of(key: str, sensor: str | None) -> str:
    """What the band with this key sees, as STAC's common names put it."""
    numbered = SENSORS[sensor].roles if sensor else {}
    plain = re.sub(r"^(nbart|nbar|sr|toa|boa)(?=red|green|blue|nir|swir)", "", key)
    return numbered.get(key) or COMMON_NAMES.get(plain, plain)


def sensor_named_in(clues: str) -> str | None:
    """The first line that names a sensor decides."""
    for line in clues.splitlines():
        line += " " + re.sub(r"_(?=L|S2|HLS|ga_)", " ", line)  # as in clip_LC08_...
        for name, sensor in SENSORS.items():
            if re.search(sensor.pattern, line, re.I):
                return name
    return None


def sentinel2_calibration(tags: Mapping[str, str], complete: bool = False) -> Calibration | None:
    """Scaling from the elements of a product's metadata, which GDAL also gives as tags.

    Sen2Cor on a user's computer writes baseline 99.99, whatever the offset. Then only `complete`
    metadata shows that there is none.
    """
    quantification = tags.get("BOA_QUANTIFICATION_VALUE") or tags.get("QUANTIFICATION_VALUE")
    shift = tags.get("BOA_ADD_OFFSET") or tags.get("RADIO_ADD_OFFSET")
    if shift is None and "PROCESSING_BASELINE" not in tags:
        return None
    try:
        baseline = 0.0 if shift else float(tags["PROCESSING_BASELINE"])
        if baseline >= 99 and not complete:
            return None
        steps = float(quantification or 1e4)
        return Calibration(1 / steps, float(shift or -1000 * (4 <= baseline < 99)) / steps)
    except ValueError, ZeroDivisionError:
        return None
