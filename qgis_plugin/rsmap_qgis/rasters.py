"""A raster layer as rsmap must read it: with what was set in QGIS, and without its credentials."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from osgeo import gdal
from qgis.core import QgsProcessingException, QgsProviderRegistry, QgsRasterLayer

EXPORT = "Export it as a GeoTIFF, and use that."


class Raster(NamedTuple):
    path: str
    credentials: dict[str, str]
    """For the command's environment."""
    nodata: float | None
    """For --nodata."""


def raster_of(layer: QgsRasterLayer, scratch: Path, takes_nodata: bool) -> Raster:
    """The file itself where that will do, since a VRT loses the product's files beside it."""
    provider, registry = layer.dataProvider(), QgsProviderRegistry.instance()
    parts = registry.decodeUri("gdal", provider.dataSourceUri(True))
    credentials = {name: str(x) for name, x in parts.pop("credentialOptions", {}).items()}
    options = parts.pop("openOptions", [])
    path = registry.encodeUri("gdal", parts)
    path = str(Path(path).absolute()) if Path(path).exists() else path

    is_moved = layer.crs().isValid() and layer.crs() != provider.crs()
    added = _added_nodata(layer)
    has_own = provider.sourceHasNoDataValue(1) and provider.useSourceNoDataValue(1)
    own = provider.sourceNoDataValue(1) if has_own else None
    # --nodata takes the place of the file's value. NaN is nodata whatever it says.
    option_will_do = takes_nodata and (own is None or own == added or math.isnan(own))
    if not (is_moved or options) and (added is None or option_will_do):
        return Raster(path, credentials, added)
    stem = Path(re.sub(r"\?.*|[\"*:<>|]", "", path)).stem
    vrt = scratch / f"{stem}.vrt"
    _write_vrt(vrt, path, options, layer.crs().toWkt() if is_moved else None)
    if added is not None:
        _add_nodata(vrt, added, own)
    return Raster(str(vrt), credentials, None)


def _added_nodata(layer: QgsRasterLayer) -> float | None:
    """The "additional no data value" of the layer's properties."""
    bands = range(1, layer.bandCount() + 1)
    spans = [span for band in bands for span in layer.dataProvider().userNoDataValues(band)]
    values = {x for span in spans for x in (span.min(), span.max()) if not math.isnan(x)}
    if len(values) > 1:
        raise QgsProcessingException(f"The layer has several added nodata values. {EXPORT}")
    return values.pop() if values else None


def _write_vrt(vrt: Path, path: str, options: list[str], crs: str | None) -> None:
    try:
        file = gdal.OpenEx(path, gdal.OF_RASTER, open_options=options)
        is_written = bool(file and gdal.Translate(str(vrt), file, format="VRT", outputSRS=crs))
    except RuntimeError:  # GDAL's message may hold a signed URL
        is_written = False
    if not is_written:
        raise QgsProcessingException(f"The layer's settings cannot be passed on. {EXPORT}")


def _add_nodata(vrt: Path, added: float, own: float | None) -> None:
    """Pixels that a VRT's source skips get the band's nodata value."""
    tree = ElementTree.parse(vrt)
    for band in tree.findall("VRTRasterBand"):
        for stated in band.findall("NoDataValue"):
            band.remove(stated)
        ElementTree.SubElement(band, "NoDataValue").text = f"{added if own is None else own:.17g}"
        for source in band.findall("*[SourceFilename]"):
            if source.tag == "SimpleSource":
                source.tag = "ComplexSource"
                ElementTree.SubElement(source, "NODATA").text = f"{added:.17g}"
    tree.write(vrt, encoding="utf-8")
