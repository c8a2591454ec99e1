"""What is decided for several dates of one place: a job for each, and the grid that they share."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from datetime import datetime
from functools import cached_property

from rsmap.core.chips import Index
from rsmap.core.common_grid import grid_around
from rsmap.core.errors import OutsideAreaError, ScalingError, SceneError
from rsmap.core.grid import Grid, Upright
from rsmap.core.options import Options
from rsmap.inference.job import Job, open_for_mapping, plan_job
from rsmap.inference.tally import Compositor
from rsmap.io.urls import file_name
from rsmap.models.weights.file import Weights
from rsmap.scene import Scene
from rsmap.scene.aoi import Outline, read_aoi
from rsmap.scene.dates import day_of
from rsmap.scene.find import Found
from rsmap.scene.product import Finding

CONTEXT = 32
"""Pixels that are read around the area of interest."""
OPENERS = 4
ALL_DATES = 0, 0

Opened = tuple[Scene, Weights | None]


@dataclass(frozen=True)
class CompositeJob(Job):
    """Its own scene has a grid and no pixels, and its one block is all the dates."""

    dates: tuple[Job, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def uses_nir(self) -> bool:
        return any(date.uses_nir for date in self.dates)

    @property
    def span(self) -> tuple[datetime, datetime] | None:
        days = [date.scene.acquired for date in self.dates if date.scene.acquired]
        return (min(days), max(days)) if len(days) == len(self.dates) else None

    @property
    def period(self) -> str:
        """Its span in words, or none if a date is not known."""
        return " to ".join(dict.fromkeys(f"{day:%Y-%m-%d}" for day in self.span or ()))

    @cached_property
    def chip_counts(self) -> dict[Index, int]:
        return {ALL_DATES: sum(sum(date.chip_counts.values()) for date in self.dates)}

    @cached_property
    def compositor(self) -> Compositor:
        return Compositor(self.info.class_names, self.grouping)

    def findings(self) -> list[Finding]:
        """What is the same for several dates is said once."""
        rules = ["the mean of the clear dates' probabilities"]
        rules += ["ground that is bare and green in turn is a crop"] * self.compositor.finds_crops
        rules += ["snow only where nothing else is seen"] * bool(self.compositor.snow)
        count = f"{len(self.dates)}, {self.period}" if self.period else str(len(self.dates))
        each = [found for date in self.dates for found in date.findings()]
        chips = [found.reason for found in each if found.topic == "chips"]
        topics = list(dict.fromkeys(found.topic for found in each))
        shared = dict.fromkeys(found for found in each if found.topic not in ("grid", "chips"))
        return [
            Finding("dates", count, "; ".join(rules)),
            *self.scene.findings,
            *sorted(shared, key=lambda found: topics.index(found.topic)),
            Finding("chips", f"{self.chip_counts[ALL_DATES]:,}", "; ".join(dict.fromkeys(chips))),
        ]


def open_date(date: Found, options: Options) -> Opened:
    scene, weights = open_for_mapping(date, options)
    return replace(scene, acquired=day_of(date.products[0])), weights


def plan_dates(dates: Sequence[Found], options: Options) -> CompositeJob:
    """Cloud from edge to edge can hide a date's scaling. Such a date is left out."""

    def attempt(date: Found) -> Opened | ScalingError:
        try:
            return open_date(date, options)
        except ScalingError as error:
            return error

    with ThreadPoolExecutor(OPENERS) as pool:
        tried = list(pool.map(attempt, dates))
    errors = [error for error in tried if isinstance(error, ScalingError)]
    if not (opened := [own for own in tried if not isinstance(own, ScalingError)]):
        raise errors[0]
    listed = [
        Finding("date", file_name(date.products[0].name), "left out: its scaling is in doubt")
        if isinstance(own, ScalingError)
        else Finding("date", file_name(own[0].name), f"{own[0].acquired or 'undated'}"[:10])
        for date, own in zip(dates, tried, strict=True)
    ]
    warnings = [
        f"{len(errors)} of {len(dates)} dates are left out, since their scaling is in doubt, as "
        f"it is under full cloud. {error}"
        for error in errors[:1]
    ]
    return plan_composite(opened, options, dates[0].stem, listed, warnings)


def plan_composite(
    opened: Sequence[Opened],
    options: Options,
    stem: str,
    findings: Sequence[Finding],
    warnings: Sequence[str],
    around: Grid | None = None,
) -> CompositeJob:
    """With an area of interest, the map and all that is read are cut down to it.

    `around` holds all of that area, if the map is to cover it even where no date does.
    """

    def extent(grids: list[Grid]) -> Grid:
        grid = grid_around(grids)
        return grid.part(around.footprint_in(grid).grow(CONTEXT)) if around else grid

    if options.aoi is not None:  # read once, since a bare box means another place in each CRS
        whole = extent([scene.grid for scene, _ in opened])
        area = Outline.of(read_aoi(options.aoi, whole, options.crs), whole)
        options = replace(options, aoi=area)
    dates = [date for own in opened if (date := _plan_date(own, options))]
    if not dates:
        raise OutsideAreaError("--aoi overlaps none of the scenes.")
    first = dates[0]
    for date in dates:
        if date.network.weights.sha256 != first.network.weights.sha256:
            raise SceneError(
                f"{first.scene.name} suits the weights {first.network.weights.path.stem}, and "
                f"{date.scene.name} {date.network.weights.path.stem}. One map has one legend: "
                "map them apart, or choose with --weights."
            )
    grid = extent([date.upright.stored for date in dates])
    if options.aoi is not None:
        grid = grid.part(read_aoi(options.aoi, grid).bounds().clip(grid.box))
    upright, (height, width) = Upright.of(grid), grid.resolution
    size = f"{grid.width:,} x {grid.height:,} pixels of {width:.3g} x {height:.3g} m"
    found = *findings, Finding("grid", size, f"the finest of the dates', in {grid.crs_title}")
    name = f"the composite {stem}"
    scene = Scene(name, stem, grid, (), first.scene.units, False, None, found)
    own = {field.name: getattr(first, field.name) for field in fields(Job)}
    own |= {"scene": scene, "upright": upright, "factor": 1, "observes": False}
    own["aoi"] = None if options.aoi is None else read_aoi(options.aoi, upright.grid)
    return CompositeJob(**own, dates=tuple(dates), warnings=tuple(warnings))


def _plan_date(opened: Opened, options: Options) -> Job | None:
    scene, weights = opened
    if options.aoi is not None:
        try:
            box = read_aoi(options.aoi, scene.grid).bounds()
        except OutsideAreaError:
            return None
        scene = scene.part(box.grow(CONTEXT).clip(scene.grid.box))
    return replace(plan_job(scene, weights, options), observes=True)
