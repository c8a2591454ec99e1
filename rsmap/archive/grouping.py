"""Which of many files belong to one scene. Mostly decided by names, so that a rerun is quick."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import rasterio
from rasterio.errors import RasterioError

from rsmap.archive.entry import Entry, unsigned
from rsmap.core.errors import SceneError
from rsmap.io.urls import file_name, is_remote, shown
from rsmap.scene.band_files import named_sets
from rsmap.scene.file_raster import FileRaster
from rsmap.scene.find import PICTURES, PREVIEW, Listed, stem_of

log = logging.getLogger(__name__)

# Each pattern's first group is how the addresses of the rasters that the file describes start.
COMPANIONS = (
    re.compile(r"(.*[/\\])(MTD_MSIL(1C|2A)\.xml|GRANULE[/\\].*CLASSI[^/\\]*)", re.I | re.S),
    re.compile(r"(.*)MTL\.txt", re.I | re.S),
    re.compile(r"(.*_3B_)[^/\\]*(metadata[^/\\]*\.xml|udm2[^/\\]*)", re.I | re.S),
    re.compile(r"(.*)\.(aux\.xml|msk)", re.I | re.S),
    re.compile(r"(.*\.)(tfw|tifw|jgw|pgw|j2w|wld|prj|rpb|hdr)", re.I | re.S),
)
IGNORED = re.compile(r"(\.(xml|ovr|qml|qgz|aux|html|md|pdf)|_MTL\.json|_ANG\.txt)$", re.I)
OPENERS = 16
SAFE = re.compile(r"([^/\\]+)\.SAFE[/\\]", re.I)


def is_companion(address: str) -> bool:
    return bool(IGNORED.search(address)) or _described_by(address) is not None


def group_files(rasters: list[str], files: Mapping[str, str], as_one: str | None) -> list[Entry]:
    """`files` has the rasters' metadata among them. `as_one` names a mosaic of them all."""
    companions = defaultdict(list)
    for file in files:
        if (start := _described_by(file)) is not None:
            companions[start].append(file)

    def beside(address: str) -> list[str]:
        ends = [match.end() for match in re.finditer(r"[_./\\]|$", address)]
        return [file for end in ends for file in companions.get(address[:end], ())]

    def entry(key: str, stem: str, own: Sequence[str]) -> Entry:
        others = sorted({file for address in own for file in beside(address)})
        files_read = [*own, *others, *(file for address in own for file in _read_through(address))]
        source = Listed(shown(key), stem, tuple(own), tuple(others))
        return Entry(key, stem, source, {file: files.get(file, "") for file in files_read})

    if as_one:
        return [entry(unsigned(as_one), stem_of([as_one]), rasters)] if rasters else []
    read = {file for address in rasters for file in _read_through(address) if file != address}
    rasters = [address for address in rasters if address not in read]
    sets = {key: [m.address for m in members] for key, members in named_sets(rasters).items()}
    with ThreadPoolExecutor(OPENERS) as pool:
        are_bands = pool.map(_are_bands, sets.values())
        sets = {key: own for (key, own), kept in zip(sets.items(), are_bands, strict=True) if kept}
        used = {address for own in sets.values() for address in own}
        products = {place(a) for a in used for place in (_folder, _safe_root)} - {None}

        def is_extra(address: str) -> bool:
            if address.lower().endswith(PICTURES) and not beside(address):
                return True
            is_beside = _folder(address) in products and _is_preview_or_layer(address)
            return is_beside or _safe_root(address) in products

        others = [address for address in rasters if address not in used]
        extras = {a for a, extra in zip(others, pool.map(is_extra, others), strict=True) if extra}
    if extras:
        what = "Previews, layers that are no band, and pictures with no world file"
        log.info("%s, left out: %d, such as %s.", what, len(extras), shown(min(extras)))
    entries = [entry(unsigned(a), stem_of([a]), [a]) for a in others if a not in extras]
    for (start, ending), own in sets.items():
        safe = SAFE.search(own[0])
        entries.append(entry(f"{start}*{ending}", safe[1] if safe else stem_of(own), own))
    return entries


def _are_bands(files: list[str]) -> bool:
    """Else they are tiles, named such as B1, B2 and B3."""
    return bool(SAFE.search(files[0])) or _bands_in(files[0]) in (1, None)


def _described_by(address: str) -> str | None:
    return next((match[1] for kind in COMPANIONS if (match := kind.fullmatch(address))), None)


def _is_preview_or_layer(address: str) -> bool:
    return bool(PREVIEW.search(file_name(address))) or _bands_in(address) in (1, 2)


def _bands_in(address: str) -> int | None:
    with suppress(SceneError):  # it then fails as a scene, with its cause
        return len(FileRaster(address).header.bands)
    return None


def _read_through(address: str) -> list[str]:
    if address.lower().endswith(".vrt") and not is_remote(address):
        with suppress(RasterioError), rasterio.open(address) as file:
            return list(map(os.path.normpath, file.files))
    return []


def _safe_root(address: str) -> str | None:
    return address[: safe.end()] if (safe := SAFE.search(address)) else None


def _folder(address: str) -> str:
    return shown(address).removesuffix(file_name(address))
