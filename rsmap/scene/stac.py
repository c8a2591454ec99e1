"""A STAC Item as a product."""

import json
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from rsmap.errors import SceneError
from rsmap.scene.addresses import is_remote, read_bytes, shown
from rsmap.scene.file import FileRaster
from rsmap.scene.product import Product
from rsmap.scene.raster import Band, Calibration, bands_of
from rsmap.scene.sensors import QUALITY_BANDS, RGB, band_key, sentinel2_calibration

NOT_DATA = {"thumbnail", "overview", "metadata", "visual"}


def read_item(address: str) -> Product:
    try:
        item = json.loads(read_bytes(address))
    except ValueError as error:
        raise SceneError(f"{shown(address)} is not JSON, so not a STAC Item.") from error
    return item_product(item, address)


def item_product(item: Any, address: str = "") -> Product:
    name = shown(address) or "the STAC Item"
    try:
        return _product(item, address, name)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise SceneError(
            f"{name} is not a STAC Item with assets. For a catalogue, give one of its Items."
        ) from error


def _product(item: dict[str, Any], address: str, name: str) -> Product:
    properties = item["properties"]
    baseline = properties.get("s2:processing_baseline") or (
        properties.get("processing:version")
        if "sentinel-2" in str(properties.get("platform"))
        else None
    )
    by_baseline = sentinel2_calibration({"PROCESSING_BASELINE": baseline}) if baseline else None
    rasters = {
        key: asset
        for key, asset in item["assets"].items()
        if any(kind in asset.get("type", "tiff") for kind in ("tiff", "jp2"))
    }
    data = {k: a for k, a in rasters.items() if not NOT_DATA & {k, *a.get("roles", ())}} or rasters
    bands: dict[str, Band] = {}
    # Where a band is offered twice, the finer one wins, and then the GeoTIFF.
    for key, asset in sorted(data.items(), key=lambda entry: _preference(*entry)):
        raster = FileRaster(_resolve(asset["href"], address))
        listed = _band_fields(asset)
        if len(listed) <= 1 and len(data) == 1:
            bands = {str(band.index): band for band in bands_of(raster)}
            break
        for index, fields in enumerate(listed or [{}]):
            title = fields.get("common_name") or fields.get("name") or key
            if len(listed) <= 1 and band_key(key) in (*RGB, "nir", *QUALITY_BANDS):
                title = key
            declared = "scale" in fields and Calibration(fields["scale"], fields.get("offset", 0))
            nodata = None if fields.get("nodata") is None else float(fields["nodata"])
            bands.setdefault(band_key(title), Band(raster, index, title, declared or None, nodata))
    if not bands:
        raise SceneError(f"{name} has no GeoTIFF or JPEG 2000 asset.")
    if by_baseline and data is not rasters:
        bands = {
            key: replace(band, given_calibration=band.given_calibration or by_baseline)
            for key, band in bands.items()
        }
    when = properties.get("datetime") or properties.get("start_datetime")
    clues = [item["id"], item.get("collection"), properties.get("platform")]
    return Product(
        name,
        list(bands.values()),
        clues=" ".join([*filter(None, clues), *{band.raster.name for band in bands.values()}]),
        calibrated_by="the STAC Item",
        offset_said_removed=bool(properties.get("earthsearch:boa_offset_applied")),
        acquired=datetime.fromisoformat(when) if when else None,
    )


def _preference(key: str, asset: dict[str, Any]) -> tuple[float, bool, str]:
    return asset.get("gsd", 0), "jp2" in asset.get("type", ""), key


def _band_fields(asset: dict[str, Any]) -> list[dict[str, Any]]:
    """Each band's fields without their prefixes, from STAC 1.0's lists or STAC 1.1's."""
    lists = [asset.get(key, []) for key in ("eo:bands", "raster:bands", "bands")]
    shared = {k: asset[k] for k in ("raster:scale", "raster:offset", "nodata") if k in asset}
    merged = [dict(shared) for _ in range(max(*map(len, lists), bool(shared)))]
    for entries in lists:
        for fields, entry in zip(merged, entries, strict=False):
            fields.update(entry)
    return [{key.rpartition(":")[2]: value for key, value in fields.items()} for fields in merged]


def _resolve(href: str, item_address: str) -> str:
    if is_remote(href):
        return href
    if item_address.startswith("s3://"):
        return "s3" + urljoin("http" + item_address[2:], href)[4:]
    if is_remote(item_address):
        return urljoin(item_address, href)
    return str(Path(item_address).parent / href.removeprefix("file://"))
