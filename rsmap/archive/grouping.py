"""Which of many files belong to one scene. Decided by names, so that a rerun opens few of them."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

import rasterio
from rasterio.errors import RasterioError

from rsmap.archive.entry import Entry, unsigned
from rsmap.errors import SceneError
from rsmap.scene.addresses import file_name, is_remote, shown
from rsmap.scene.band_files import named_sets
from rsmap.scene.file import FileRaster
from rsmap.scene.find import PREVIEW, Listed, stem_of

log = logging.getLogger(__name__)

# Each pattern's first group is how the addresses of the rasters that the file describes start.
COMPANIONS = (
    re.compile(r"(.*[/\\])(MTD_MSIL(1C|2A)\.xml|GRANULE[/\\].*CLASSI[^/\\]*)", re.I | re.S),
    re.compile(r"(.*)MTL\.txt", re.I | re.S),
    re.compile(r"(.*_3B_)[^/\\]*(metadata[^/\\]*\.xml|udm2[^/\\]*)", re.I | re.S),
    re.compile(r"(.*)\.(aux\.xml|msk)", re.I | re.S),
    re.compile(r"(.*\.)(tfw|tifw|jgw|pgw|j2w|wld|prj|rpb|hdr)", re.I | re.S),
)
IGNORED = re.compile(r"(\.(xml|ovr|qml|qgz|aux|html|md|pdf|gpkg)|_MTL\.json|_ANG\.txt)$", re.I)
BY_PRODUCT = re.compile(r"_(AOT|WVP|QA|ST|[SV][AZ]A)[_.]")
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
        read = [*own, *others, *(file for address in own for file in _read_through(address))]
        source = Listed(shown(key), stem, tuple(own), tuple(others))
        return Entry(key, stem, source, {file: files.get(file, "") for file in read})

    if as_one:
        return [entry(unsigned(as_one), stem_of([as_one]), rasters)] if rasters else []
    entries, used = [], set()
    for (start, ending), members in named_sets(rasters).items():
        own = [member.address for member in members]
        safe = SAFE.search(own[0])
        if safe or _bands_in(own[0]) in (1, None):
            entries.append(entry(f"{start}*{ending}", safe[1] if safe else stem_of(own), own))
            used.update(own)
    products = {place(address) for address in used for place in (_folder, _safe_root)} - {None}
    pictures = []
    for address in (address for address in rasters if address not in used):
        if _safe_root(address) in products or (_folder(address) in products and _is_extra(address)):
            continue
        if address.lower().endswith((".jpg", ".jpeg", ".png")) and not beside(address):
            pictures.append(address)
        else:
            entries.append(entry(unsigned(address), stem_of([address]), [address]))
    if pictures:
        log.info(
            "Pictures with no world file, left out: %d, such as %s.",
            len(pictures),
            shown(pictures[0]),
        )
    return entries


def _described_by(address: str) -> str | None:
    return next((match[1] for kind in COMPANIONS if (match := kind.fullmatch(address))), None)


def _is_extra(address: str) -> bool:
    """Beside band files: a preview, or a layer that is no band."""
    name = file_name(address)
    return bool(PREVIEW.search(name) or BY_PRODUCT.search(name) or _bands_in(address) in (1, 2))


def _bands_in(address: str) -> int | None:
    with suppress(SceneError):  # it then fails as a scene, with its cause
        return len(FileRaster(address).header.bands)
    return None


def _read_through(address: str) -> list[str]:
    if address.lower().endswith(".vrt") and not is_remote(address):
        with suppress(RasterioError), rasterio.open(address) as file:
            return file.files
    return []


def _safe_root(address: str) -> str | None:
    return address[: safe.end()] if (safe := SAFE.search(address)) else None


def _folder(address: str) -> str:
    return shown(address).removesuffix(file_name(address))
