"""SNAP's products. Their bands' names and scaling are in a DIMAP document that GDAL does not read.

In BEAM-DIMAP it is a .dim file beside a folder of ENVI bands, and in a GeoTIFF it is a private tag.
"""

from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from rsmap.core.errors import SceneError
from rsmap.io.urls import is_local
from rsmap.scene.product import Product
from rsmap.scene.raster import Band, Calibration
from rsmap.scene.sensors import band_key

DIMAP_TAG = 65000


def add_dimap(product: Product) -> None:
    """Add what SNAP says of a local product, if SNAP wrote it."""
    url = product.main_band.raster.url
    if not is_local(url):
        return
    path = Path(url)
    try:
        if path.parent.suffix == ".data" and (dim := path.parent.with_suffix(".dim")).is_file():
            _describe(product, dim.read_bytes(), dim.name)
        elif _may_be_tagged(product, path) and (document := _tag_of(path)):
            _describe(product, document, "SNAP's metadata")
    except (ElementTree.ParseError, ValueError) as error:
        raise SceneError(
            f"SNAP's metadata of {product.name} is damaged ({error}). Export it again."
        ) from error


def _may_be_tagged(product: Product, path: Path) -> bool:
    is_unnamed = product.in_one_file and len(product.bands) > 2 and not any(product.names)
    is_tiff = path.suffix.lower() in (".tif", ".tiff")
    return is_unnamed and is_tiff and product.main_band.header.dtype != "uint8"


def _tag_of(path: Path) -> str | None:
    import tifffile

    try:
        with tifffile.TiffFile(path) as file:
            document = file.pages.first.tags.valueof(DIMAP_TAG)
    except tifffile.TiffFileError:  # another format under this name
        return None
    return document if isinstance(document, str) and "<Dimap_Document" in document else None


def _describe(product: Product, document: str | bytes, source: str) -> None:
    root = ElementTree.fromstring(document)
    listed = root.findall("Image_Interpretation/Spectral_Band_Info")
    bands = product.bands
    if product.in_one_file:
        if len(listed) != len(bands):  # bands that are computed on the fly are not stored
            listed = [about for about in listed if not _is_computed(about)]
        if len(listed) != len(bands):
            return
        bands = [
            replace(band, name=about.findtext("BAND_NAME", ""))
            for band, about in zip(bands, listed, strict=True)
        ]
    by_key = {band_key(about.findtext("BAND_NAME", "")): about for about in listed}
    product.bands = [_described(band, by_key.get(band_key(band.name))) for band in bands]
    product.calibrated_by = source
    product.clues += "\n" + root.findtext("Production/PRODUCT_TYPE", "")


def _is_computed(about: ElementTree.Element) -> bool:
    return about.findtext("VIRTUAL_BAND") == "true" or about.find("Filter_Band_Info") is not None


def _described(band: Band, about: ElementTree.Element | None) -> Band:
    if about is None:
        return band
    scale, offset = about.findtext("SCALING_FACTOR", "1"), about.findtext("SCALING_OFFSET", "0")
    if (calibration := Calibration(float(scale), float(offset))) != (1, 0):
        band = replace(band, given_calibration=calibration)
    if about.findtext("NO_DATA_VALUE_USED") == "true":
        band = replace(band, given_nodata=float(about.findtext("NO_DATA_VALUE", "0")))
    return band
