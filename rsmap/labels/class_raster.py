"""A raster of class codes: a map from rsmap, or labels or a reference from anywhere."""

import logging
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from rsmap.core.choices import LEGEND_TAG, MAX_CLASSES
from rsmap.core.errors import LabelError
from rsmap.core.grid import Box, Grid
from rsmap.core.legend import LandClass, name_key, tagged_legend
from rsmap.core.regions import Runs
from rsmap.io.urls import file_name, path_or_url
from rsmap.labels.classes import make_legend
from rsmap.labels.legend_file import Entry
from rsmap.labels.stored_legends import raster_entries
from rsmap.scene.aoi import is_raster, outline_on
from rsmap.scene.file_raster import FileRaster
from rsmap.scene.find import NETCDF_SUFFIXES, envi_data
from rsmap.scene.pixel_sample import is_fill

log = logging.getLogger(__name__)

TILE = 1024
MAP_ENDING = "_landcover"
STRANGE = MAX_CLASSES + 1
NO_CLASS = {"nodata", "unclassified", "unlabelled", "unlabeled", "maskedpixels", "background"}
ZERO_IS_CLASS = "0 in %s is taken as a class. If it is none, make 0 the file's nodata value."
ZERO_IS_NO_CLASS = "0 in %s is taken as no class. If it is one, name it in --legend."


@dataclass(frozen=True)
class ClassRaster:
    raster: FileRaster
    grid: Grid
    """The grid that it is read on, which may not be its own."""
    classes: tuple[LandClass, ...]
    codes: dict[int, int]
    """Each value in the file that is a class, and its place in `classes` from 1."""
    unlabelled: tuple[int, ...] = (0,)
    """Values that stand for no class, beside the file's nodata value."""
    absent: tuple[str, ...] = ()
    """Classes that the file's own legend has, and this ground lacks."""

    @property
    def name(self) -> str:
        return self.raster.name

    @property
    def stem(self) -> str:
        return Path(file_name(self.raster.url)).stem.removesuffix(MAP_ENDING)

    def beside(self, ending: str) -> str | None:
        """Where another file of its result would be, such as `confidence.tif`."""
        pattern = rf"({MAP_ENDING}|(?<=[/\\]change))\.(tif|vrt)$"
        url, found = re.subn(pattern, f"_{ending}", self.raster.url)
        return url if found else None

    def tiles(self) -> Iterator[Box]:
        return _tiles(self.raster, self.grid)

    def read(self, box: Box) -> np.ndarray:
        """Places in `classes` from 1, and 0 where there is no class."""
        values, valid = _read(self.raster, self.grid, box)
        meanings = dict.fromkeys(self.unlabelled, 0) | self.codes
        runs, (known, places) = Runs.of(values), np.array(sorted(meanings.items())).T
        nearest = np.searchsorted(known, runs.codes).clip(0, len(known) - 1)
        found = np.where(known[nearest] == runs.codes, places[nearest], STRANGE)
        codes = runs.paint(found.astype(np.uint8)) * valid
        if codes.max(initial=0) == STRANGE:
            raise LabelError(
                f"{self.name} has the value {values[codes == STRANGE][0]}, which its legend lacks."
            )
        return codes * _reached(self.raster, self.grid, box) if 0 in self.codes else codes

    @cached_property
    def hectares(self) -> np.ndarray:
        """Of each class, in the order of `classes`."""
        total = np.zeros(len(self.classes) + 1)
        for box in self.tiles():
            runs = Runs.of(self.read(box))
            total += np.bincount(runs.codes, runs.hectares(self.grid.part(box)), len(total))
        return total[1:]


def maps_in(folder: Path) -> list[Path]:
    patterns = f"*{MAP_ENDING}.vrt", f"*{MAP_ENDING}.tif", "change.tif"
    return next(filter(None, (list(folder.glob(name)) for name in patterns)), [])


def open_classes(
    source: str | os.PathLike[str],
    grid: Grid | None = None,
    legend: Sequence[Entry] = (),
    zero_is_class: bool = True,
) -> ClassRaster:
    """A raster, or the folder of a result. Only the part of it on `grid` is looked at.

    `zero_is_class` decides only where neither a legend nor a nodata value says what 0 is.
    """
    if not isinstance(source, str | os.PathLike):
        raise LabelError(
            "A map is a file, a result's folder or what rsmap.classify returns, not "
            f"a {type(source).__name__}."
        )
    if Path(source).is_dir() and ((maps := maps_in(Path(source))) or not is_raster(source)):
        if len(maps) != 1:
            raise LabelError(f"{source} holds {len(maps)} maps from rsmap. Give one map's file.")
        source = maps[0]
    raster = FileRaster(_raster_in(path_or_url(source)), expand_palette=False)
    header = raster.header
    if len(header.bands) > 1 or header.bands[0].name == "confidence":
        raise LabelError(f"{raster.name} is not a map, which has one band of class codes.")
    grid = grid or header.grid
    if LEGEND_TAG in header.tags:
        tagged = tagged_legend(header.tags[LEGEND_TAG])
        own = [Entry(str(code), land.name, land.colour) for code, land in tagged.items()]
        values, unlabelled = list(tagged), {0}
    else:
        own, values = raster_entries(raster), _values(raster, grid)
        unlabelled = _unlabelled(raster, values, own, legend, zero_is_class)
        own = [entry for entry in own if int(entry.value) not in unlabelled]
    counts = {str(value): 1 for value in values if value not in unlabelled}
    classes, codes = make_legend(raster.name, counts, own, legend)
    if not classes:
        raise LabelError(f"{raster.name} has no class on the ground in question.")
    absent = [e.name for e in own if e.value not in counts and e.name != e.value and not legend]
    places = {int(value): code for value, code in codes.items()}
    return ClassRaster(raster, grid, classes, places, (0, *unlabelled), tuple(absent))


def _raster_in(source: str) -> str:
    """An ENVI header stands for its data, and NetCDF for its one variable that names classes."""
    if not (source.lower().endswith(NETCDF_SUFFIXES) and Path(source).is_file()):
        return envi_data(source)
    with (
        suppress(RasterioError),
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        rasterio.open(source) as file,
    ):
        named = [variable for variable in file.subdatasets if _names_classes(variable)]
        return named[0] if len(named) == 1 else source
    return source


def _names_classes(variable: str) -> bool:
    with rasterio.open(variable) as file:
        return "flag_meanings" in file.tags(1)


def _unlabelled(
    raster: FileRaster,
    values: Sequence[int],
    own: Sequence[Entry],
    given: Sequence[Entry],
    zero_is_class: bool,
) -> set[int]:
    """The values that are no class: those named so, and 0 if nothing makes it one."""
    names = {int(entry.value): entry.name for entry in own if entry.name != entry.value}
    # In a map of one thing, such as buildings, the background is the other class.
    words = NO_CLASS if len(names) > 2 else NO_CLASS - {"background"}
    found = {value for value, name in names.items() if name_key(name) in words}
    nodata = raster.header.bands[0].nodata
    if nodata == 0 and 0 in names.keys() - found:
        log.warning(
            "%s names 0 '%s', but has it as nodata, so it is left out.", raster.name, names[0]
        )
    if 0 in values and 0 not in names and nodata is None:
        if names or given or not zero_is_class:
            found.add(0)
        if not (names or given):
            log.warning(ZERO_IS_CLASS if zero_is_class else ZERO_IS_NO_CLASS, raster.name)
    return found - {int(entry.value) for entry in given if entry.value.isdecimal()}


def _values(raster: FileRaster, grid: Grid) -> list[int]:
    """The codes that occur."""
    found = np.empty(0)
    for box in _tiles(raster, grid):
        values, valid = _read(raster, grid, box)
        valid &= _reached(raster, grid, box)
        starts = Runs.of(values, valid).starts
        found = np.union1d(found, values.ravel()[starts][valid.ravel()[starts]])
        if len(found) > MAX_CLASSES + 1 or (found % 1).any():
            raise LabelError(
                f"{raster.name} is not a map of up to {MAX_CLASSES} whole-numbered classes."
            )
    return found.astype(int).tolist()


def _reached(raster: FileRaster, grid: Grid, box: Box) -> np.ndarray | bool:
    """Beyond a file that has no nodata value, GDAL gives 0."""
    own = raster.header.grid
    if own == grid or raster.header.bands[0].nodata is not None:
        return True
    return outline_on(own, grid).cover(box)


def _tiles(raster: FileRaster, grid: Grid) -> Iterator[Box]:
    """Those of a grid that the raster may reach."""
    own = raster.header.grid
    theirs, ours = (np.prod([*each.box.shape, *each.resolution]) for each in (own, grid))
    # The corners of a continent's map may have no place in a scene's CRS.
    box = grid.box if theirs > 25 * ours else own.footprint_in(grid).clip(grid.box)
    return iter(()) if box.empty else box.split(TILE, TILE)


def _read(raster: FileRaster, grid: Grid, box: Box) -> tuple[np.ndarray, np.ndarray]:
    values = raster.read([0], grid, box)[0]
    valid = ~is_fill(values, raster.header.bands[0].nodata)
    kept = raster.read_mask(grid, box)
    return values, valid if kept is None else valid & kept
