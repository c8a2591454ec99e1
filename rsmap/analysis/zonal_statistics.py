"""Zonal statistics: hectares by class in each zone, counting the part of a pixel inside it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyproj
import shapely
from exactextract import exact_extract
from exactextract.feature import Feature, FeatureSource
from exactextract.raster import NumPyRasterSource

from rsmap.analysis.map_pages import MapPages
from rsmap.core.errors import LabelError, OptionError
from rsmap.core.grid import Box, Grid
from rsmap.core.legend import LandClass
from rsmap.io.publish import input_files, publishing
from rsmap.io.signatures import has_only_layer, starts_with
from rsmap.io.tables import write_records, write_table
from rsmap.labels.class_layer import find_column
from rsmap.labels.class_raster import ClassRaster, open_classes
from rsmap.products.layer_file import write_layer
from rsmap.scene.vector_files import read_layer
from rsmap.scene.vector_layers import Layer, place, transformer

ROWS_IN_REPORT = 500
ROUNDING = 1e-4
"""A zone's area and that of its pixels, each reckoned its own way, differ by less than this."""


@dataclass(frozen=True)
class ZoneAreas:
    stem: str
    zones: Layer
    identifiers: dict[str, list[str]]
    hectares: dict[str, np.ndarray]
    """`<class>_ha` for each class, then `unmapped_ha` and `total_ha`; NaN where not known."""
    classes: dict[str, LandClass]
    """By their columns."""
    pages: MapPages
    inputs: tuple[Path, ...] = ()

    @property
    def label(self) -> str:
        """The field that best names a zone."""
        return min(self.identifiers, key=lambda name: (name.casefold() != "name", name == "fid_"))

    def rows(self) -> list[dict[str, Any]]:
        """With None for a figure that is not known."""
        known = {
            name: np.where(np.isnan(x), np.array(None), x) for name, x in self.hectares.items()
        }
        columns = self.identifiers | {name: x.tolist() for name, x in known.items()}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def save(self, path: str | Path | None = None, *, overwrite: bool = False) -> Path:
        """A CSV table, `<stem>_zones.csv` by default, or a GeoPackage with the zones' shapes.

        The map's report gains the table too.
        """
        path = Path(path or f"{self.stem}_zones.csv")
        if path.suffix.lower() not in (".csv", ".gpkg"):
            raise OptionError(f"-o must end in .csv or .gpkg, not {path.name}.")
        is_table, types_name = path.suffix.lower() == ".csv", path.with_suffix(".csvt").name
        # From these types QGIS knows to keep an identifier's leading zeros.
        types = ["String"] * len(self.identifiers) + ["Real"] * len(self.hectares)
        # With no table of rsmap's beside it, only the very same line is known to be no loss.
        line = "(String,)+(Real,)+Real" if path.is_file() else ",".join(types)
        outputs = {path.name: _is_table, types_name: starts_with(rf"{line}\n\Z")}
        with publishing(
            path.parent, outputs if is_table else {path.name: _is_layer}, overwrite, self.inputs
        ) as staging:
            if is_table:
                write_records(staging / path.name, [*self.identifiers, *self.hectares], self.rows())
                write_table(staging / types_name, [types])
            else:
                shapes = {"geometry": pa.array(shapely.to_wkb(self.zones.geometries), pa.binary())}
                figures = {n: pa.array(x, from_pandas=True) for n, x in self.hectares.items()}
                table = pa.table(self.identifiers | figures | shapes)
                crs = pyproj.CRS(self.zones.crs).to_wkt()
                write_layer(staging / path.name, "zones", table, "Unknown", crs)
        self._add_to_report(path)
        return path

    def _add_to_report(self, path: Path) -> None:
        rows = self.rows()
        sums = {name: float(np.nansum(x)) for name, x in self.hectares.items()}
        self.pages.add(
            "zones",
            file=path.name,
            label=self.label,
            classes={name: land for name, land in self.classes.items() if sums[name]},
            rows=rows[:ROWS_IN_REPORT],
            count=len(rows),
            sums=sums,
        )


_is_table = starts_with(r".*,unmapped_ha,total_ha\n")
_is_layer = has_only_layer("zones", r"(?s).*,unmapped_ha,total_ha")


def zone_areas(
    land_map: str | os.PathLike[str],
    zones: Any,
    *,
    field: str | None = None,
    crs: str | None = None,
) -> ZoneAreas:
    """`zones` is a vector file, a table or a GeoDataFrame. All its fields are kept, or `field`."""
    mapped = open_classes(land_map)
    layer = read_layer("--zones", zones, mapped.grid, crs, areas=True)
    if not len(polygons := layer.polygons(fate="not measured")):
        raise LabelError(f"{layer.name} has no polygons.")
    kept = [find_column(layer, field)] if field else list(layer.columns)
    inside = _inside(mapped, *place(layer.name, polygons, layer.crs, mapped.grid), len(polygons))
    if not inside.any():
        raise LabelError(f"No zone of {layer.name} lies on {mapped.name}. Check its CRS.")
    is_missing = shapely.is_missing(polygons)
    beyond = _zone_hectares(layer, polygons, mapped.grid) - inside.sum(1)
    unmapped = inside[:, 0] + beyond * (beyond > ROUNDING * inside.sum(1))
    layer.warn_of(np.flatnonzero(~(inside.any(1) | is_missing)), "off the map", "all unmapped")

    taken = {"fid", "geom", "geometry"}  # a GeoPackage's own columns

    def free(name: str) -> str:
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        return name

    totals = {free("unmapped_ha"): unmapped, free("total_ha"): unmapped + inside[:, 1:].sum(1)}
    classes = {free(f"{land.name}_ha"): land for land in mapped.classes}
    by_class = dict(zip(classes, inside.T[1:], strict=True))
    identifiers = {free(name): layer.columns[name] for name in kept}
    identifiers = identifiers or {"zone": [str(row + 1) for row in range(len(polygons))]}
    hectares = {
        name: np.where(is_missing, np.nan, x.round(6)) for name, x in (by_class | totals).items()
    }
    pages, inputs = MapPages.of(land_map, mapped), input_files(land_map, zones)
    return ZoneAreas(mapped.stem, layer, identifiers, hectares, classes, pages, inputs)


def _inside(mapped: ClassRaster, parts: np.ndarray, owners: np.ndarray, zones: int) -> np.ndarray:
    """(zones, codes) hectares, where code 0 is the map's nodata."""
    hectares, tree = np.zeros((zones, len(mapped.classes) + 1)), shapely.STRtree(parts)
    for box in mapped.tiles():
        near = tree.query(shapely.box(box.left, box.top, box.right, box.bottom))
        if not len(near):
            continue
        codes, sizes = mapped.read(box), _pixel_hectares(mapped.grid, box)
        # Its rasters have y upward.
        raster = NumPyRasterSource(codes, box.left, -box.bottom, box.right, -box.top)
        shapes = _Shapes(shapely.to_wkb(shapely.transform(parts[near], lambda xy: xy * (1, -1))))
        results = exact_extract(raster, shapes, ["cell_id", "coverage"])
        for zone, result in zip(owners[near], results, strict=True):
            cells, shares = result["properties"]["cell_id"], result["properties"]["coverage"]
            hectares[zone] += np.bincount(
                codes.take(cells), shares * sizes.take(cells), hectares.shape[1]
            )
    return hectares


def _pixel_hectares(grid: Grid, box: Box) -> np.ndarray:
    rows = np.arange(box.top, box.bottom) + 0.5
    left, right = (
        grid.pixel_hectares(rows, np.full(len(rows), c)) for c in (box.left, box.right - 1)
    )
    return left[:, None] + np.outer(right - left, np.linspace(0, 1, box.shape[1]))


def _zone_hectares(layer: Layer, polygons: np.ndarray, grid: Grid) -> np.ndarray:
    """On the ellipsoid, through an equal-area projection around the map."""
    middle = grid.to_xy(grid.width / 2, grid.height / 2)
    longitude, latitude = transformer("the map", grid.crs, 4326).transform(*middle)
    equal_area = f"+proj=laea +datum=WGS84 +lon_0={longitude} +lat_0={latitude}"
    move = transformer(layer.name, layer.crs, equal_area)
    longest = 0.01 if pyproj.CRS(layer.crs).is_geographic else 1000
    moved = shapely.transform(
        shapely.segmentize(polygons, longest), move.transform, interleaved=False
    )
    return shapely.area(moved) / 1e4


class _Shape(Feature):
    def __init__(self, wkb: bytes) -> None:
        super().__init__()
        self._wkb = wkb

    def geometry(self) -> bytes:
        return self._wkb

    def fields(self) -> list[str]:
        return []


class _Shapes(FeatureSource):
    """Polygons as WKB. exactextract's own sources go through GeoJSON, which is far slower."""

    def __init__(self, wkbs: np.ndarray) -> None:
        super().__init__()
        self._wkbs = wkbs

    def count(self) -> int:
        return len(self._wkbs)

    def __iter__(self) -> Iterator[_Shape]:
        return map(_Shape, self._wkbs)

    def srs_wkt(self) -> None:
        return None
