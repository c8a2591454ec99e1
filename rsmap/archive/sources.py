"""From what the user gave to scenes: folders, globs, list files, S3 prefixes and STAC."""

import glob
import os
import re
import zipfile
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from rsmap.archive import catalogue, list_file
from rsmap.archive.entry import Entry, unsigned
from rsmap.archive.filters import Filters
from rsmap.archive.grouping import group_files, is_companion
from rsmap.archive.record import RECORD
from rsmap.core.choices import catalogue_named
from rsmap.core.errors import OptionError, SceneError
from rsmap.io import urls
from rsmap.io.s3 import is_s3_folder
from rsmap.io.storage import list_files, list_s3
from rsmap.scene.find import (
    RASTER_SUFFIXES,
    ZARR_ROOT,
    has_raster_format,
    local_neighbours,
    stem_of,
)
from rsmap.scene.vendors import LANDSAT_METADATA, SAFE_METADATA

MAX_SCENES = 200_000
MAX_FILES = 5_000_000
HIDDEN = re.compile(r"[/\\](__MACOSX[/\\]|\.rsmap-|\.[^/\\]*$)")


class Search:
    """Files are pooled before they are grouped, since a shell expands a glob into band files."""

    def __init__(self, filters: Filters, most: int) -> None:
        self.filters, self.most = filters, most
        self.files: dict[str, str] = {}
        """Every file seen, and its version if the listing gave that."""
        self.rasters: dict[str, str] = {}
        """Each one's origin."""
        self.origin = ""
        """The source that is being added."""
        self.entries: list[Entry] = []
        self.has_stac = False
        self._listings: dict[str, list[str]] = {}

    def add(self, source: str) -> None:
        if (url := catalogue_named(source)) and (
            self.filters.needs_stac or not Path(source).exists()
        ):
            self._add_items(url, catalogue.with_usual_collection(source, self.filters))
            return
        source = source if _is_pattern(source) else _absolute(source)
        name, path = urls.file_name(source), Path(source)
        if source.lower().startswith("s3://") and is_s3_folder(source):
            self._add_s3(source)
        elif _is_pattern(source):
            self._add_matches(source)
        elif urls.is_local(source) and not path.exists():
            raise SceneError(f"{source} does not exist.")
        elif urls.is_local(source) and (path.is_dir() or SAFE_METADATA.search(name)):
            folder = source if path.is_dir() else str(path.parent)
            self._add_listed(dict.fromkeys(self._walk(folder), ""))
        elif urls.is_local(source) and LANDSAT_METADATA.search(name):
            beside, start = self._beside(source), LANDSAT_METADATA.sub("", source)
            own = beside[bisect_left(beside, start) : bisect_left(beside, f"{start}\U0010ffff")]
            self._add_listed(dict.fromkeys(own, ""))
        elif is_companion(source):
            self.files.setdefault(source, "")
        elif may_be_stac(source):
            self._add_items(source, self.filters)
        elif not (urls.is_local(source) and self._is_result(source)):
            self._add_scene_file(source)

    def add_list(self, path: Path) -> None:
        """One bad line is a failed scene, and no reason to stop."""
        for source in list_file.listed_in(path):
            try:
                self.add(source)
            except SceneError as error:
                self._add_error(source, str(error))

    def scenes(self, as_one: str | None = None) -> list[Entry]:
        return self.entries + group_files(self.rasters, self.files, as_one)

    def _add_entry(self, entry: Entry) -> None:
        self.entries.append(replace(entry, origin=self.origin))

    def _add_items(self, source: str, filters: Filters) -> None:
        self.has_stac = True
        for entry in catalogue.entries(source, filters):
            self._add_entry(entry)
            _check_count(len(self.entries), self.most, "scenes")

    def _add_matches(self, pattern: str) -> None:
        if not (matches := sorted(glob.glob(pattern, recursive=True))):  # noqa: PTH207
            raise SceneError(f"No file matches {pattern}.")
        for match in matches:
            stands_for_a_product = SAFE_METADATA.search(match) or LANDSAT_METADATA.search(match)
            is_source = (
                stands_for_a_product or _is_scene_file(match) or catalogue.is_stac_file(match)
            )
            if is_source or Path(match).is_dir():
                self.add(match)

    def _add_s3(self, source: str) -> None:
        """As on disk, a glob takes all that is in the folders that it matches, and the metadata."""
        from fsspec.utils import glob_translate

        fixed, *rest = re.split(r"[^/]*[*?\[]", source, maxsplit=1)
        fixed = fixed.rstrip("/") + "/"
        keys = {
            k: v
            for k, v in list_s3(fixed).items()
            if "/." not in k[len(fixed) - 1 :].removesuffix(RECORD)
        }
        matches = re.compile(
            glob_translate(source).removesuffix("\\Z") + "(/|$)" if rest else ""
        ).match
        self.files |= {key: version for key, version in keys.items() if is_companion(key)}
        if not (chosen := {k: v for k, v in keys.items() if matches(k) or k.endswith(RECORD)}):
            raise SceneError(f"No file is under {source}.")
        self._add_listed(chosen)

    def _add_listed(self, files: dict[str, str]) -> None:
        results = {file.removesuffix(RECORD) for file in files if file.endswith(RECORD)}
        for file, version in files.items():
            if file.removesuffix(urls.file_name(file)) not in results:
                self.files[file] = version
                if _is_scene_file(file):
                    self._add_scene_file(file)
        _check_count(len(self.files), MAX_FILES, "files")

    def _is_result(self, source: str) -> bool:
        self._beside(source)
        return str(Path(source).with_name(RECORD)) in self.files

    def _beside(self, source: str) -> list[str]:
        """The files that may be a local one's metadata. Each folder is listed once."""
        if (folder := str(Path(source).parent)) not in self._listings:
            self._listings[folder] = sorted(local_neighbours([source]))
            self.files |= dict.fromkeys(self._listings[folder], "")
        return self._listings[folder]

    def _add_scene_file(self, source: str) -> None:
        """A zip is quick to list. A tar is not, so it is taken for one product."""
        if not source.lower().endswith(tuple(urls.ARCHIVES)):
            self.rasters.setdefault(source, self.origin)
        elif urls.is_remote(source):
            self._add_error(
                source, f"{urls.shown(source)} is packed, and must be downloaded first."
            )
        elif zipfile.is_zipfile(source) and source.lower().endswith(".zip"):
            try:
                members = list_files(source) or []
            except SceneError as error:
                self._add_error(source, str(error))
            else:
                self.files |= dict.fromkeys(members, "")
                self.rasters |= dict.fromkeys(filter(_is_raster, members), self.origin)
        else:
            files = {source: self.files.get(source, "")}
            self._add_entry(Entry(unsigned(source), stem_of([source]), source, files))

    def _add_error(self, source: str, error: str) -> None:
        self._add_entry(Entry(unsigned(_absolute(source)), stem_of([source]), error=error))

    def _walk(self, root: str) -> Iterator[str]:
        """Links are followed, once each. Hidden folders are left out."""

        def unreadable(error: OSError) -> None:
            self._add_error(error.filename, f"Cannot list {error.filename}: {error.strerror}.")

        seen = set()
        for folder, folders, names in os.walk(root, onerror=unreadable, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            yield from (f"{folder.rstrip(os.sep)}{os.sep}{name}" for name in sorted(names))


def find_scenes(
    sources: Iterable[str], filters: Filters, mosaic: bool, most: int | None = None
) -> list[Entry]:
    """With `mosaic`, all the files of each source are one scene."""
    given = list(map(urls.path_or_url, sources))
    entries, has_stac = [], False
    for together in ([source] for source in given) if mosaic else [given]:
        search = Search(filters, most or MAX_SCENES)
        for source in together:
            search.origin = source
            is_list = source.lower().endswith(list_file.SUFFIXES) and not is_companion(source)
            if is_list and not urls.is_remote(source) and not _is_pattern(source):
                search.add_list(Path(source))
            else:
                search.add(source)
        entries += search.scenes(_absolute(together[0]) if mosaic else None)
        has_stac |= search.has_stac
    if filters.needs_stac and not has_stac:
        raise OptionError("--dates, --max-cloud and --collection choose among STAC Items alone.")
    _check_count(len(entries), MAX_SCENES, "scenes")
    if not entries:
        names = ", ".join(map(urls.shown, given[:3]))
        why = "no Item that passes the filters" if has_stac else "no raster or product"
        place = f" ({filters.place()})" if has_stac and filters.aoi is not None else ""
        advice = f" Check --aoi{place}, --dates, --max-cloud and --collection." * has_stac
        raise SceneError(f"There is {why} in {names}.{advice}")
    return sorted({entry.key: entry for entry in entries}.values(), key=lambda entry: entry.key)


def _is_scene_file(source: str) -> bool:
    is_archive = source.lower().endswith(tuple(urls.ARCHIVES))
    return _is_raster(source) or (is_archive and not HIDDEN.search(source))


def _is_raster(source: str) -> bool:
    """Whether it is a scene is for `group_files` to say, which looks inside where it must."""
    is_raster = has_raster_format(source) or source.lower().endswith(RASTER_SUFFIXES)  # after a ?
    return is_raster and not HIDDEN.search(ZARR_ROOT.sub("", source))


def _is_pattern(source: str) -> bool:
    return not urls.is_remote(source) and glob.has_magic(source) and not Path(source).exists()


def may_be_stac(source: str) -> bool:
    is_web = source.lower().startswith(("http://", "https://"))
    name = urls.file_name(source).lower()
    is_api = is_web and not name.endswith((*RASTER_SUFFIXES, *urls.ARCHIVES))
    return is_api or name.endswith((".json", ".geojson"))


def _absolute(source: str) -> str:
    return os.path.abspath(source) if urls.is_local(source) else source  # noqa: PTH100 (links stay)


def _check_count(count: int, most: int, what: str) -> None:
    if count > most:
        raise SceneError(f"The sources hold over {most:,} {what}. Map them in several batches.")
