"""Which of many files belong to one scene. Mostly decided by names, so that a rerun is quick."""

import logging
import math
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import rasterio
from rasterio.errors import RasterioError

from rsmap.archive.entry import Entry, unsigned
from rsmap.core.choices import PROBABILITIES_TAG
from rsmap.core.errors import SceneError
from rsmap.core.grid import Box
from rsmap.io.urls import file_name, is_remote, shown
from rsmap.scene.band_files import named_sets
from rsmap.scene.file_raster import FileRaster
from rsmap.scene.find import NOT_IMAGERY, PHOTO_SUFFIXES, PREVIEW, ZARR_ROOT, Listed, stem_of
from rsmap.scene.raster import Header

log = logging.getLogger(__name__)

# Each pattern's first group is how the paths of the rasters that the file describes start.
COMPANIONS = (
    re.compile(r"(.*[/\\])(MTD_MSIL(1C|2A)\.xml|GRANULE[/\\].*CLASSI[^/\\]*)", re.I | re.S),
    re.compile(r"(.*)MTL\.txt", re.I | re.S),
    re.compile(r"(.*_3B_)[^/\\]*(metadata[^/\\]*\.xml|udm[^/\\]*)", re.I | re.S),
    re.compile(r"(.*)\.(aux\.xml|msk)", re.I | re.S),
    re.compile(
        r"(.*\.)(tfw|tifw|tiffw|jgw|jpgw|jpegw|pgw|pngw|j2w|jp2w|wld|prj|rpb|hdr)", re.I | re.S
    ),
)
IGNORED = re.compile(r"(\.(xml|ovr|qml|qgz|aux|html|md|pdf)|_MTL\.json|_ANG\.txt)$", re.I)
QUALITY_FOLDER = re.compile(r"[/\\]GRANULE[/\\].*QI_DATA[/\\]", re.I)
PRODUCT_LAYER = re.compile(r"_udm|_thumb_(large|small)\.|_ST_B\d", re.I)
OPENERS, PRODUCTS_TRIED = 16, 3
SAFE = re.compile(r"([^/\\]+)\.SAFE[/\\]", re.I)


def is_companion(path: str) -> bool:
    return bool(IGNORED.search(path)) or _described_by(path) is not None


def group_files(
    origins: Mapping[str, str], files: Mapping[str, str], as_one: str | None
) -> list[Entry]:
    """`origins` has the rasters, and `files` their metadata too. `as_one` names a mosaic of all."""
    rasters = _without_layers(list(origins))
    companions = defaultdict(list)
    for file in files:
        if (start := _described_by(file)) is not None:
            companions[start].append(file)

    def beside(path: str) -> list[str]:
        ends = [match.end() for match in re.finditer(r"[_./\\]|$", path)]
        return [file for end in ends for file in companions.get(path[:end], ())]

    def entry(key: str, stem: str, own: Sequence[str]) -> Entry:
        others = sorted({file for path in own for file in beside(path)})
        files_read = [*own, *others, *(file for path in own for file in _read_through(path))]
        source = Listed(shown(key), stem, tuple(own), tuple(others))
        versions = {file: files.get(file, "") for file in files_read}
        return Entry(key, stem, source, versions, origin=origins[own[0]])

    if as_one:
        return [entry(unsigned(as_one), stem_of([as_one]), rasters)] if rasters else []
    read = {file for path in rasters for file in _read_through(path) if file != path}
    rasters = [path for path in rasters if path not in read]
    sets = {key: [m.url for m in members] for key, members in named_sets(rasters).items()}
    with ThreadPoolExecutor(OPENERS) as pool:
        are_bands = pool.map(_are_bands, sets.values())
        sets = {key: own for (key, own), kept in zip(sets.items(), are_bands, strict=True) if kept}
        used = {path for own in sets.values() for path in own}
        products = {place(a) for a in used for place in (_folder, _safe_root)} - {None}
        firsts = defaultdict(list)
        for own in sets.values():
            firsts[_folder(own[0])].append(own[0])

        def is_extra(path: str) -> bool:
            if path.lower().endswith(PHOTO_SUFFIXES) and not beside(path):
                return True
            if _safe_root(path) in products:
                return True
            if _folder(path) not in products:
                return False
            if PREVIEW.search(file_name(path)) and _shows(path, firsts[_folder(path)]):
                return True
            return _bands_in(path) in (1, 2)

        others = [path for path in rasters if path not in used]
        extras = {a for a, extra in zip(others, pool.map(is_extra, others), strict=True) if extra}
    _note_left_out("Previews, layers that are no band, and images with no world file", extras)
    entries = [entry(unsigned(a), stem_of([a]), [a]) for a in others if a not in extras]
    for (start, ending), own in sets.items():
        safe = SAFE.search(own[0])
        entries.append(entry(f"{start}*{ending}", safe[1] if safe else stem_of(own), own))
    return entries


def _are_bands(files: list[str]) -> bool:
    """Else they are tiles, named such as B1, B2 and B3."""
    return bool(SAFE.search(files[0])) or _bands_in(files[0]) in (1, None)


def _described_by(path: str) -> str | None:
    if "_3B_" not in path and (mask := re.fullmatch(r"(.*)_udm2?\.tiff?", path, re.S)):
        return f"{mask[1]}."
    return next((match[1] for kind in COMPANIONS if (match := kind.fullmatch(path))), None)


def _without_layers(rasters: list[str]) -> list[str]:
    """A name such as a map's, a mask's or a thumbnail's only raises the question."""
    doubtful = [path for path in rasters if NOT_IMAGERY.search(ZARR_ROOT.sub("", path))]
    with ThreadPoolExecutor(OPENERS) as pool:
        answers = zip(doubtful, pool.map(_is_layer, doubtful), strict=True)
        layers = {path for path, is_layer in answers if is_layer}
    _note_left_out("Maps, masks and thumbnails", layers)
    return [path for path in rasters if path not in layers]


def _is_layer(path: str) -> bool:
    if QUALITY_FOLDER.search(path):
        return True
    if (
        header := _header(path, expand_palette=False)
    ) is None:  # a product's own layer, or a scene that must fail
        return bool(PRODUCT_LAYER.search(file_name(path)))
    if PROBABILITIES_TAG in header.tags:
        return True
    is_udm2 = [band.dtype for band in header.bands] == ["uint8"] * 8
    return len(header.bands) < 3 or (is_udm2 and "_udm" in file_name(path).lower())


def _shows(preview: str, products: Sequence[str]) -> bool:
    """Whether it is of one of these products' ground. The likest names are tried first."""
    if (header := _header(preview)) is None:
        return True
    alike = sorted(products, key=lambda own: -len(os.path.commonprefix([own, preview])))  # noqa: RUF071
    for product in filter(None, map(_header, alike[:PRODUCTS_TRIED])):
        with suppress(SceneError):
            box, whole = header.grid.footprint_in(product.grid), product.grid.box
            if math.prod(box.clip(whole).shape) > 0.9 * math.prod(Box.around([box, whole]).shape):
                return True
    return False


def _note_left_out(what: str, paths: set[str]) -> None:
    if paths:
        log.info("%s, left out: %d, such as %s.", what, len(paths), shown(min(paths)))


def _header(path: str, expand_palette: bool = True) -> Header | None:
    with suppress(SceneError):  # it then fails as a scene, with its cause
        return FileRaster(path, expand_palette).header
    return None


def _bands_in(path: str) -> int | None:
    return len(header.bands) if (header := _header(path)) else None


def _read_through(path: str) -> list[str]:
    if path.lower().endswith(".vrt") and not is_remote(path):
        with suppress(RasterioError), rasterio.open(path) as file:
            return list(map(os.path.normpath, file.files))
    return []


def _safe_root(path: str) -> str | None:
    return path[: safe.end()] if (safe := SAFE.search(path)) else None


def _folder(path: str) -> str:
    return shown(path).removesuffix(file_name(path))
