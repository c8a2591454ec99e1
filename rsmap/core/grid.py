"""Pixel grids and boxes on them. Pure geometry: nothing here reads a file."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np
import pyproj
from affine import Affine
from numpy.typing import ArrayLike

from rsmap.core.errors import SceneError


class Box(NamedTuple):
    """Rows `top` to `bottom` and columns `left` to `right`, the last of each left out."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def of(cls, rows: range, columns: range) -> Self:
        return cls(rows.start, columns.start, rows.stop, columns.stop)

    @classmethod
    def around(cls, boxes: Sequence[Box]) -> Self:
        tops, lefts, bottoms, rights = zip(*boxes, strict=True)
        return cls(min(tops), min(lefts), max(bottoms), max(rights))

    @property
    def shape(self) -> tuple[int, int]:
        return max(0, self.bottom - self.top), max(0, self.right - self.left)

    @property
    def empty(self) -> bool:
        return 0 in self.shape

    def clip(self, to: Box) -> Box:
        top, left = max(self.top, to.top), max(self.left, to.left)
        return Box(top, left, min(self.bottom, to.bottom), min(self.right, to.right))

    def grow(self, margin: int) -> Box:
        return Box(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def shift(self, rows: int, columns: int) -> Box:
        return Box(self.top + rows, self.left + columns, self.bottom + rows, self.right + columns)

    def times(self, factor: int) -> Box:
        return Box(*(edge * factor for edge in self))

    def within(self, outer: Box) -> tuple[slice, slice]:
        """Slices that cut this box from an array of `outer`."""
        inner = self.shift(-outer.top, -outer.left)
        return slice(inner.top, inner.bottom), slice(inner.left, inner.right)

    def split(self, height: int, width: int) -> Iterator[Box]:
        for top in range(self.top, self.bottom, height):
            for left in range(self.left, self.right, width):
                yield Box(top, left, top + height, left + width).clip(self)


def _apply(transform: Affine, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    return transform @ (np.asarray(x), np.asarray(y))  # type: ignore[operator, return-value]


_parsed = lru_cache(128)(pyproj.CRS)


@lru_cache(128)
def _ellipsoid(wkt: str) -> tuple[pyproj.Transformer, pyproj.Geod]:
    """The way to degrees on a CRS's own ellipsoid. Finding it takes far longer than using it."""
    crs = _parsed(wkt).to_2d()
    degrees = pyproj.crs.GeographicCRS(datum=(crs.geodetic_crs or crs).datum)
    geod = crs.get_geod() or pyproj.Geod(ellps="WGS84")
    return pyproj.Transformer.from_crs(crs, degrees, always_xy=True), geod


@lru_cache(128)
def _transformer(source: str, target: str) -> pyproj.Transformer:
    return pyproj.Transformer.from_crs(_parsed(source), _parsed(target), always_xy=True)


@dataclass(frozen=True)
class Grid:
    """Where pixels lie. The transform gives x (easting or longitude) first, as GDAL's does."""

    wkt: str
    transform: Affine
    height: int
    width: int

    @property
    def box(self) -> Box:
        return Box(0, 0, self.height, self.width)

    @property
    def crs(self) -> pyproj.CRS:
        return _parsed(self.wkt)

    @property
    def crs_title(self) -> str:
        """For messages. GDAL calls a CRS that is only parameters `unnamed` or `unknown`."""
        if self.crs.name.lower() not in ("unnamed", "unknown", "undefined", ""):
            return self.crs.name
        # The operation of a CRS with a datum shift is that shift.
        plain = self.crs.source_crs if self.crs.is_bound else self.crs
        projection = plain and plain.coordinate_operation
        return f"the file's own {projection.method_name} projection" if projection else "degrees"

    @property
    def is_on_earth(self) -> bool:
        ellipsoid = self.crs.ellipsoid
        is_flat = self.crs.is_projected or self.crs.is_geographic
        return is_flat and ellipsoid is not None and 6.3e6 < ellipsoid.semi_major_metre < 6.4e6

    def to_xy(self, columns: ArrayLike, rows: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        return _apply(self.transform, columns, rows)

    def to_pixels(self, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Columns and rows, with fractions."""
        return _apply(~self.transform, x, y)

    def to_degrees(self, columns: ArrayLike, rows: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        return _ellipsoid(self.wkt)[0].transform(*self.to_xy(columns, rows))

    def corners(self) -> tuple[np.ndarray, np.ndarray]:
        return self.to_xy([0, self.width] * 2, [0, 0, self.height, self.height])

    def part(self, box: Box) -> Grid:
        return Grid(self.wkt, self.transform @ Affine.translation(box.left, box.top), *box.shape)

    def coarsened(self, factor: int) -> Grid:
        shape = math.ceil(self.height / factor), math.ceil(self.width / factor)
        return Grid(self.wkt, self.transform @ Affine.scale(factor), *shape)

    def ground_steps(self, rows: ArrayLike, columns: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """One pixel down and one across, as east + i north in metres on the ellipsoid."""
        rows, columns = np.asarray(rows, float), np.asarray(columns, float)
        geod, start = _ellipsoid(self.wkt)[1], self.to_degrees(columns, rows)
        steps = []
        for point in ((columns, rows + 1), (columns + 1, rows)):
            azimuth, _, metres = geod.inv(*start, *self.to_degrees(*point))
            steps.append(metres * np.exp(1j * np.radians(90 - azimuth)))
        return steps[0], steps[1]

    @cached_property
    def resolution(self) -> tuple[float, float]:
        """Height and width of the middle pixel, in metres on the ground."""
        down, across = self.ground_steps(self.height / 2, self.width / 2)
        return float(abs(down)), float(abs(across))

    @cached_property
    def pixel_area(self) -> float:
        """Square metres of the middle pixel."""
        return float(self.pixel_hectares(self.height / 2, self.width / 2)) * 1e4

    def pixel_hectares(self, rows: ArrayLike, columns: ArrayLike) -> np.ndarray:
        down, across = self.ground_steps(rows, columns)
        return np.abs((down * across.conjugate()).imag) / 1e4

    def offset_in(self, other: Grid) -> tuple[int, int] | None:
        """The row and column of `other` where this grid starts, if their pixels coincide."""
        if self.wkt != other.wkt and not self.crs.equals(other.crs, ignore_axis_order=True):
            return None
        corners = np.array([[0, self.width, 0], [0, 0, self.height]])
        shifts = np.array(other.to_pixels(*self.to_xy(*corners))) - corners
        whole = shifts[:, :1].round()
        if np.abs(shifts - whole).max() > 0.05:
            return None
        return int(whole[1, 0]), int(whole[0, 0])

    def footprint_in(self, other: Grid) -> Box:
        """The pixels of `other`, extended as far as need be, that hold this grid."""
        if (offset := self.offset_in(other)) is not None:
            return self.box.shift(*offset)
        points = np.meshgrid(np.linspace(0, self.width, 9), np.linspace(0, self.height, 9))
        move = _transformer(self.wkt, other.wkt)
        columns, rows = np.array(other.to_pixels(*move.transform(*self.to_xy(*points)))).round(3)
        if not np.isfinite(columns + rows).all():
            raise SceneError("The files lie too far apart for one grid. Map each apart.")
        low, high = (rows.min(), columns.min()), (rows.max(), columns.max())
        return Box(*map(math.floor, low), *map(math.ceil, high))


@dataclass(frozen=True)
class Upright:
    """A grid seen north up and east right, as nearly as flips and a transposition allow."""

    stored: Grid
    transposed: bool
    flip_rows: bool
    flip_columns: bool

    @classmethod
    def of(cls, stored: Grid) -> Self:
        down, across = stored.ground_steps(stored.height / 2, stored.width / 2)
        transposed = bool(abs(across.imag) > abs(across.real))
        if transposed:
            down, across = across, down
        return cls(stored, transposed, bool(down.imag > 0), bool(across.real < 0))

    @cached_property
    def grid(self) -> Grid:
        height, width = self.stored.box.shape[:: -1 if self.transposed else 1]
        transform = self.stored.transform
        if self.transposed:
            transform = transform @ Affine.permutation()
        if self.flip_rows:
            transform = transform @ Affine(1, 0, 0, 0, -1, height)
        if self.flip_columns:
            transform = transform @ Affine(-1, 0, width, 0, 1, 0)
        return Grid(self.stored.wkt, transform, height, width)

    def stored_box(self, box: Box) -> Box:
        top, left, bottom, right = box
        if self.flip_rows:
            top, bottom = self.grid.height - bottom, self.grid.height - top
        if self.flip_columns:
            left, right = self.grid.width - right, self.grid.width - left
        return Box(left, top, right, bottom) if self.transposed else Box(top, left, bottom, right)

    def from_stored(self, pixels: np.ndarray) -> np.ndarray:
        return self._flip(pixels.swapaxes(-1, -2) if self.transposed else pixels)

    def to_stored(self, pixels: np.ndarray) -> np.ndarray:
        return self._flip(pixels).swapaxes(-1, -2) if self.transposed else self._flip(pixels)

    def _flip(self, pixels: np.ndarray) -> np.ndarray:
        return pixels[..., :: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1]
