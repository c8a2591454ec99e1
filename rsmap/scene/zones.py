"""The area of interest and the user's mask, from a bounding box, a vector file or a raster."""

import os
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyproj
import shapely
from affine import Affine
from rasterio.features import rasterize

from rsmap.errors import OptionError
from rsmap.grid import Box, Grid
from rsmap.scene.addresses import address_of, file_name, gdal_path, shown
from rsmap.scene.file import FileRaster
from rsmap.scene.find import RASTER_SUFFIXES

NUMBER = r"([-+]?\d+\.?\d*(?:e[-+]?\d+)?)"
BOUNDS = re.compile(
    r"[\s(\[]*" + r"[\s,;]+".join([NUMBER] * 4) + r"[\s)\],;@]*(\[)?([a-z]+:\w+)?\]?\s*", re.I
)


@dataclass(frozen=True)
class Shapes:
    """Polygons in the pixel coordinates of a grid."""

    tree: shapely.STRtree

    def touch(self, boxes: np.ndarray) -> np.ndarray:
        """Which of the (top, left, bottom, right) rows meet a polygon."""
        touched = np.zeros(len(boxes), bool)
        touched[self.tree.query(shapely.box(*boxes.T[[1, 0, 3, 2]]), "intersects")[0]] = True
        return touched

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
class RasterMask:
    """Pixels that are neither 0 nor the file's nodata value."""

    raster: FileRaster
    grid: Grid

    def cover(self, box: Box) -> np.ndarray:
        values = self.raster.read([0], self.grid, box)[0]
        return (np.nan_to_num(values) != 0) & (values != self.raster.header.bands[0].nodata)


def read_mask(mask: Any, grid: Grid) -> Shapes | RasterMask:
    is_path = isinstance(mask, str | os.PathLike)
    if is_path and file_name(address_of(mask)).lower().endswith(RASTER_SUFFIXES):
        raster = FileRaster(address_of(mask), expand_palette=False)
        if len(raster.header.bands) > 1:
            raise OptionError(f"--mask {raster.name} has several bands; a mask has one.")
        if raster.header.grid.footprint_in(grid).clip(grid.box).empty:
            raise OptionError(f"--mask {raster.name} does not overlap the scene.")
        return RasterMask(raster, grid)
    return _read_shapes("--mask", mask, grid)


def read_aoi(aoi: Any, grid: Grid) -> Shapes:
    shapes = _read_shapes("--aoi", aoi, grid)
    if not shapes.touch(np.array([grid.box]))[0]:
        raise OptionError(
            "--aoi does not overlap the scene. A bounding box is west,south,east,north in degrees "
            "or in the scene's CRS, or is followed by its own, as in ...,EPSG:3857."
        )
    return shapes


def _read_shapes(option: str, given: Any, grid: Grid) -> Shapes:
    if isinstance(given, dict) and "coordinates" in given.get("geometry", given):
        given = shapely.geometry.shape(given.get("geometry", given))
    if isinstance(given, list | tuple | np.ndarray):
        given = ",".join(map(str, given))
    if isinstance(given, shapely.Geometry):
        return _place_bare(given, grid)
    if isinstance(given, str) and (match := BOUNDS.fullmatch(given)):
        west, south, east, north = map(float, match.groups()[:4])
        if match[5]:  # QGIS writes xmin,xmax,ymin,ymax [CRS]
            south, east = east, south
        if west > 0 > east and west <= 180 and west - east > 180:  # across the antimeridian
            east += 360
        if west >= east or south >= north:
            raise OptionError(f"{option} {given} is not west,south,east,north.")
        box = shapely.box(west, south, east, north)
        return _place(option, [box], match[6], grid) if match[6] else _place_bare(box, grid)
    is_path = isinstance(given, str | os.PathLike)
    frame = _read_vectors(option, address_of(given)) if is_path else given
    if not (hasattr(frame, "crs") and hasattr(frame, "geometry")):
        raise OptionError(
            f"{option} takes a file, a bounding box, a geometry or a GeoDataFrame, not "
            f"{type(given).__name__}."
        )
    if frame.crs is None:
        raise OptionError(f"The layer given as {option} has no CRS. Assign one in QGIS.")
    geometries = shapely.make_valid(np.asarray(frame.geometry), method="structure")
    polygons = geometries[shapely.area(geometries) > 0]
    if len(geometries) and not len(polygons):
        raise OptionError(
            f"The layer given as {option} has no polygons. Buffer its points or lines."
        )
    return _place(option, polygons, frame.crs, grid)


def _read_vectors(option: str, address: str) -> Any:
    import pyogrio

    path, _, layer = address.partition("|layername=")
    try:
        layers = [name for name, geometry in pyogrio.list_layers(gdal_path(path)) if geometry]
        if not layer and len(layers) != 1:
            raise OptionError(
                f"{option} {shown(path)} has {len(layers)} layers with geometry"
                + (f". Name one, as in '{shown(path)}|layername={layers[0]}'." if layers else ".")
            )
        return pyogrio.read_dataframe(gdal_path(path), layer=layer or layers[0], columns=[])
    except (
        pyogrio.errors.DataSourceError,
        pyogrio.errors.DataLayerError,
        shapely.errors.GEOSException,
    ):
        raise OptionError(
            f"{option} {shown(address)} is neither a vector file that can be read nor a bounding "
            "box such as -75.7,37.6,-75.6,37.7."
        ) from None


def _place_bare(geometry: shapely.Geometry, grid: Grid) -> Shapes:
    """Coordinates with no CRS are degrees if they can be, and else the scene's own."""
    west, south, east, north = geometry.bounds
    in_degrees = max(abs(west), abs(east)) <= 360 and max(abs(south), abs(north)) <= 90
    return _place("", [geometry], "EPSG:4326" if in_degrees else grid.crs, grid)


def _place(option: str, geometries: Any, crs: Any, grid: Grid) -> Shapes:
    """Cut polygons to the scene in their own CRS, since the scene's may fail far from it."""
    try:
        to_scene = pyproj.Transformer.from_crs(crs, grid.crs, always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise OptionError(f"The CRS of {option} is unknown or is not on the Earth.") from error
    x, y = grid.part(grid.box.grow(2 + max(grid.box.shape) // 20)).corners()
    west, south, east, north = to_scene.transform_bounds(
        x.min(), y.min(), x.max(), y.max(), direction="INVERSE"
    )
    turns = [0]
    if pyproj.CRS(crs).is_geographic:
        east, turns = east + 360 * (east < west), [-360, 0, 360]
    near = []
    for turn in turns:
        cut = shapely.intersection(geometries, shapely.box(west + turn, south, east + turn, north))
        near.append(shapely.transform(cut, lambda points, turn=turn: points - (turn, 0)))
    parts = shapely.get_parts(np.concatenate(near))
    # A straight edge in one CRS is a curve in another.
    parts = shapely.segmentize(parts[shapely.area(parts) > 0], (north - south) / 200)

    def to_pixels(points: np.ndarray) -> np.ndarray:
        return np.column_stack(grid.to_pixels(*to_scene.transform(*points.T)))

    return Shapes(shapely.STRtree(shapely.transform(parts, to_pixels)))
