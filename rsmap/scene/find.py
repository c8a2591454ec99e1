"""From what the user gave to the products in it: files, folders, archives, Items and arrays."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from rsmap.core.errors import SceneError
from rsmap.io.storage import list_files
from rsmap.io.urls import absolute, file_name, is_local, is_remote, path_or_url, printable, shown
from rsmap.scene.band_files import band_sets
from rsmap.scene.file_raster import UNREADABLE, FileRaster
from rsmap.scene.offset import claim_of
from rsmap.scene.product import Product, main_band
from rsmap.scene.raster import Raster, bands_of
from rsmap.scene.sensors import PRODUCT_FOLDER
from rsmap.scene.snap import add_dimap
from rsmap.scene.stac import PackedItem, item_product, read_item
from rsmap.scene.vendors import LANDSAT_METADATA, SAFE_METADATA, add_metadata

MAX_FILES = 20_000
PHOTO_SUFFIXES = ".jpg", ".jpeg", ".png"
RASTER_SUFFIXES = ".tif", ".tiff", ".jp2", ".vrt", ".img", ".ntf", *PHOTO_SUFFIXES, *UNREADABLE
NETCDF_SUFFIXES = ".nc", ".nc4"
ENVI_SUFFIXES = ".bsq", ".bil", ".bip"
ZARR_ROOT = re.compile(r"(?<=\.zarr)[/\\](zarr\.json|\.zgroup)$", re.I)
"""Among a folder's files, this one stands for a whole store."""
NOT_IMAGERY = re.compile(
    r"QI_DATA|tie_point_grids|__MACOSX|[/\\]\.rsmap-|[/\\]\.[^/\\]*$"
    r"|_(landcover|confidence|probabilities|count)\.tif$|(_udm2?[_.]|_thumb_|_ST_B\d+\.)[^/\\]*$",
    re.I,
)
PREVIEW = re.compile(r"(?<![a-z])(TCI|PVI)(?![a-z])|true.?colou?r|visual|preview", re.I)
SENSOR_TAGS = ("SPACECRAFT_NAME", "SPACECRAFT_ID", "PRODUCT_URI", "SATELLITE", "platform")


@dataclass(frozen=True)
class Listed:
    """A scene whose files are known already, so that no folder need be listed again."""

    name: str
    stem: str
    rasters: tuple[str, ...]
    metadata: tuple[str, ...]


@dataclass(frozen=True)
class Found:
    """A scene whose products are known already."""

    products: tuple[Product, ...]
    stem: str


def find_products(source: Any, mosaic: bool) -> tuple[list[Product], str]:
    """The products in `source`, one unless it is a mosaic, and a stem for naming the results."""
    if isinstance(source, Found):
        return list(map(copy, source.products)), source.stem
    products, stem = all_products(source, mosaic)
    if any(product.in_series for product in products):
        raise SceneError(
            f"{stem} has a time axis. Select one date, or map them all with `rsmap classify`."
        )
    if len(products) > 1 and not (mosaic or isinstance(source, Listed)):
        raise SceneError(
            f"{stem} holds {len(products)} scenes, such as {products[0].name} and "
            f"{products[1].name}. Give one of them, or pass --mosaic to map them as one."
        )
    return products, stem


def all_products(source: Any, mosaic: bool) -> tuple[list[Product], str]:
    """They may be tiles or dates."""
    if isinstance(source, Listed):
        rasters = [file for given in source.rasters for file in _dimap_bands(given) or [given]]
        return _described(source.name, rasters, source.metadata, mosaic), source.stem
    if isinstance(source, PackedItem):
        return [source.product()], source.stem
    if _is_instance(source, "xarray", "DataArray") or _is_instance(source, "xarray", "Dataset"):
        from rsmap.scene.array_raster import time_steps

        return list(map(_stack, time_steps(source))), "scene"
    if _is_instance(source, "pystac", "Item"):
        item, url = source.to_dict(transform_hrefs=False), source.get_self_href() or ""
        return [item_product(item, url, "" if url else source.id)], safe_stem(source.id)
    if isinstance(source, dict) and "stac_version" in source and "id" in source:
        return [item_product(source, "", source["id"])], safe_stem(source["id"])
    is_many = isinstance(source, list | tuple) or _is_instance(source, "pystac", "ItemCollection")
    given = list(source) if is_many else [source]
    if not given or not (is_many or isinstance(source, str | os.PathLike)):
        raise SceneError(
            "A scene is a path or URL, a STAC Item, an xarray object or a list of them, "
            f"not {type(source).__name__ if given else 'an empty list'}."
        )
    if not all(isinstance(entry, str | os.PathLike) for entry in given):
        each, stems = zip(*(all_products(entry, mosaic) for entry in given), strict=True)
        return list(chain(*each)), stems[0] if len(set(stems)) == 1 else _shared_start(stems)
    urls = [path_or_url(entry) for entry in given]
    items = [url for url in urls if file_name(url).lower().endswith((".json", ".geojson"))]
    files = [url for url in urls if url not in items]
    products = _products_in(files, mosaic) if files else []
    return products + list(map(read_item, dict.fromkeys(items))), stem_of(urls)


def _products_in(urls: list[str], mosaic: bool) -> list[Product]:
    files: list[str] = []
    rasters: list[str] = []
    for url in map(envi_data, urls):
        listed = None if _store_of(url) else _files_described_by(url) or list_files(url)
        files += [absolute(url)] if listed is None else listed
        rasters += files[-1:] if listed is None else _imagery_among(listed)
    rasters = list(dict.fromkeys(rasters))
    if not rasters:
        raise SceneError(f"{_title(urls)} holds no GeoTIFF, JPEG 2000 or other raster.")
    if len(rasters) > MAX_FILES:
        raise SceneError(f"{_title(urls)} holds over {MAX_FILES:,} rasters. Map it in parts.")
    neighbours = {*files, *local_neighbours(rasters)}
    products = _described(_title(urls), rasters, neighbours, mosaic or len(urls) > 1)
    is_plain = not any(product.in_series for product in products)
    if len(products) > 1 and not mosaic and is_plain and all(len(p.bands) == 1 for p in products):
        bands = [product.bands[0] for product in products]
        if len({band.raster.header.grid for band in bands}) == 1:
            products = [Product(_title(urls), bands)]
    return products


def _described(
    title: str, rasters: Sequence[str], neighbours: Iterable[str], keep_stacks: bool
) -> list[Product]:
    products = _group(rasters, keep_stacks)
    metadata = sorted(filter(_may_be_metadata, neighbours))
    for product in products:
        add_metadata(product, product.main_band.raster.url, metadata)
        add_dimap(product)
    if len(products) == 1 and not products[0].in_one_file:
        products[0].name = title
    return products


def _group(rasters: Sequence[str], keep_stacks: bool) -> list[Product]:
    """Sets of band files, and other files each alone. Beside a set, those are mostly previews."""
    sets = band_sets(rasters)
    products = [Product(name, bands, _clues(main_band(bands).raster)) for name, bands in sets]
    if not sets:
        return [_stack(raster) for url in rasters for raster in _open(url)]
    used = {band.raster.url for _, bands in sets for band in bands}
    names = {url: file_name(url) for url in rasters if url not in used}
    stacks = (
        _stack(raster)
        for url, name in names.items()
        if (keep_stacks or len(sets) > 1)
        and not (PREVIEW.search(name) or name.lower().endswith(PHOTO_SUFFIXES))
        for raster in _open(url)
    )
    return products + [stack for stack in stacks if len(stack.bands) >= 3]


def _open(url: str) -> Sequence[Raster]:
    """xarray reads what has a variable for each band, and GDAL the rest."""
    if store := _store_of(url):
        from rsmap.scene.array_raster import open_store

        return open_store(store)
    return [FileRaster(url)]


def _store_of(url: str) -> str | None:
    """The NetCDF file or Zarr store at a local path."""
    path = Path(ZARR_ROOT.sub("", url))
    is_file = path.name.lower().endswith((*NETCDF_SUFFIXES, ".zarr.zip")) and path.is_file()
    is_store = is_file or any((path / name).is_file() for name in ("zarr.json", ".zgroup"))
    return str(path.absolute()) if is_local(url) and is_store else None


def envi_data(url: str) -> str:
    """ENVI's header stands for the file that it describes."""
    if not (is_local(url) and url.lower().endswith(".hdr")):
        return url
    beside = (url[:-4] + suffix for suffix in ("", ".img", ".dat", *ENVI_SUFFIXES))
    return next((file for file in beside if Path(file).is_file()), url)


def _imagery_among(files: list[str]) -> list[str]:
    """NetCDF and Zarr beside other rasters are mostly other data, such as weather."""
    rasters = list(filter(is_imagery, files))
    others = [
        file
        for file in rasters
        if not (file.lower().endswith(NETCDF_SUFFIXES) or ZARR_ROOT.search(file))
    ]
    return others or rasters


def _stack(raster: Raster) -> Product:
    claim, bands = claim_of(raster.header.tags), bands_of(raster)
    return Product(raster.name, bands, _clues(raster), offset_claim=claim, acquired=raster.acquired)


def _clues(raster: Raster) -> str:
    """The file's tags, and then its name."""
    path, tags = shown(raster.url), raster.header.tags
    stated = [tags.get(tag, "") for tag in SENSOR_TAGS]
    stated += ["HLS_PROCESSING_TIME"] * ("HLS_PROCESSING_TIME" in tags)
    return " ".join(stated) + "\n" + " ".join([*PRODUCT_FOLDER.findall(path), file_name(path)])


def _files_described_by(url: str) -> list[str] | None:
    """A product's metadata file stands for the product."""
    path = Path(url).absolute()
    if is_remote(url) or not path.is_file():
        return None
    if SAFE_METADATA.search(path.name):
        return list_files(str(path.parent))
    if LANDSAT_METADATA.search(path.name):
        prefix = LANDSAT_METADATA.sub("", path.name)
        return sorted(str(file) for file in path.parent.iterdir() if file.name.startswith(prefix))
    return _dimap_bands(url) or None


def _dimap_bands(url: str) -> list[str]:
    """Those in the folder that SNAP writes beside a .dim file."""
    if not (is_local(url) and url.endswith(".dim")):
        return []
    return sorted(map(str, Path(url).absolute().with_suffix(".data").glob("*.img")))


def local_neighbours(rasters: list[str]) -> list[str]:
    """Files beside the given ones, and at the root of a SAFE folder that they are in."""
    folders = {Path(url).parent for url in rasters if not is_remote(url)}
    folders |= {up.parent for folder in folders for up in folder.parents if up.name == "GRANULE"}
    return [str(file) for folder in folders for file in folder.glob("*")]


def is_imagery(url: str) -> bool:
    return has_raster_format(url) and not NOT_IMAGERY.search(ZARR_ROOT.sub("", url))


def has_raster_format(url: str) -> bool:
    name = file_name(url).lower()
    if ZARR_ROOT.search(url) or name.endswith(NETCDF_SUFFIXES):
        return is_local(url)
    is_raster = name.endswith((*RASTER_SUFFIXES, *ENVI_SUFFIXES))
    if not is_raster and is_local(url) and (name.endswith(".dat") or "." not in name):
        is_raster = any(Path(f"{base}.hdr").is_file() for base in (url, url[:-4]))
    return is_raster


def _may_be_metadata(url: str) -> bool:
    name = file_name(url)
    return not name.startswith(".") and bool(re.search(r"MT[DL][_.]|metadata|CLASSI|_udm", name))


def _is_instance(source: Any, module: str, name: str) -> bool:
    """`isinstance`, without importing a module that the caller has not."""
    return module in sys.modules and isinstance(source, getattr(sys.modules[module], name))


def _title(urls: list[str]) -> str:
    return shown(urls[0]) + (f" (and {len(urls) - 1} more)" if urls[1:] else "")


def stem_of(urls: list[str]) -> str:
    """The file's or folder's name; for several files, what their names share, or their folder."""
    first = urls[0] if is_remote(urls[0]) else os.path.abspath(urls[0])  # noqa: PTH100
    first = ZARR_ROOT.sub("", first)
    name = file_name(first)
    if len(urls) == 1 and (Path(first).exists() or not re.search(r"[*?\[]", name)):
        if SAFE_METADATA.search(name):
            name = Path(first).parent.name
        endings = r"(\.SAFE|_MTL|\.tar|\.zarr)?(\.[a-z]\w{1,6})?$"
        return safe_stem(
            re.sub(
                r"\.(SAFE|zarr|data)$" if Path(first).is_dir() else endings, "", name, flags=re.I
            )
        )
    names = [re.split(r"[*?\[]", file_name(url))[0] for url in urls]
    return _shared_start(names, file_name(shown(first).removesuffix(name)))


def _shared_start(names: Sequence[str], otherwise: str = "") -> str:
    shared = os.path.commonprefix(names)  # noqa: RUF071 (names, not paths)
    return safe_stem(re.sub(r"(^|[_\-. ])[^_\-. ]*$", "", shared) or otherwise)


def safe_stem(name: str) -> str:
    return re.sub(r'[<>:"/\\|?*\x00-\x1f]', "_", printable(name)).strip(". ") or "scene"
