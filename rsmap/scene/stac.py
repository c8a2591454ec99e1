"""A STAC Item as a product."""

import json
import math
import os
import zlib
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Self
from urllib.parse import urljoin

from rsmap.core.choices import RGB
from rsmap.core.errors import SceneError
from rsmap.io.storage import read_bytes
from rsmap.io.urls import file_name, is_remote, shown
from rsmap.scene.file_raster import FileRaster
from rsmap.scene.offset import claim_of
from rsmap.scene.optional_bands import OPTIONAL_BANDS
from rsmap.scene.product import Product
from rsmap.scene.quality import QUALITY_BANDS
from rsmap.scene.raster import Band, Calibration, bands_of
from rsmap.scene.sensors import (
    PRODUCT_FOLDER,
    band_key,
    meaning_of,
    sensor_named_in,
    sentinel2_calibration,
)

NOT_DATA = {"thumbnail", "overview", "metadata", "visual"}
KNOWN_KEYS = {*RGB, *OPTIONAL_BANDS, *QUALITY_BANDS}


@dataclass(frozen=True)
class PackedItem:
    """An Item that waits its turn, compressed: a search finds thousands."""

    content: bytes
    url: str
    name: str
    stem: str

    @classmethod
    def of(cls, item: dict[str, Any], url: str, name: str, stem: str) -> Self:
        return cls(zlib.compress(json.dumps(item).encode()), url, name, stem)

    def unpacked(self) -> dict[str, Any]:
        return json.loads(zlib.decompress(self.content))

    def product(self) -> Product:
        return item_product(self.unpacked(), self.url, self.name)


def read_item(url: str) -> Product:
    try:
        item = json.loads(read_bytes(url))
    except ValueError as error:
        raise SceneError(f"{shown(url)} is not JSON, so not a STAC Item.") from error
    return item_product(item, url)


def item_product(item: Any, url: str = "", name: str = "") -> Product:
    name = name or shown(url) or "the STAC Item"
    try:
        return _product(item, url, name)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise SceneError(
            f"{name} is not a STAC Item with assets ({error!r}). Of a catalogue, give one Item, "
            "or search it with --aoi and --dates."
        ) from error


def _product(item: dict[str, Any], url: str, name: str) -> Product:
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
    names = [file_name(asset["href"]) for asset in data.values()]
    folders = {f for asset in data.values() for f in PRODUCT_FOLDER.findall(shown(asset["href"]))}
    lines = properties.get("platform"), f"{item['id']} {item.get('collection') or ''}"
    clues = "\n".join([*filter(None, lines), " ".join([*sorted(folders), *names])])
    bands = _bands(data, url, sensor_named_in(clues))
    if not bands:
        raise SceneError(f"{name} has no GeoTIFF or JPEG 2000 asset.")
    if by_baseline and data is not rasters:
        bands = [replace(b, given_calibration=b.given_calibration or by_baseline) for b in bands]
    when = properties.get("datetime") or properties.get("start_datetime")
    return Product(
        name,
        bands,
        clues,
        calibrated_by="the STAC Item",
        offset_claim=claim_of(properties, item.get("collection")),
        acquired=datetime.fromisoformat(when) if when else None,
    )


def _bands(assets: dict[str, Any], url: str, sensor: str | None) -> list[Band]:
    """Where a band is offered twice, the finer one wins, and then the GeoTIFF."""

    def meaning(name: str | None) -> str:
        return meaning_of(band_key(name or ""), sensor)

    fields = {key: _band_fields(asset) for key, asset in assets.items()}
    alone = {meaning(_band_name(key, listed)) for key, listed in fields.items() if len(listed) < 2}
    bands: dict[str, Band] = {}
    for key in sorted(assets, key=lambda key: _preference(key, assets[key])):
        raster, listed = FileRaster(resolve(assets[key]["href"], url)), fields[key]
        if len(listed) < 2 and len(assets) > 1:  # its file is not opened unless the band is used
            found = [_described(Band(raster, 0, _band_name(key, listed)), next(iter(listed), {}))]
        elif len(assets) > 1 and {meaning(_band_name("", [f])) for f in listed} <= alone:
            continue
        else:
            found = _stacked(raster, listed)
        for band in found:
            bands.setdefault(meaning(band.name) or f"{key} {band.index}", band)
    return list(bands.values())


def _band_name(key: str, listed: list[dict[str, Any]]) -> str:
    fields, key = next(iter(listed), {}), key.removesuffix("-jp2")
    says_enough = meaning_of(band_key(key), None) in KNOWN_KEYS or band_key(key)[1:2].isdigit()
    return key if says_enough else _common_name(fields) or fields.get("name") or key


def _stacked(raster: FileRaster, listed: list[dict[str, Any]]) -> list[Band]:
    own = bands_of(raster)
    if 1 < len(listed) != len(own):
        raise SceneError(f"{raster.name} has {len(own)} bands, but its Item lists {len(listed)}.")
    if len(listed) != len(own):  # fields of the whole asset
        listed = [{**(listed[0] if listed else {}), "name": "", "common_name": ""}] * len(own)
    return [
        _described(replace(band, name=_common_name(f) or band.name or f.get("name") or ""), f)
        for band, f in zip(own, listed, strict=True)
    ]


def _common_name(fields: dict[str, Any]) -> str | None:
    """Three of Sentinel-2's bands share `rededge`, so a number says more."""
    is_numbered = any(map(str.isdigit, fields.get("name") or ""))
    name = fields.get("common_name")
    return None if name == "rededge" and is_numbered else name


def _described(band: Band, fields: dict[str, Any]) -> Band:
    declared = Calibration(float(fields.get("scale", 1)), float(fields.get("offset", 0)))
    nodata = None if fields.get("nodata") is None else float(fields["nodata"])
    return replace(
        band, given_calibration=None if declared == (1, 0) else declared, given_nodata=nodata
    )


def _preference(key: str, asset: dict[str, Any]) -> tuple[float, bool, str]:
    """`gsd` comes last, since it is the sensor's resolution even in a resampled file."""
    sizes = (
        next(iter(_band_fields(asset)), {}).get("spatial_resolution"),
        asset.get("raster:spatial_resolution"),
        next(iter(asset.get("proj:transform") or ()), None),
        asset.get("gsd"),
    )
    return abs(next(filter(None, sizes), math.inf)), "jp2" in asset.get("type", ""), key


def _band_fields(asset: dict[str, Any]) -> list[dict[str, Any]]:
    """Each band's fields without their prefixes, from STAC 1.0's lists or STAC 1.1's."""
    lists = [asset.get(key, []) for key in ("eo:bands", "raster:bands", "bands")]
    shared = {k: asset[k] for k in ("raster:scale", "raster:offset", "nodata") if k in asset}
    merged = [dict(shared) for _ in range(max(*map(len, lists), bool(shared)))]
    for entries in lists:
        for fields, entry in zip(merged, entries, strict=False):
            fields.update(entry)
    return [{key.rpartition(":")[2]: value for key, value in fields.items()} for fields in merged]


def resolve(href: str, item_url: str) -> str:
    if is_remote(href):
        return href
    if item_url.startswith("s3://"):
        return "s3" + urljoin("http" + item_url[2:], href)[4:]
    if is_remote(item_url):
        return urljoin(item_url, href)
    return os.path.normpath(Path(item_url).parent / href.removeprefix("file://"))
