"""A vector layer, its CRS, and its geometries on a grid's pixels."""

import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyproj
import shapely

from rsmap.core.errors import OptionError
from rsmap.core.grid import Grid

log = logging.getLogger(__name__)

CONTINENT = 2e6
"""Metres."""


@dataclass(frozen=True)
class Layer:
    name: str
    """Safe to print."""
    geometries: np.ndarray
    """Valid, and None where a feature has none that can be read."""
    crs: Any
    columns: dict[str, list[str]] = field(default_factory=dict)
    """Every attribute as text, which is empty for a null."""

    def warn_of(self, features: np.ndarray, why: str, fate: str = "left out") -> None:
        if len(features):
            message = "Features of %s %s, %s: %d (%s)."
            log.warning(message, self.name, why, fate, len(features), rows_named(features))

    def polygons(self, fate: str = "left out") -> np.ndarray:
        """None in place of each feature that has no area, which the user is told of."""
        has_area = shapely.area(self.geometries) > 0
        if len(has_area) and not has_area.any():
            raise OptionError(
                f"{self.name} has no polygons that can be read. Buffer any points or lines."
            )
        self.warn_of(np.flatnonzero(~has_area), "with no polygon that can be read", fate)
        return only(self.geometries, has_area)


def rows_named(features: np.ndarray) -> str:
    return "row " + ", ".join(str(row + 1) for row in features[:5]) + ", ..." * (len(features) > 5)


def known_crs(given: str | None) -> pyproj.CRS | None:
    try:
        return pyproj.CRS(given) if given else None
    except pyproj.exceptions.CRSError as error:
        raise OptionError(f"--crs {given} is not known. Give one such as EPSG:32633.") from error


def beyond_degrees(geometries: Any) -> np.ndarray:
    """Which of them cannot be in longitude and latitude. An edge may lie a little past a pole."""
    return (np.abs(shapely.bounds(geometries)) > (361, 91, 361, 91)).any(-1)


def bare_crs(geometries: Any, grid: Grid) -> pyproj.CRS:
    """Coordinates with no CRS are degrees if any can be, and else the grid's own."""
    are_degrees = ~(beyond_degrees(geometries) | np.isnan(shapely.bounds(geometries)[:, 0]))
    return pyproj.CRS(4326) if are_degrees.any() else grid.crs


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
    is_vast = max(np.multiply(grid.box.shape, grid.resolution)) > CONTINENT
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
