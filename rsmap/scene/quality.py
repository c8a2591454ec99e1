"""Products' own masks: what the codes of each kind of quality band mean."""

from collections.abc import Callable

import numpy as np

from rsmap.core.choices import CLOUD, NODATA, SNOW
from rsmap.core.errors import SceneError
from rsmap.scene.pixel_sample import sample_pixels
from rsmap.scene.product import Product
from rsmap.scene.raster import Band
from rsmap.scene.sensors import DIGITAL_EARTH_AUSTRALIA, HLS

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


def dea_fmask(codes: np.ndarray) -> dict[int, np.ndarray]:
    """Digital Earth Australia: nodata, clear, cloud, shadow, snow and water, from 0 up."""
    return {SNOW: codes == 4, CLOUD: (codes == 2) | (codes == 3), NODATA: codes == 0}


def cfmask(codes: np.ndarray) -> dict[int, np.ndarray]:
    """The Fmask program itself: clear, water, shadow, snow and cloud, from 0 up."""
    return {SNOW: codes == 3, CLOUD: (codes == 2) | (codes == 4), NODATA: codes == 255}


def pixel_qa(bits: np.ndarray) -> dict[int, np.ndarray]:
    """Landsat Collection 1 surface reflectance: fill, clear, water, shadow, snow and cloud."""
    return {SNOW: bits & 0b10000 > 0, CLOUD: bits & 0b101000 > 0, NODATA: bits & 1 > 0}


def qa60(bits: np.ndarray) -> dict[int, np.ndarray]:
    """Earth Engine's Sentinel-2: opaque cloud and cirrus. Any other bit is an export's fill."""
    return {CLOUD: np.isin(bits, (1 << 10, 1 << 11, 3 << 10))}


def cloud_probability(per_cent: np.ndarray) -> dict[int, np.ndarray]:
    return {CLOUD: (per_cent >= 50) & (per_cent <= 100)}


def udm(bits: np.ndarray) -> dict[int, np.ndarray]:
    """Planet's older mask: fill and cloud, from bit 0."""
    return {CLOUD: bits & 0b10 > 0, NODATA: bits & 1 > 0}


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
    "pixelqa": pixel_qa,
    "fmask": fmask,
    "oafmask": dea_fmask,
    "cfmask": cfmask,
    "udm": udm,
    # Earth Engine's
    "qa60": qa60,
    "mskclassiopaque": cloud_flag,
    "mskclassicirrus": cloud_flag,
    "mskclassisnowice": snow_flag,
    "mskcldprb": cloud_probability,
    # SNAP's
    "qualitysceneclassification": scene_classification,
    "bopaqueclouds": cloud_flag,
    "bcirrusclouds": cloud_flag,
    "bsnowandiceareas": snow_flag,
    # Sentinel Hub's
    "clm": cloud_flag,
    "datamask": alpha,
    "snowflag": snow_flag,
    "cloudflag": cloud_flag,
    "alpha": alpha,
}


def codes_of(product: Product, band: Band, kind: str, mask_clouds: bool) -> str | None:
    """The key in QUALITY_BANDS for a band. Three sets of codes go by the name Fmask."""
    if kind != "fmask" or HLS.search(product.clues):
        return kind
    if DIGITAL_EARTH_AUSTRALIA.search(" ".join([product.clues, *product.names])):
        return "oafmask"
    values = sample_pixels([[band]], keep_zeros=True)
    if ((values > 5) & (values < 255)).any():  # only bits go so high
        return kind
    if not mask_clouds:
        return None
    raise SceneError(
        f"{product.name} has a band {band.name}, whose codes differ between providers. Name it "
        "oa_fmask for Digital Earth Australia's or cfmask for the Fmask program's, start the "
        "file's name with HLS.S30 or HLS.L30 for HLS, or pass --clouds off."
    )
