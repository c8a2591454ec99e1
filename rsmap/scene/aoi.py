"""The area of interest and the user's mask, from a bounding box, a vector file or a raster."""

import json
import math
import os
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import rasterio
import shapely
from affine import Affine
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.features import rasterize

from rsmap.core.errors import OptionError, OutsideAreaError
from rsmap.core.grid import Box, Grid
from rsmap.io import tables
from rsmap.io.gdal import read_with_gdal
from rsmap.io.urls import file_name, path_or_url, shown
from rsmap.scene import vector_files
from rsmap.scene.file_raster import FileRaster
from rsmap.scene.find import RASTER_SUFFIXES, envi_data
from rsmap.scene.vector_files import NotALayerError, read_layer
from rsmap.scene.vector_layers import Layer, bare_crs, known_crs, place

NUMBER = r"([-+]?\d+\.?\d*(?:e[-+]?\d+)?)"
BOUNDS = re.compile(
    r"[\s(\[]*" + r"[\s,;]+".join([NUMBER] * 4) + r"[\s)\],;@]*(\[)?([a-z]+:\w+)?\]?\s*", re.I
)
WKT = re.compile(r"\s*(multi)?polygon\s*z?\s*\(\s*\(", re.I)


@dataclass(frozen=True)
class Shapes:
    """Polygons in the pixel coordinates of a grid."""

    tree: shapely.STRtree

    def touch(self, boxes: np.ndarray) -> np.ndarray:
        """Which of the (top, left, bottom, right) rows meet a polygon."""
        touched = np.zeros(len(boxes), bool)
        touched[self.tree.query(shapely.box(*boxes.T[[1, 0, 3, 2]]), "intersects")[0]] = True
        return touched

    def bounds(self) -> Box:
        left, top, right, bottom = shapely.total_bounds(self.tree.geometries).round(6)
        return Box(math.floor(top), math.floor(left), math.ceil(bottom), math.ceil(right))

    def cover(self, box: Box) -> np.ndarray:
        """True for the pixels whose centres are inside."""
        top, left, bottom, right = box.grow(1)
        near = self.tree.geometries[self.tree.query(shapely.box(left, top, right, bottom))]
        parts = shapely.clip_by_rect(near, left, top, right, bottom)
        parts = parts[shapely.area(parts) > 0]
        if not len(parts):
            return np.zeros(box.shape, bool)
        corner = Affine.translation(box.left, box.top)
        return rasterize(parts, box.shape, transform=corner, dtype="uint8") > 0


@dataclass(frozen=True)
class Outline:
    """Polygons that were read already, to be put on other grids."""

    polygons: np.ndarray
    crs: Any

    @classmethod
    def of(cls, shapes: Shapes, grid: Grid) -> Outline:
        placed = shapely.transform(shapes.tree.geometries, grid.to_xy, interleaved=False)
        return cls(placed, grid.crs)


@dataclass(frozen=True)
class RasterMask:
    """Pixels that are neither 0 nor the file's nodata value."""

    raster: FileRaster
    grid: Grid

    def cover(self, box: Box) -> np.ndarray:
        values = self.raster.read([0], self.grid, box)[0]
        return (np.nan_to_num(values) != 0) & (values != self.raster.header.bands[0].nodata)


def is_raster(source: Any) -> bool:
    """By its name where that tells, and else by whether GDAL opens it as one."""
    if not isinstance(source, str | os.PathLike):
        return False
    name = file_name(url := envi_data(path_or_url(source))).lower()
    if name.endswith((*vector_files.SUFFIXES, *tables.SUFFIXES, ".json", ".zip", ".parquet")):
        return False
    if name.endswith(RASTER_SUFFIXES):
        return True
    with (
        suppress(RasterioError),
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        read_with_gdal(url, rasterio.open),
    ):
        return True
    return False


@lru_cache(64)
def outline_on(own: Grid, grid: Grid) -> Shapes:
    """The ground that one grid covers, on another."""
    outline = shapely.convex_hull(shapely.multipoints(np.column_stack(own.corners())))
    return _place("a raster", [outline], own.crs, grid)


def read_mask(
    mask: Any, grid: Grid, crs: str | None = None, option: str = "--mask"
) -> Shapes | RasterMask:
    """`crs` is for shapes that state none."""
    if not BOUNDS.fullmatch(mask if isinstance(mask, str) else "") and is_raster(mask):
        raster = FileRaster(envi_data(path_or_url(mask)), expand_palette=False)
        if len(raster.header.bands) > 1:
            raise OptionError(f"{option} {raster.name} has several bands; a mask has one.")
        if raster.header.grid.footprint_in(grid).clip(grid.box).empty:
            raise OptionError(f"{option} {raster.name} does not overlap the scene.")
        return RasterMask(raster, grid)
    return _read_shapes(option, mask, grid, crs)


def read_aoi(aoi: Any, grid: Grid, crs: str | None = None) -> Shapes:
    shapes = _read_shapes("--aoi", aoi, grid, crs)
    if not shapes.touch(np.array([grid.box]))[0]:
        raise OutsideAreaError(
            "--aoi does not overlap the scene. A bounding box is west,south,east,north in degrees "
            "or in the scene's CRS, or is followed by its own, as in ...,EPSG:3857."
        )
    return shapes


def _read_shapes(option: str, given: Any, grid: Grid, crs: str | None) -> Shapes:
    if isinstance(given, Outline):
        return _place(option, given.polygons, given.crs, grid)
    if isinstance(given, dict):
        given = shapely.from_geojson(json.dumps(given, default=str), on_invalid="ignore") or given
    if isinstance(given, str) and WKT.match(given):
        given = shapely.from_wkt(given, on_invalid="ignore") or given
    if isinstance(given, list | tuple | np.ndarray):
        given = ",".join(map(str, given))
    if isinstance(given, shapely.Geometry):
        layer = Layer(option, shapely.get_parts(given), known_crs(crs) or bare_crs([given], grid))
        return _place(option, layer.polygons(), layer.crs, grid)
    if isinstance(given, str) and (match := BOUNDS.fullmatch(given)):
        west, south, east, north = map(float, match.groups()[:4])
        if match[5]:  # QGIS writes xmin,xmax,ymin,ymax [CRS]
            south, east = east, south
        if west > 0 > east and west <= 180 and west - east > 180:  # across the antimeridian
            east += 360
        if west >= east or south >= north:
            raise OptionError(f"{option} {given} is not west,south,east,north.")
        box = shapely.box(west, south, east, north)
        return _place(option, [box], match[6] or known_crs(crs) or bare_crs([box], grid), grid)
    if not (isinstance(given, str | os.PathLike) or hasattr(given, "geometry")):
        raise OptionError(
            f"{option} takes a file, a bounding box, a geometry or a GeoDataFrame, not "
            f"{type(given).__name__}."
        )
    try:
        layer = read_layer(option, given, grid, crs, areas=True, attributes=False)
    except NotALayerError:
        raise OptionError(
            f"{option} {shown(path_or_url(given))} is neither a vector file that can be read nor a "
            "bounding box such as -75.7,37.6,-75.6,37.7."
        ) from None
    return _place(option, layer.polygons(), layer.crs, grid)


def _place(option: str, geometries: Any, crs: Any, grid: Grid) -> Shapes:
    return Shapes(shapely.STRtree(place(option, geometries, crs, grid)[0]))
