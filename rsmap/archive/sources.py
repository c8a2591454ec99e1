"""From what the user gave to scenes: folders, globs, list files, S3 prefixes and STAC."""

import glob
import logging
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from rsmap.archive import stac
from rsmap.archive.entry import Entry, unsigned
from rsmap.archive.filters import Filters
from rsmap.archive.grouping import group_files, is_companion
from rsmap.archive.record import RECORD
from rsmap.errors import LabelError, OptionError, SceneError
from rsmap.scene import addresses
from rsmap.scene.find import RASTER_SUFFIXES, files_described_by, is_imagery, stem_of
from rsmap.tables import read_table, read_text

log = logging.getLogger(__name__)

MAX_SCENES = 200_000
MAX_FILES = 5_000_000
LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list")
LIST_COLUMN = ("scene", "path", "source", "url", "href", "address", "file", "filename", "scenes")


class Search:
    """Files are pooled before they are grouped, since a shell expands a glob into band files."""

    def __init__(self, filters: Filters) -> None:
        self.filters = filters
        self.files: dict[str, str] = {}
        """Every file seen, and its version if the listing gave that."""
        self.rasters: dict[str, None] = {}
        self.entries: list[Entry] = []
        self.has_stac = False
        self._folders: set[str] = set()

    def add(self, address: str) -> None:
        name = addresses.file_name(address).lower()
        if address.lower().startswith("s3://") and (keys := addresses.list_s3(address)) is not None:
            self._add_listed(keys)
        elif not addresses.is_remote(address) and Path(address).is_dir():
            self._add_listed(dict.fromkeys(self._walk(_absolute(address)), ""))
        elif _is_pattern(address):
            if not (matches := sorted(glob.glob(address, recursive=True))):  # noqa: PTH207
                raise SceneError(f"No file matches {address}.")
            for match in matches:
                if Path(match).is_dir() or _is_scene_file(match) or stac.is_stac_file(match):
                    self.add(match)
        elif described := files_described_by(address):
            self._add_listed(dict.fromkeys(map(_absolute, described), ""))
        elif is_companion(address) and not is_imagery(address):
            self.files[_absolute(address)] = ""
        elif name.endswith((".json", ".geojson")) or _may_be_an_api(address):
            self.has_stac = True
            for entry in stac.entries(address, self.filters):
                self.entries.append(entry)
                _check_count(len(self.entries), MAX_SCENES, "scenes")
        else:
            self._add_file(_absolute(address))

    def add_list(self, path: Path) -> None:
        """One bad line is a failed scene, and no reason to stop."""
        for line in _lines(path):
            address = addresses.address_of(line)
            if not (addresses.is_remote(address) or address.startswith("/vsi")):
                address = _beside(path, address)
            try:
                self.add(address)
            except SceneError as error:
                self._add_fault(address, str(error))

    def scenes(self, as_one: str | None = None) -> list[Entry]:
        return self.entries + group_files(list(self.rasters), self.files, as_one)

    def _add_listed(self, files: dict[str, str]) -> None:
        results = {file.removesuffix(RECORD) for file in files if file.endswith(RECORD)}
        for file, version in files.items():
            if file.removesuffix(addresses.file_name(file)) not in results:
                self.files[file] = version
                if _is_scene_file(file):
                    self._add_scene_file(file)
        _check_count(len(self.files), MAX_FILES, "files")

    def _add_file(self, address: str) -> None:
        if addresses.is_remote(address) or address.startswith("/vsi"):
            self.files.setdefault(address, "")
        elif not (path := Path(address)).exists():
            raise SceneError(f"{address} does not exist.")
        elif (path.parent / RECORD).exists() or re.search("_(landcover|confidence).tif$", address):
            return
        elif str(path.parent) not in self._folders:  # for its metadata and sidecars
            self._folders.add(str(path.parent))
            self.files |= {str(file): "" for file in (path, *path.parent.glob("*"))}
        self._add_scene_file(address)

    def _add_scene_file(self, address: str) -> None:
        """A zip is quick to list. A tar is not, so it is taken for one product."""
        if not address.lower().endswith(tuple(addresses.ARCHIVES)):
            self.rasters[address] = None
        elif zipfile.is_zipfile(address) and address.lower().endswith(".zip"):
            try:
                members = addresses.list_files(address) or []
            except SceneError as error:
                self._add_fault(address, str(error))
            else:
                self.files |= dict.fromkeys(members, "")
                self.rasters |= dict.fromkeys(filter(is_imagery, members))
        else:
            files = {address: self.files.get(address, "")}
            self.entries.append(Entry(unsigned(address), stem_of([address]), address, files))

    def _add_fault(self, address: str, fault: str) -> None:
        self.entries.append(Entry(unsigned(address), stem_of([address]), fault=fault))

    def _walk(self, root: str) -> Iterator[str]:
        """Links are followed, once each. Hidden folders are left out."""

        def unreadable(error: OSError) -> None:
            self._add_fault(error.filename, f"Cannot list {error.filename}: {error.strerror}.")

        seen = set()
        for folder, folders, names in os.walk(root, onerror=unreadable, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            yield from (f"{folder.rstrip(os.sep)}{os.sep}{name}" for name in sorted(names))


def find_scenes(sources: Iterable[str], filters: Filters, mosaic: bool) -> list[Entry]:
    """With `mosaic`, all the files of each source are one scene."""
    given = list(map(addresses.address_of, sources))
    entries, has_stac = [], False
    for together in ([address] for address in given) if mosaic else [given]:
        search = Search(filters)
        for address in together:
            is_list = address.lower().endswith(LIST_SUFFIXES) and not is_companion(address)
            if is_list and not addresses.is_remote(address) and not _is_pattern(address):
                search.add_list(Path(address))
            else:
                search.add(address)
        entries += search.scenes(_absolute(together[0]) if mosaic else None)
        has_stac |= search.has_stac
    if filters.needs_stac and not has_stac:
        raise OptionError("--dates, --max-cloud and --collection choose among STAC Items alone.")
    _check_count(len(entries), MAX_SCENES, "scenes")
    if not entries:
        names = ", ".join(map(addresses.shown, given[:3]))
        why = "no Item that passes the filters" if has_stac else "no raster or product"
        raise SceneError(f"There is {why} in {names}.")
    return sorted({entry.key: entry for entry in entries}.values(), key=lambda entry: entry.key)


def _lines(path: Path) -> list[str]:
    """A table's column of scenes, or else each line that is not empty or a comment."""
    text = read_text(path)
    with suppress(LabelError):
        return list(
            filter(None, read_table(path, {"scene": LIST_COLUMN}, ["scene"]).column("scene"))
        )
    lines = (line.strip(" \t\N{NO-BREAK SPACE},;").strip("\"'") for line in text.splitlines())
    return [line for line in lines if line and not line.startswith(("#", "sep="))]


def _beside(path: Path, line: str) -> str:
    """A listed path starts from the list's folder, or else from where the user is."""
    given = Path(line).expanduser()
    places = path.parent / given, given
    found = (p for p in places if p.exists() or glob.glob(str(p), recursive=True))  # noqa: PTH207
    return str(next(found, places[0]))


def _is_scene_file(address: str) -> bool:
    is_hidden = addresses.file_name(address).startswith(".")
    return is_imagery(address) or (address.lower().endswith(tuple(addresses.ARCHIVES)) > is_hidden)


def _is_pattern(address: str) -> bool:
    return not addresses.is_remote(address) and glob.has_magic(address) > Path(address).exists()


def _may_be_an_api(address: str) -> bool:
    is_web = address.lower().startswith(("http://", "https://"))
    name = addresses.file_name(address).lower()
    return is_web and not name.endswith((*RASTER_SUFFIXES, *addresses.ARCHIVES))


def _absolute(address: str) -> str:
    is_local = not (addresses.is_remote(address) or address.startswith("/vsi"))
    return os.path.abspath(address) if is_local else address  # noqa: PTH100 (links stay links)


def _check_count(count: int, most: int, what: str) -> None:
    if count > most:
        raise SceneError(f"The sources hold over {most:,} {what}. Map them in several batches.")
