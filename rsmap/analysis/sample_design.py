"""What `rsmap sample` records in its points, and whether they are still the points that it drew."""

import logging
from typing import NamedTuple

import numpy as np
import shapely

from rsmap.core.errors import LabelError
from rsmap.core.grid import Grid
from rsmap.core.legend import name_key
from rsmap.io.tables import column_key, parse_number
from rsmap.labels.class_layer import ClassLayer, PlacedLabels
from rsmap.labels.class_raster import ClassRaster
from rsmap.scene.vector_layers import rows_named, transformer

log = logging.getLogger(__name__)

STRATUM, STRATUM_HECTARES, DRAWN_AT = "stratum", "stratum_ha", "drawn_at"
SLACK = 2
"""Metres that rounded coordinates, or another way between two datums, may shift a point by."""


class Design(NamedTuple):
    strata: np.ndarray
    """Each point's, from 0."""
    hectares: dict[str, float]
    """Of each stratum, by its name."""
    is_first: np.ndarray
    """False for a point that is a copy of an earlier one."""


def drawn_at(x: np.ndarray, y: np.ndarray, grid: Grid) -> list[str]:
    """Longitude and latitude as text, which no spreadsheet rounds and no edit of a point moves."""
    degrees = transformer("the map", grid.crs, 4326).transform(x, y)
    return [f"{lon:.8f}_{lat:.8f}" for lon, lat in zip(*degrees, strict=True)]


def recorded_design(
    labels: ClassLayer, placed: PlacedLabels, mapped: ClassRaster, found: np.ndarray
) -> Design | None:
    """None unless the points are from `rsmap sample`. `found` is the map's class at each."""
    columns = {column_key(name): cells for name, cells in labels.layer.columns.items()}
    names, areas, drawn = (
        columns.get(column_key(name)) for name in (STRATUM, STRATUM_HECTARES, DRAWN_AT)
    )
    if names is None or areas is None:
        return None
    hectares: dict[str, float] = {}
    for row, (name, area) in enumerate(zip(names, map(parse_number, areas), strict=True), 1):
        if not (name and area > 0 and np.isclose(hectares.setdefault(name, area), area, 1e-3)):
            raise LabelError(
                f"Row {row} of {labels.name} lacks its {STRATUM} or its {STRATUM_HECTARES}. A "
                "point that was added by hand is not part of a random sample: remove it."
            )
    if np.setdiff1d(np.flatnonzero(labels.codes), placed.owners).size:
        raise LabelError(
            f"{labels.name} is from a larger map than {mapped.name}, or points of it were moved "
            "off the map. Assess the map that it was drawn from."
        )
    order = {name: place for place, name in enumerate(hectares)}
    strata = np.array([order[name] for name in names])[placed.owners]
    if drawn is None:
        moved = _off_their_strata(strata, hectares, mapped, found)
    else:
        moved = _off_their_places([drawn[row] for row in placed.owners], placed)
    if moved.any():
        raise LabelError(
            f"Points of {labels.name} are not where they were drawn: {moved.sum()} "
            f"({rows_named(placed.owners[moved])}). A sample is random only while its points stay "
            "put. Move them back, or draw it again with the same --count and --seed, and give each "
            "the class at its own place."
        )
    _warn_of_deleted(labels.name, columns.get("pointid", []))
    return Design(strata, hectares, _without_copies(labels, placed))


def first_at_each_place(placed: PlacedLabels) -> np.ndarray:
    """For each point, the first of those that lie on it."""
    places = shapely.get_coordinates(placed.parts).round(3)
    _, first, group = np.unique(places, axis=0, return_index=True, return_inverse=True)
    return first[group]


def _off_their_places(drawn: list[str], placed: PlacedLabels) -> np.ndarray:
    """A point that is still in its pixel stands for the same ground."""
    grid = placed.grid
    degrees = np.array(
        [[*map(parse_number, text.lstrip("'").partition("_")[::2])] for text in drawn]
    )
    x, y = transformer("the map", 4326, grid.crs).transform(*degrees.T)
    with np.errstate(invalid="ignore"):
        then, now = np.column_stack(grid.to_pixels(x, y)), shapely.get_coordinates(placed.parts)
        metres = np.hypot(*((now - then) * grid.resolution[::-1]).T)
        return ~((now // 1 == then // 1).all(1) | (metres <= SLACK))


def _off_their_strata(
    strata: np.ndarray, hectares: dict[str, float], mapped: ClassRaster, found: np.ndarray
) -> np.ndarray:
    """For points with no record of their places. It shows only on the map that they are from."""
    codes = {name_key(land.name): code for code, land in enumerate(mapped.classes, 1)}
    expected = np.array([codes.get(name_key(name), 0) for name in hectares])
    own = np.append(0, mapped.hectares)[expected]
    is_same_map = np.allclose(own, list(hectares.values()), rtol=1e-7, atol=0)
    return (found != expected[strata]) & is_same_map


def _without_copies(labels: ClassLayer, placed: PlacedLabels) -> np.ndarray:
    """No pixel is drawn twice, so two points at one place are one."""
    first = first_at_each_place(placed)
    if (differs := placed.codes != placed.codes[first]).any():
        rows = np.unique(placed.owners[[differs.argmax(), first[differs.argmax()]]])
        raise LabelError(
            f"Two points of {labels.name} lie at one place and have different classes "
            f"({rows_named(rows)}). Delete the one that is wrong."
        )
    is_first = first == np.arange(len(first))
    labels.layer.warn_of(placed.owners[~is_first], "that are copies of others")
    return is_first


def _warn_of_deleted(name: str, identifiers: list[str]) -> None:
    """The first part of a sample is a random sample too, but one with gaps may not be."""
    numbers = {int(text) for text in identifiers if text.isdecimal()}
    if gaps := max(numbers, default=0) - len(numbers - {0}):
        log.warning(
            "Points deleted from %s: %d. If they were the hard ones, the accuracy is too high.",
            name,
            gaps,
        )
