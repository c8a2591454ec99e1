"""Telling the scenes that have left an archive from those that this run was not asked about."""

import glob
import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from rsmap.archive.destination import STATE, Destination
from rsmap.archive.entry import Entry, digest, unsigned
from rsmap.archive.filters import Filters
from rsmap.archive.settings import content_of
from rsmap.io import urls
from rsmap.io.s3 import is_s3_folder

LISTINGS = f"{STATE}/listings.json"


class Listings:
    """For each result's folder, the sources that held its scene when they were last read.

    A scene that none holds any longer is withdrawn, and stays so until one holds it again.
    """

    def __init__(
        self,
        destination: Destination,
        sources: Sequence[str],
        filters: Filters,
        entries: Sequence[Entry],
    ) -> None:
        self._destination, self._entries, self._held = destination, entries, dict[str, list[str]]()
        with suppress(FileNotFoundError, ValueError):
            self._held = json.loads(destination.read(LISTINGS))
        # The same catalogue with other filters is another source.
        asked = [
            content_of(filters.aoi),
            filters.days,
            filters.max_cloud,
            sorted(filters.collections),
        ]
        names = {given: _name(given) for given in map(urls.path_or_url, sources)}
        self._keys = {given: digest([name, asked])[:12] for given, name in names.items()}
        self._folders = {Path(name) for name in names.values() if _is_folder(name)}
        # A shell hands over the matches of `scenes/*`, and not the pattern.
        local = [Path(name) for name in names.values() if urls.is_local(name)]
        shared = Counter(path.parent for path in local)
        self._parents = {p.parent for p in local if shared[p.parent] > 1 or p not in self._folders}
        self._unread = {Path(entry.name) for entry in entries if entry.error}

    def withdrawn(self, others: Mapping[str, str]) -> set[str]:
        """Of results that no source holds now: `others` has their scenes, by their folders."""
        read = set(self._keys.values())
        for folder, scene in others.items():
            above = set(Path(scene).parents)
            if above & self._unread:  # what could not be listed may still hold it
                continue
            if above & self._folders or (above & self._parents and not _exists(scene)):
                self._held[folder] = []
            elif folder in self._held:
                self._held[folder] = sorted(set(self._held[folder]) - read)
        for entry in self._entries:
            unread = set(self._held.get(entry.folder, ())) - read
            self._held[entry.folder] = sorted(unread | {self._keys[entry.origin]})
        return {folder for folder in others if self._held.get(folder) == []}

    def save(self) -> None:
        (path := self._destination.scratch / "listings.json").write_text(json.dumps(self._held))
        self._destination.put(path, LISTINGS)


def _name(source: str) -> str:
    """The same in every run. Links stay, as they do in scenes' names."""
    return os.path.abspath(source) if urls.is_local(source) else unsigned(source)  # noqa: PTH100


def _is_folder(name: str) -> bool:
    return is_s3_folder(name) if urls.is_s3(name) else Path(name).is_dir()


def _exists(scene: str) -> bool:
    """A scene's name is that of a file, of a member of an archive, or of band files with a `*`."""
    path = Path(scene.partition("#")[0])
    if Path(scene).exists() or any(place.is_file() for place in (path, *path.parents)):
        return True
    start, star, _ = path.name.partition("*")
    return bool(star) and any(path.parent.rglob(f"{glob.escape(start)}*"))
