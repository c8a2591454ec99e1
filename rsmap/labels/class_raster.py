"""A raster of class codes: a map from rsmap, or labels or a reference from anywhere."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely

from rsmap.core.choices import LEGEND_TAG, MAX_CLASSES
from rsmap.core.errors import LabelError
from rsmap.core.grid import Box, Grid
from rsmap.core.legend import LandClass
from rsmap.core.regions import Runs
from rsmap.io.urls import file_name, path_or_url
from rsmap.labels.classes import make_legend
from rsmap.labels.legend_file import Entry, styled_entries
from rsmap.scene.aoi import Shapes
from rsmap.scene.file_raster import FileRaster
from rsmap.scene.pixel_sample import is_fill
from rsmap.scene.vector_layers import place

log = logging.getLogger(__name__)

TILE = 1024
MAP_ENDING = "_landcover"
STRANGE = MAX_CLASSES + 1


@dataclass(frozen=True)
class ClassRaster:
    raster: FileRaster
    grid: Grid
    """The grid that it is read on, which may not be its own."""
    classes: tuple[LandClass, ...]
    codes: dict[int, int]
    """Each value in the file, and its class's place in `classes` from 1."""

    @property
    def name(self) -> str:
        return self.raster.name

    @property
    def stem(self) -> str:
        return Path(file_name(self.raster.address)).stem.removesuffix(MAP_ENDING)

    def tiles(self) -> Iterator[Box]:
        return _tiles(self.raster, self.grid)

    def read(self, box: Box) -> np.ndarray:
        """Places in `classes` from 1, and 0 where there is no class."""
        values, valid = _read(self.raster, self.grid, box)
        runs, (known, places) = Runs.of(values), np.array(sorted(self.codes.items())).T
        nearest = np.searchsorted(known, runs.codes).clip(0, len(known) - 1)
        cases = known[nearest] == runs.codes, runs.codes == 0
        codes = runs.paint(np.select(cases, (places[nearest], 0), STRANGE).astype(np.uint8)) * valid
        if codes.max(initial=0) == STRANGE:
            raise LabelError(
                f"{self.name} has the value {values[codes == STRANGE][0]}, which its legend lacks."
            )
        if 0 in self.codes:  # which is also what lies beyond a file that has no nodata value
            codes *= self._footprint.cover(box)
        return codes

    @cached_property
    def _footprint(self) -> Shapes:
        own = self.raster.header.grid
        outline = shapely.convex_hull(shapely.multipoints(np.column_stack(own.corners())))
        return Shapes(shapely.STRtree(place(self.name, [outline], own.crs, self.grid)[0]))

    @cached_property
    def hectares(self) -> np.ndarray:
        """Of each class, in the order of `classes`."""
        total = np.zeros(len(self.classes) + 1)
        for box in self.tiles():
            runs = Runs.of(self.read(box))
            total += np.bincount(runs.codes, runs.hectares(self.grid.part(box)), len(total))
        return total[1:]


def open_classes(
    source: str | os.PathLike[str], grid: Grid | None = None, legend: Sequence[Entry] = ()
) -> ClassRaster:
    """A raster, or the folder of a result. Only the part of it on `grid` is looked at."""
    if Path(source).is_dir():
        patterns = f"*{MAP_ENDING}.vrt", f"*{MAP_ENDING}.tif", "change.tif"
        maps = next(filter(None, (list(Path(source).glob(name)) for name in patterns)), [])
        if len(maps) != 1:
            raise LabelError(f"{source} holds {len(maps)} maps from rsmap. Give one map's file.")
        source = maps[0]
    raster = FileRaster(path_or_url(source), expand_palette=False)
    header = raster.header
    if len(header.bands) > 1 or header.bands[0].name == "confidence":
        raise LabelError(f"{raster.name} is not a map, which has one band of class codes.")
    grid = grid or header.grid
    if LEGEND_TAG in header.tags:
        own = [
            Entry(str(e["code"]), e["name"], e["colour"])
            for e in json.loads(header.tags[LEGEND_TAG])
        ]
        values = [entry.value for entry in own]
    else:
        own = styled_entries(Path(raster.address))
        values = _values(raster, grid, names_zero=any(entry.value == "0" for entry in legend))
        if not own and (palette := raster.colours()) is not None:
            own = [Entry(v, v, "#" + palette[:3, int(v)].tobytes().hex()) for v in values]
    classes, codes = make_legend(raster.name, dict.fromkeys(values, 1), own, legend)
    if not classes:
        raise LabelError(f"{raster.name} has no class on the ground in question.")
    return ClassRaster(raster, grid, classes, {int(value): code for value, code in codes.items()})


def _values(raster: FileRaster, grid: Grid, names_zero: bool) -> list[str]:
    """The codes that occur. 0 is no class unless the file has another nodata value."""
    found = np.empty(0)
    for box in _tiles(raster, grid):
        values, valid = _read(raster, grid, box)
        starts = Runs.of(values).starts
        found = np.union1d(found, values.ravel()[starts][valid.ravel()[starts]])
        if len(found) > MAX_CLASSES + 1 or (found % 1).any():
            raise LabelError(
                f"{raster.name} is not a map of up to {MAX_CLASSES} whole-numbered classes."
            )
    if 0 in found and not names_zero and raster.header.bands[0].nodata is None:
        log.warning(
            "0 in %s is taken as no class. If it is one, give the file another nodata value.",
            raster.name,
        )
        found = found[found != 0]
    return [str(int(value)) for value in found]


def _tiles(raster: FileRaster, grid: Grid) -> Iterator[Box]:
    """Those of a grid that the raster may reach."""
    own = raster.header.grid
    theirs, ours = (np.prod([*each.box.shape, *each.ground_size]) for each in (own, grid))
    # The corners of a continent's map may have no place in a scene's CRS.
    box = grid.box if theirs > 25 * ours else own.footprint_in(grid).clip(grid.box)
    return iter(()) if box.empty else box.split(TILE, TILE)


def _read(raster: FileRaster, grid: Grid, box: Box) -> tuple[np.ndarray, np.ndarray]:
    values = raster.read([0], grid, box)[0]
    valid = ~is_fill(values, raster.header.bands[0].nodata)
    kept = raster.read_mask(grid, box)
    return values, valid if kept is None else valid & kept
