"""Vector layers in any format and CRS, and their geometries on a grid's pixels."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyproj
import shapely

from rsmap.core.errors import OptionError
from rsmap.core.grid import Grid
from rsmap.io.urls import gdal_path, path_or_url, shown

CONTINENT = 2e6
"""Metres."""


class NotALayerError(OptionError):
    """No vector format fits the file."""


@dataclass(frozen=True)
class Layer:
    name: str
    """Safe to print."""
    geometries: np.ndarray
    """Valid, and None where a feature has none."""
    crs: Any
    columns: dict[str, list[str]] = field(default_factory=dict)
    """Every attribute as text, which is empty for a null."""
    mended: int = 0


def read_layer(option: str, source: Any, attributes: bool = True) -> Layer:
    """A file, which may end in `|layername=NAME`, or a GeoDataFrame. `option` is for messages."""
    name = f"the layer given as {option}"
    if isinstance(source, str | os.PathLike):
        address = path_or_url(source)
        name = shown(address)
        geometries, crs, table = _read_file(option, address, attributes)
    elif hasattr(source, "crs") and hasattr(source, "geometry"):
        geometries, crs, table = _from_frame(source, attributes)
    else:
        raise OptionError(f"{option} takes a file or a GeoDataFrame, not {type(source).__name__}.")
    if crs is None:
        raise OptionError(f"The layer given as {option} has no CRS. Assign one in QGIS.")
    geometries = shapely.force_2d(only(geometries, ~shapely.is_empty(geometries)))
    invalid = ~(shapely.is_valid(geometries) | shapely.is_missing(geometries))
    geometries[invalid] = shapely.make_valid(geometries[invalid], method="structure")
    return Layer(
        name, geometries, crs, _as_text(name, table) if attributes else {}, int(invalid.sum())
    )


def _from_frame(frame: Any, attributes: bool) -> tuple[np.ndarray, Any, Any]:
    import pyarrow as pa

    names = [
        n for n in getattr(frame, "columns", ()) if attributes and frame[n].dtype != "geometry"
    ]
    columns = {str(name): pa.array(frame[name].convert_dtypes().astype("string")) for name in names}
    return np.asarray(frame.geometry), frame.crs, pa.table(columns)


def _read_file(option: str, address: str, attributes: bool) -> tuple[np.ndarray, Any, Any]:
    import pyogrio

    path, _, layer = address.partition("|layername=")
    errors = pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError
    try:
        if path.lower().endswith(".parquet"):  # pyogrio's GDAL has no driver for it
            import geopandas

            return _from_frame(geopandas.read_parquet(path), attributes)
        layers = [name for name, geometry in pyogrio.list_layers(gdal_path(path)) if geometry]
        if not layer and len(layers) != 1:
            raise OptionError(
                f"{option} {shown(path)} has {len(layers)} layers with geometry"
                + (f". Name one, as in '{shown(path)}|layername={layers[0]}'." if layers else ".")
            )
        where = gdal_path(path), layer or layers[0]
        # Two reads: only the first straightens curves, and only the second keeps long integers.
        facts, _, shapes, _ = pyogrio.raw.read(*where, columns=[])
        table = None
        if attributes:
            has_key = bool(pyogrio.read_info(*where)["fid_column"])
            table = pyogrio.read_arrow(*where, read_geometry=False, return_fids=has_key)[1]
        return shapely.from_wkb(shapes, on_invalid="fix"), facts["crs"], table
    except (*errors, shapely.errors.GEOSException, OSError, ValueError):
        raise NotALayerError(
            f"{option} {shown(address)} is not a vector file that can be read."
        ) from None


def _as_text(name: str, table: Any) -> dict[str, list[str]]:
    import pyarrow as pa

    columns = {}
    for title, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_floating(column.type):
            with suppress(pa.ArrowInvalid):  # shapefiles hold long identifiers as reals
                column = column.cast(pa.int64())
        try:
            if not (pa.types.is_nested(column.type) or pa.types.is_binary(column.type)):
                columns[title] = column.cast(pa.string()).fill_null("").to_pylist()
        except UnicodeError as error:
            raise OptionError(
                f"The field {title} of {name} is not UTF-8. Export it from QGIS as a GeoPackage."
            ) from error
    return columns


def only(geometries: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """None in place of the others, so that every feature keeps its row."""
    return np.where(kept, geometries, np.array(None))


def transformer(name: str, crs: Any, target: Any) -> pyproj.Transformer:
    try:
        return pyproj.Transformer.from_crs(crs, target, always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise OptionError(f"The CRS of {name} is unknown or is not on the Earth.") from error


def place(name: str, geometries: Any, crs: Any, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The single parts that lie near a grid, in its pixels, and the geometry that each is from.

    They are cut to the grid in their own CRS, since the grid's may fail far from it.
    """
    to_scene, geometries = transformer(name, crs, grid.crs), np.asarray(geometries)
    x, y = grid.part(grid.box.grow(2 + max(grid.box.shape) // 20)).corners()
    west, south, east, north = to_scene.transform_bounds(
        x.min(), y.min(), x.max(), y.max(), direction="INVERSE"
    )
    is_vast = max(np.multiply(grid.box.shape, grid.ground_size)) > CONTINENT
    if is_vast and pyproj.CRS(crs).is_projected:  # which fails far from its own ground in turn
        west, south, east, north = np.add(shapely.total_bounds(geometries), (-1, -1, 1, 1))
    if not np.isfinite([west, south, east, north]).all():
        return np.empty(0, object), np.empty(0, int)
    turns = [0]
    if pyproj.CRS(crs).is_geographic:
        east, turns = east + 360 * (east < west), [-360, 0, 360]
    near = []
    for turn in turns:
        frame = shapely.box(west + turn, south, east + turn, north)
        shapely.prepare(frame)
        cut = only(geometries, shapely.intersects(frame, geometries))
        across = ~shapely.covers(frame, cut)
        cut[across] = shapely.intersection(cut[across], frame)
        near.append(shapely.transform(cut, lambda points, turn=turn: points - (turn, 0)))
    members, owners = shapely.get_parts(np.concatenate(near), return_index=True)
    parts, member = shapely.get_parts(members, return_index=True)  # a collection's may be multiple
    owners = owners[member] % max(1, len(geometries))
    whole = shapely.get_dimensions(parts) == shapely.get_dimensions(geometries)[owners]
    whole &= ~shapely.is_empty(parts)

    def to_pixels(points: np.ndarray) -> np.ndarray:
        return np.column_stack(grid.to_pixels(*to_scene.transform(*points.T)))

    # A straight edge in one CRS is a curve in another.
    parts = shapely.segmentize(parts[whole], (north - south) / 200)
    return shapely.transform(parts, to_pixels), owners[whole]
