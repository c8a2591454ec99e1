"""The one reader of labels, zones, references, areas of interest and masks that are vectors."""

import io
import logging
import os
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyproj
import shapely

from rsmap.core.errors import OptionError
from rsmap.core.grid import Grid
from rsmap.io import tables
from rsmap.io.gdal import reading_vectors
from rsmap.io.storage import read_bytes
from rsmap.io.urls import file_name, gdal_path, is_remote, path_or_url, shown
from rsmap.scene.geometry_tables import table_layer
from rsmap.scene.vector_layers import Layer, beyond_degrees, known_crs, only, transformer

log = logging.getLogger(__name__)

KML = ".kml", ".kmz"
SUFFIXES = ".shp", ".gpkg", ".geojson", ".fgb", ".gdb", ".gml", ".gpx", ".tab", ".mif", *KML
LAYER_FIELD, FOLDER_FIELD = "layer", "folder"
"""Where layers, or a KML's folders, are joined: the one that a feature is from."""
# What GDAL gives every placemark, to say how Google Earth draws it.
KML_LOOKS = "altitudeMode", "tessellate", "extrude", "visibility", "drawOrder", "icon"


class NotALayerError(OptionError):
    """No vector format fits the file."""


def read_layer(
    option: str,
    source: Any,
    grid: Grid,
    crs: str | None = None,
    *,
    areas: bool = False,
    attributes: bool = True,
    join_layers: bool = False,
) -> Layer:
    """A file, which may end in `|layername=NAME`, or a GeoDataFrame, for use on `grid`.

    `option` is for messages, and `crs` for a source that states none. `areas` says that polygons
    are wanted. A KML's folders are always joined, and other layers only if `join_layers`.
    """
    given = known_crs(crs)
    if isinstance(source, str | os.PathLike):
        with reading_vectors(url := path_or_url(source)):
            layers = _read_file(option, url, grid, given, areas, attributes, join_layers)
    elif hasattr(source, "crs") and hasattr(source, "geometry"):
        layers = [_from_frame(f"the layer given as {option}", source, attributes)]
    else:
        raise OptionError(f"{option} takes a file or a GeoDataFrame, not {type(source).__name__}.")
    return _mended(_joined([replace(layer, crs=_crs_of(layer, given)) for layer in layers]))


def _crs_of(layer: Layer, given: pyproj.CRS | None) -> pyproj.CRS:
    stated = None if layer.crs is None else pyproj.CRS(layer.crs)
    shapes = layer.geometries[np.isfinite(shapely.bounds(layer.geometries)).all(1)]
    # GDAL says degrees of any GeoJSON that says nothing, and a GeoPackage may say "Undefined".
    is_false = stated and stated.is_geographic and len(shapes) and beyond_degrees(shapes).all()
    if stated and not (is_false or stated.is_engineering):
        if given and not given.equals(stated, ignore_axis_order=True):
            log.warning("%s states its CRS, %s, so --crs is not used.", layer.name, stated.name)
        return stated
    if given is None:
        cause = "is not in longitude, then latitude" if is_false else "has no CRS"
        raise OptionError(f"{layer.name} {cause}. Pass its CRS, as in --crs EPSG:32633.")
    return given


def _joined(layers: Sequence[Layer]) -> Layer:
    """In the first one's CRS, with the fields of all."""
    first = layers[0]
    if len(layers) == 1:
        return first
    geometries = [
        shapely.transform(
            own.geometries, transformer(own.name, own.crs, first.crs).transform, interleaved=False
        )
        for own in layers
    ]
    columns = {
        name: [c for own in layers for c in own.columns.get(name, [""] * len(own.geometries))]
        for name in dict.fromkeys(name for own in layers for name in own.columns)
    }
    return Layer(first.name, np.concatenate(geometries), first.crs, columns)


def _mended(layer: Layer) -> Layer:
    """Flat, valid, and with no ground twice in one feature. None for what is past mending."""
    geometries = shapely.force_2d(layer.geometries)
    points, owners = shapely.get_coordinates(geometries, return_index=True)
    geometries[owners[~np.isfinite(points).all(1)]] = None
    invalid = ~(shapely.is_valid(geometries) | shapely.is_missing(geometries))
    geometries[invalid] = shapely.make_valid(geometries[invalid], method="structure")
    is_collection = shapely.get_type_id(geometries) == shapely.GeometryType.GEOMETRYCOLLECTION
    geometries[is_collection] = shapely.union_all(geometries[is_collection, None], axis=1)
    if invalid.any():
        log.info("Invalid geometries in %s, mended: %d.", layer.name, invalid.sum())
    return replace(layer, geometries=only(geometries, ~shapely.is_empty(geometries)))


def _read_file(
    option: str,
    url: str,
    grid: Grid,
    crs: pyproj.CRS | None,
    areas: bool,
    attributes: bool,
    join_layers: bool,
) -> list[Layer]:
    import pyogrio

    path, _, wanted = url.partition(tables.LAYER_NAME)
    name, suffix = shown(url), file_name(path).lower()
    if suffix.endswith(tables.SUFFIXES):
        return [table_layer(url, grid, crs, areas)]
    errors = pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError
    try:
        if suffix.endswith((".parquet", ".geoparquet")):  # pyogrio's GDAL has no driver for it
            import geopandas

            file = io.BytesIO(read_bytes(path)) if is_remote(path) else path
            return [_from_frame(name, geopandas.read_parquet(file), attributes)]
        files = [gdal_path(path)]
        if suffix.endswith(".zip"):
            members = _members(files[0])
            files = [file for file in members if file.lower().endswith((*SUFFIXES, ".json"))]
            held = [file for file in members if file.lower().endswith((".csv", ".xlsx", ".ods"))]
            if len(held) == 1 and not files:
                return [table_layer(held[0] + url.removeprefix(path), grid, crs, areas)]
            files = [file for file in files if not file.lower().endswith(".json")] or files
        found = [
            (file, title)
            for file in files
            for title, geometry in pyogrio.list_layers(file)
            if geometry
        ]
        is_kml = all(file_name(file).lower().endswith(KML) for file in files)
        join = not wanted and (is_kml or join_layers)
        chosen = [(file, title) for file, title in found if wanted.lower() in ("", title.lower())]
        if not chosen or (len(chosen) > 1 and not join):
            raise OptionError(_no_one_layer(f"{option} {shown(path)}", found))
        layers = [_read_one(name, *where, attributes, is_kml, join) for where in chosen]
        return [layer for layer in layers if len(layer.geometries)] or layers
    except (*errors, shapely.errors.GEOSException, OSError, ValueError):
        raise NotALayerError(f"{option} {name} is not a vector file that can be read.") from None


def _members(archive: str) -> list[str]:
    """At any depth, without the hidden files that macOS adds."""
    import pyogrio

    root = f"/vsizip/{{{archive}}}"
    if not (members := pyogrio.vsi_listtree(root)):
        raise OSError
    return sorted(
        m.rstrip("/") for m in members if not re.search(r"/(\.|__MACOSX)", m[len(root) :])
    )


def _no_one_layer(source: str, found: Sequence[tuple[str, str]]) -> str:
    if not found:
        return f"{source} has no layer with geometry."
    titles = ", ".join(title for _, title in found[:12]) + ", ..." * (len(found) > 12)
    return (
        f"{source} has {len(found)} layer{'s' * (len(found) > 1)} with geometry: {titles}. Name "
        f"one after the file, as in '{tables.LAYER_NAME}{found[0][1]}'."
    )


def _read_one(
    name: str, file: str, title: str, attributes: bool, is_kml: bool, says_layer: bool
) -> Layer:
    import pyogrio

    # Two reads: only the first straightens curves, and only the second keeps long integers.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # `_mended` speaks
        facts, _, shapes, _ = pyogrio.raw.read(file, title, columns=[])
        geometries, columns = shapely.from_wkb(shapes, on_invalid="fix"), {}
        if attributes:
            has_key = bool(pyogrio.read_info(file, title)["fid_column"])
            table = pyogrio.read_arrow(file, title, read_geometry=False, return_fids=has_key)[1]
            columns = _as_text(name, table)
    if is_kml:
        columns = {key: own for key, own in columns.items() if any(own) and key not in KML_LOOKS}
        title = re.sub(r" \(#\d+\)$", "", title)  # GDAL numbers folders that share a name
    if says_layer and attributes:
        columns.setdefault(FOLDER_FIELD if is_kml else LAYER_FIELD, [title] * len(geometries))
    return Layer(name, geometries, facts["crs"], columns)


def _from_frame(name: str, frame: Any, attributes: bool) -> Layer:
    import pyarrow as pa

    titles = [
        n for n in getattr(frame, "columns", ()) if attributes and frame[n].dtype != "geometry"
    ]
    columns = {str(n): pa.array(frame[n].convert_dtypes().astype("string")) for n in titles}
    return Layer(name, np.asarray(frame.geometry), frame.crs, _as_text(name, pa.table(columns)))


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
