"""From a catalogue, a place and dates to a composite of the clear ones."""

import logging
import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import shapely
from affine import Affine

from rsmap.archive.catalogue import with_usual_collection
from rsmap.archive.date_choice import Goal
from rsmap.archive.filters import DEGREES, Filters
from rsmap.archive.sources import find_scenes, may_be_stac
from rsmap.archive.views import View, points_in, stated_views
from rsmap.core.choices import CATALOGUES, CLEAR_DATES, Progress, catalogue_named
from rsmap.core.errors import OptionError, OutsideAreaError, SceneError
from rsmap.core.grid import Grid
from rsmap.core.options import Options
from rsmap.core.spans import span_stem
from rsmap.inference.composite_job import CompositeJob, Opened, open_date, plan_composite
from rsmap.io import urls
from rsmap.scene.find import Found, safe_stem
from rsmap.scene.product import Finding
from rsmap.scene.stac import PackedItem

log = logging.getLogger(__name__)

MOST_CLEAR_DATES = 50
MOST_ITEMS = 10_000
WIDEST_KM = 500
MASKS_AT_ONCE, MOST_ROUNDS = 12, 12
MOST_FAILURES = 12
WELL_COVERED = 0.99
SENTINEL2_L2A = re.compile(r"(sentinel[-_]?2|s2)[-_\w]*l2a", re.I)


def catalogues_in(source: Any) -> list[str]:
    """Its names, URLs and paths if they can be searched, and none if they are scenes."""
    given = list(source) if isinstance(source, list | tuple) else [source]
    if not all(isinstance(own, str | os.PathLike) for own in given):
        return []
    sources = list(map(urls.path_or_url, given))
    for own in sources:
        if re.fullmatch(r"[\w -]+", own) and not (catalogue_named(own) or Path(own).exists()):
            raise OptionError(f"{own} is no file or folder, nor is it {' or '.join(CATALOGUES)}.")
    return sources if all(catalogue_named(own) or may_be_stac(own) for own in sources) else []


def plan_search(
    source: Any,
    options: Options,
    progress: Progress | None = None,
    *,
    dates: Any = None,
    max_cloud: float | None = None,
    collections: str | Sequence[str] = (),
    clear_dates: int = CLEAR_DATES,
) -> CompositeJob:
    if not (sources := catalogues_in(source)):
        raise OptionError(
            "--max-cloud, --collection and --clear-dates guide a search of a STAC catalogue, "
            "given by its name, URL or path."
        )
    if options.aoi is None or dates is None:
        raise OptionError(
            f"A search of {urls.shown(sources[0])} needs both --aoi and --dates, such as "
            "--aoi farm.geojson --dates 2024-05/2024-09."
        )
    if clear_dates not in range(1, MOST_CLEAR_DATES + 1):
        raise OptionError(
            f"--clear-dates must be from 1 to {MOST_CLEAR_DATES}, not {clear_dates!r}."
        )
    named = [collections] if isinstance(collections, str) else collections
    filters = Filters(options.aoi, dates, max_cloud, named, options.crs)
    try:
        _check_width(filters.polygons())
    except OutsideAreaError:
        raise OptionError(
            "--aoi is not on the Earth. A bounding box is west,south,east,north in degrees, or is "
            "followed by its CRS, as in ...,EPSG:32633."
        ) from None
    points = points_in(filters.polygons())
    items, searched = _items(sources, with_usual_collection(sources[0], filters))
    views = stated_views(items, points)
    goal = Goal(int(clear_dates), views[0].day, views[-1].day)
    chooser = _Chooser(goal, views, points, options)
    chosen = chooser.choose(progress or (lambda *_: None))
    if not chosen:
        raise SceneError(
            f"None of the {len(views)} dates in {searched} shows --aoi clearly. Widen --dates."
        )
    covered, warnings = goal.covered(chosen), chooser.warnings()
    if covered < WELL_COVERED:
        warnings.append(f"Only {covered:.0%} of the area is clear on any date. Widen --dates.")
    how = f"in {searched}; {covered:.1%} of the area is clear on one or more"
    how += f", and {goal.covered(chosen, clear_dates):.0%} on {clear_dates}" * (clear_dates > 1)
    findings = [Finding("search", f"{len(chosen)} of {len(views)} dates", how)]
    findings.append(Finding("place", filters.place(), "--aoi"))
    for view in chosen:
        clear = f"{view.clear.mean():.0%} of the area is clear, by {view.evidence}"
        findings.append(Finding("date", f"{view.day} {_ids(view)}", clear))
    opened = [chooser.opened[view.items] for view in chosen]
    return plan_composite(
        opened, options, _stem(filters, views), findings, warnings, _around(filters)
    )


class _Chooser:
    """Reads masks until the goal is met. Another date takes the place of one that fails."""

    def __init__(self, goal: Goal, views: list[View], points: np.ndarray, options: Options) -> None:
        self.goal, self.points, self.options = goal, points, options
        self.unread = {view.items: view for view in views}
        self.read: dict[tuple[PackedItem, ...], View] = {}
        self.opened: dict[tuple[PackedItem, ...], Opened] = {}
        self.failures: list[tuple[date, SceneError]] = []

    def choose(self, progress: Progress) -> list[View]:
        count, chosen = max(MASKS_AT_ONCE, 2 * self.goal.clear_dates), list[View]()
        for done in range(MOST_ROUNDS):
            if not (promising := self.goal.promising(list(self.unread.values()), chosen, count)):
                break
            progress("Choosing dates", done, MOST_ROUNDS)
            for view in promising:
                del self.unread[view.items]
            masked = self._each(partial(View.by_masks, points=self.points), promising)
            self.read |= {view.items: view for view in masked.values() if view.items}
            chosen = self._choose_and_open()
        if self.failures and not chosen:
            raise self.failures[0][1]
        return chosen

    def warnings(self) -> list[str]:
        return [f"{day} was passed over. {error}" for day, error in self.failures]

    def _choose_and_open(self) -> list[View]:
        while True:
            chosen = self.goal.choose(list(self.read.values()))
            if not (new := [view for view in chosen if view.items not in self.opened]):
                return chosen
            self.opened |= self._each(self._open, new)
            for view in new:
                if view.items not in self.opened:
                    del self.read[view.items]

    def _open(self, view: View) -> Opened:
        products = tuple(item.product() for item in view.items)
        return open_date(Found(products, _ids(view)), self.options)

    def _each[T](
        self, task: Callable[[View], T], views: Sequence[View]
    ) -> dict[tuple[PackedItem, ...], T]:
        """What it gives for those that do not fail."""
        done = {}
        with ThreadPoolExecutor(MASKS_AT_ONCE) as pool:
            for view, future in [(view, pool.submit(task, view)) for view in views]:
                try:
                    done[view.items] = future.result()
                except SceneError as error:
                    self.failures.append((view.day, error))
        if len(self.failures) >= MOST_FAILURES:
            raise self.failures[0][1]
        return done


def _items(sources: list[str], filters: Filters) -> tuple[list[PackedItem], str]:
    """Those that the search finds, and where that was."""
    where = ", ".join(map(urls.shown, sources[:3]))
    entries = find_scenes(sources, filters, mosaic=False, most=MOST_ITEMS)
    errors = [entry.error for entry in entries if entry.error]
    items = [entry.source for entry in entries if isinstance(entry.source, PackedItem)]
    if not items:
        raise SceneError(errors[0] if errors else f"There is no STAC Item in {where}.")
    for error in errors:
        log.warning("Passed over: %s", error)
    kinds = [item.unpacked().get("collection") or "" for item in items]
    found = sorted(set(kinds))
    if len(found) > 1 and not filters.collections and len(sources) == 1:
        if not (usual := list(filter(SENTINEL2_L2A.search, found))):
            raise OptionError(f"Choose with --collection. {where} has: {', '.join(found)}.")
        found = [max(usual, key=kinds.count)]
    items = [item for item, kind in zip(items, kinds, strict=True) if kind in found]
    return items, " of ".join(filter(None, [", ".join(filter(None, found)), where]))


def _check_width(polygons: np.ndarray) -> None:
    hulls = shapely.get_coordinates(shapely.convex_hull(polygons))
    far, geod = hulls[0], pyproj.Geod(ellps="WGS84")
    for _ in range(2):  # the farthest from the farthest
        metres = geod.inv(*np.broadcast_to(far, hulls.shape).T, *hulls.T)[2]
        far = hulls[metres.argmax()]
    if metres.max() > 1000 * WIDEST_KM:
        raise OptionError(
            f"--aoi is {metres.max() / 1000:,.0f} km across, and a search for one map takes up to "
            f"{WIDEST_KM}. `rsmap batch` maps larger areas."
        )


def _around(filters: Filters) -> Grid | None:
    """A grid in degrees over the area, unless that lies across the antimeridian."""
    west, south, east, north = filters.bbox()
    corner = Affine(east - west, 0, west, 0, south - north, north)
    return Grid(DEGREES.wkt, corner, 1, 1) if east - west < 180 else None


def _ids(view: View) -> str:
    return " + ".join(item.stem for item in view.items)


def _stem(filters: Filters, views: Sequence[View]) -> str:
    is_file = isinstance(filters.aoi, str | os.PathLike) and os.path.isfile(filters.aoi)  # noqa: PTH113
    days = span_stem(filters.days, [view.day for view in views])
    return safe_stem(f"{Path(filters.aoi).stem if is_file else 'area'}_{days}")
