"""The metadata files of Sentinel-2, Landsat and PlanetScope products."""

import math
import re
from dataclasses import replace
from datetime import UTC, datetime
from xml.etree import ElementTree

from rsmap.core.errors import SceneError
from rsmap.io.storage import read_bytes
from rsmap.io.urls import file_name, shown
from rsmap.scene.file_raster import FileRaster
from rsmap.scene.product import Product
from rsmap.scene.raster import Band, Calibration
from rsmap.scene.sensors import LANDSAT_LEVEL2, band_key, sentinel2_calibration

SAFE_METADATA = re.compile(r"MTD_MSIL(1C|2A)\.xml$", re.I)
LANDSAT_METADATA = re.compile(r"MTL\.txt$", re.I)
# Files of flags, and the bands to use in them.
FLAG_FILES = {
    "MSK_CLASSI_B00": {2: "snow flag", 0: "cloud flag", 1: "cloud flag"},  # opaque, cirrus, snow
    "_udm2": {1: "snow flag", 2: "cloud flag", 4: "cloud flag", 5: "cloud flag"},  # shadow, haze
    r"_udm[_.]": {0: "udm"},
}


def add_metadata(product: Product, url: str, neighbours: list[str]) -> None:
    """Add what the files beside a product say. `url` is one of its bands."""
    name = file_name(url)
    folder = url.removesuffix(name)
    safe_root = re.split(r"GRANULE[/\\]", folder)[0]
    planet_id = name.partition("_3B_")[0] + "_3B_"
    for other in neighbours:
        other_name = file_name(other)
        other_folder = other.removesuffix(other_name)
        is_own_planet = other_name.startswith(planet_id)
        try:
            if SAFE_METADATA.search(other_name) and other_folder == safe_root:
                _read_safe(product, other)
            elif LANDSAT_METADATA.search(other_name) and other_folder == folder:
                if name.startswith(LANDSAT_METADATA.sub("", other_name)):
                    _read_landsat(product, other)
            elif is_own_planet and re.search(r"AnalyticMS.*metadata.*\.xml$", other_name):
                _read_planet(product, other, name)
        except (ElementTree.ParseError, KeyError, ValueError, ZeroDivisionError) as error:
            raise SceneError(
                f"{shown(other)} is damaged ({error}). Download the product again."
            ) from error
        if not other_name.lower().endswith((".tif", ".tiff", ".jp2")):
            continue
        image_name = re.sub(r"_udm2?(?=[_.])", "", other_name)
        is_own = is_own_planet or (image_name == name and other_folder == folder)
        is_own |= safe_root != folder and other.startswith(safe_root)
        for marker, flags in FLAG_FILES.items():
            if is_own and re.search(marker, other_name) and len(flags) > len(product.flags):
                raster = FileRaster(other)
                product.flags = [Band(raster, index, flag) for index, flag in flags.items()]


def _read_safe(product: Product, url: str) -> None:
    product.clues = f"Sentinel-2\n{product.clues}"
    if product.in_one_file:  # the true-colour image, which has a scaling of its own
        return
    elements = ElementTree.fromstring(read_bytes(url)).iter()
    # The offset is listed for each band, and is the same for all.
    tags = {e.tag.rpartition("}")[2]: e.text.strip() for e in elements if e.text}
    calibration = sentinel2_calibration(tags, complete=True)
    if calibration is None:
        raise ValueError("no processing baseline")
    _calibrate(product, url, [calibration] * len(product.bands))
    if "PRODUCT_START_TIME" in tags:
        product.acquired = datetime.fromisoformat(tags["PRODUCT_START_TIME"])


def _read_landsat(product: Product, url: str) -> None:
    pairs = re.findall(r'(\w+)\s*=\s*"?([^"\r\n]*)', read_bytes(url).decode("latin-1"))
    fields = dict(reversed(pairs))  # a Level-2 file goes on to describe its Level-1 source
    product.clues = f"{fields.get('SPACECRAFT_ID', '')}\n{product.clues}"
    if fields.get("SENSOR_ID") == "MSS":
        raise SceneError(f"{product.name} is from Landsat's MSS, which has no blue band.")

    def calibration(band: Band) -> Calibration | None:
        number = band_key(band.name).removeprefix("b")
        if fields.get("PROCESSING_LEVEL", "").startswith("L2"):
            return LANDSAT_LEVEL2
        if f"REFLECTANCE_MULT_BAND_{number}" not in fields:
            return None
        sun = math.sin(math.radians(float(fields["SUN_ELEVATION"])))
        gain, bias = (float(fields[f"REFLECTANCE_{k}_BAND_{number}"]) for k in ("MULT", "ADD"))
        return Calibration(gain / sun, bias / sun)

    _calibrate(product, url, [calibration(band) for band in product.bands])
    if "DATE_ACQUIRED" in fields:
        time = fields.get("SCENE_CENTER_TIME", "00:00:00")[:8]
        acquired = datetime.fromisoformat(f"{fields['DATE_ACQUIRED']}T{time}")
        product.acquired = acquired.replace(tzinfo=UTC)


def _read_planet(product: Product, url: str, image_name: str) -> None:
    if "AnalyticMS" not in image_name or "_SR" in image_name or "_toar" in image_name:
        return  # the coefficients are for radiance alone
    root = ElementTree.fromstring(read_bytes(url))
    gains = [float(e.text or "") for e in root.iterfind(".//{*}reflectanceCoefficient")]
    if len(gains) == len(product.bands):
        _calibrate(product, url, [Calibration(gain) for gain in gains])


def _calibrate(product: Product, url: str, calibrations: list[Calibration | None]) -> None:
    header = product.main_band.header
    if header.calibration or header.dtype.startswith("float"):
        return  # made from the product by other software, and saved beside it
    pairs = zip(product.bands, calibrations, strict=True)
    product.bands = [replace(band, given_calibration=calibration) for band, calibration in pairs]
    product.calibrated_by = file_name(url)
    product.original = product.main_band.raster.name.lower().endswith(".jp2")
