"""Labelled polygons, lines and points on a grid's pixels."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from affine import Affine
from numpy.typing import ArrayLike
from rasterio.features import rasterize

from rsmap.core.errors import LabelError
from rsmap.core.grid import Box, Grid
from rsmap.core.legend import LandClass, name_key
from rsmap.io.tables import column_key
from rsmap.labels.class_raster import TILE
from rsmap.labels.classes import make_legend
from rsmap.labels.legend_file import Entry
from rsmap.labels.stored_legends import layer_entries
from rsmap.scene.vector_files import FOLDER_FIELD
from rsmap.scene.vector_layers import Layer, only, place

log = logging.getLogger(__name__)

FIELDS = "reference", "truth", "class", "classname", "label", "landcover", "lulc", "classid"
NOT_CLASSES = "id", "fid", "ogcfid", "objectid", "systemindex", FOLDER_FIELD
CONFLICT = 255
"""The code of a pixel that has labels of two classes."""


@dataclass(frozen=True)
class ClassLayer:
    layer: Layer
    classes: tuple[LandClass, ...]
    codes: np.ndarray
    """Each feature's place in `classes` from 1, or 0 if it has no label or no geometry."""

    @property
    def name(self) -> str:
        return self.layer.name

    def note_all_but(self, features: ArrayLike, why: str) -> None:
        self.layer.warn_of(np.setdiff1d(np.flatnonzero(self.codes), features), why)

    def on(self, grid: Grid) -> PlacedLabels:
        labelled = only(self.layer.geometries, self.codes > 0)
        parts, owners = place(self.name, labelled, self.layer.crs, grid)
        inside = shapely.intersects(parts, shapely.box(0, 0, grid.width, grid.height))
        parts, owners = parts[inside], owners[inside]
        # A polygon that may hold no pixel's centre is as good as a point.
        alone = np.bincount(owners, shapely.area(parts), len(self.codes))[owners] < 1
        small = alone & (shapely.get_dimensions(parts) == 2)
        parts[small] = shapely.point_on_surface(parts[small])
        return PlacedLabels(grid, parts, owners, self.codes[owners])


@dataclass(frozen=True)
class PlacedLabels:
    grid: Grid
    parts: np.ndarray
    """In the grid's pixels."""
    owners: np.ndarray
    """The feature that each part is of."""
    codes: np.ndarray

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.parts)

    def _near(self, box: Box) -> np.ndarray:
        return self._tree.query(shapely.box(box.left, box.top, box.right, box.bottom))

    def tiles(self) -> Iterator[Box]:
        return (box for box in self.grid.box.split(TILE, TILE) if len(self._near(box)))

    def read(self, box: Box) -> np.ndarray:
        return self._burn(box)[0]

    def parts_at(self, box: Box) -> np.ndarray:
        """For each labelled pixel, one of the parts that cover it."""
        return self.parts[self._burn(box)[1]]

    def _burn(self, box: Box) -> tuple[np.ndarray, np.ndarray]:
        near = self._near(box)
        if not len(near):
            return np.zeros(box.shape, np.uint8), np.zeros(box.shape, int)
        near = near[np.argsort(self.codes[near], kind="stable")]
        shapes = [(part.__geo_interface__, n) for n, part in enumerate(self.parts[near], 1)]
        corner = Affine.translation(box.left, box.top)
        # The last shape wins a pixel, so the two orders show its highest code and its lowest.
        last, first = (
            rasterize(order, box.shape, transform=corner, dtype="int32")
            for order in (shapes, shapes[::-1])
        )
        codes = np.append(0, self.codes[near]).astype(np.uint8)
        return np.where(codes[last] == codes[first], codes[last], CONFLICT), near[last - 1]


def class_layer(layer: Layer, field: str | None, legend: Sequence[Entry]) -> ClassLayer:
    column = find_column(layer, field) if field else _likely_column(layer)
    values = layer.columns[column]
    classes, code_of = make_legend(
        layer.name, Counter(values), layer_entries(layer, column), legend
    )
    codes = np.array([code_of[value] for value in values], np.uint8)
    if not classes:
        raise LabelError(
            f"The field '{column}' of {layer.name} is empty. Fill it in, or pass --field."
        )
    shapeless = shapely.is_missing(layer.geometries)
    layer.warn_of(np.flatnonzero(codes == 0), f"with nothing in '{column}'")
    layer.warn_of(np.flatnonzero(shapeless & (codes > 0)), "with no geometry that can be read")
    return ClassLayer(layer, classes, codes * ~shapeless)


def find_column(layer: Layer, field: str) -> str:
    alike = [name for name in layer.columns if name == field]
    alike = alike or [name for name in layer.columns if name_key(name) == name_key(field)]
    if not alike:
        raise LabelError(
            f"{layer.name} has no field '{field}'. It has: {', '.join(layer.columns)}."
        )
    return alike[0]


def _likely_column(layer: Layer) -> str:
    keys = {column_key(name): name for name in layer.columns}
    if likely := [keys[key] for key in FIELDS if key in keys]:
        return likely[0]
    if len(set(layer.columns.get(FOLDER_FIELD, ()))) > 1:
        log.info("The classes of %s are its folders. --field chooses another field.", layer.name)
        return FOLDER_FIELD
    others = [name for key, name in keys.items() if key not in NOT_CLASSES]
    if not layer.columns:
        raise LabelError(f"{layer.name} has no field. Add one named 'class'.")
    if len(others) != 1:
        raise LabelError(
            f"Pass --field with the classes' field in {layer.name}: {', '.join(layer.columns)}."
        )
    return others[0]
