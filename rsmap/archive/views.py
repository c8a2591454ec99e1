"""How much of an area each date of a search shows, by its footprint and by its own cloud mask."""

import math
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple, Self

import numpy as np
import pyproj
import shapely

from rsmap.core.choices import SNOW
from rsmap.core.errors import SceneError
from rsmap.core.grid import Box
from rsmap.scene.bands import quality_places
from rsmap.scene.product import Product
from rsmap.scene.quality import QUALITY_BANDS, codes_of
from rsmap.scene.raster import number_in
from rsmap.scene.stac import PackedItem

POINTS = 10_000
MOST_PARTS = 2000
MASK_SIDE = 512
"""The most pixels of a mask that are read along the area. Overviews give them."""
SNOW_VIEW = 0.5
LEAST_STATED = 0.02
"""Even a tile that is all cloud by its Item may have a gap over a small area."""


class View(NamedTuple):
    """The Items of one collection and day."""

    day: date
    items: tuple[PackedItem, ...]
    clear: np.ndarray
    """From 0 to 1 at each of the area's points."""
    evidence: str = "its stated cloud cover"

    def by_masks(self, points: np.ndarray) -> Self:
        """Without any Item that adds nothing, as an older version of the same tile does."""
        clear, kept, evidence = np.zeros_like(self.clear), [], self.evidence
        for item in self.items:
            own = _stated(item, points)
            if (own[clear == 0] > 0).any():
                if (masked := _masked(item.product(), points, own > 0)) is not None:
                    own, evidence = masked, "its mask"
                if (own > clear).any():
                    kept.append(item)
                    clear = np.maximum(clear, own)
        return type(self)(self.day, tuple(kept), clear, evidence)


def points_in(polygons: np.ndarray) -> np.ndarray:
    """(2, points) spread evenly over polygons, with at least one in each."""
    parts = polygons[np.argsort(-shapely.area(polygons))[:MOST_PARTS]]
    spacing = math.sqrt(shapely.area(parts).sum() / POINTS)
    points = [shapely.get_coordinates(shapely.point_on_surface(parts)).T]
    for part, (west, south, east, north) in zip(parts, shapely.bounds(parts), strict=True):
        step = max(spacing, max(east - west, north - south) / 500)
        x, y = np.mgrid[west + step / 2 : east : step, south + step / 2 : north : step]
        inside = shapely.contains_xy(part, x, y)
        points.append(np.stack([x[inside], y[inside]]))
    return np.concatenate(points, axis=1)


def stated_views(items: Iterable[PackedItem], points: np.ndarray) -> list[View]:
    """Days are local, so that midnight at Greenwich parts no pass over the Pacific."""
    days = defaultdict(list)
    for packed in items:
        item = packed.unpacked()
        stated = item["properties"].get("datetime") or item["properties"].get("start_datetime")
        try:
            when = datetime.fromisoformat(stated)
        except TypeError, ValueError:
            raise SceneError(f"{packed.name} is not a STAC Item: it has no datetime.") from None
        when = when.astimezone(UTC) if when.tzinfo else when
        if when.hour or when.minute:  # else only the day is known
            when += timedelta(hours=points[0, 0] / 15)
        version = str(item["properties"].get("updated") or ""), packed.name
        days[when.date(), item.get("collection") or ""].append((version, packed))
    views = []
    for (day, _), own in sorted(days.items()):
        newest = tuple(packed for _, packed in sorted(own, key=lambda x: x[0], reverse=True))
        clear = np.max([_stated(packed, points) for packed in newest], axis=0)
        views.append(View(day, newest, clear))
    return views


def _stated(packed: PackedItem, points: np.ndarray) -> np.ndarray:
    item = packed.unpacked()
    share = max(1 - (number_in(item["properties"].get("eo:cloud_cover")) or 0) / 100, LEAST_STATED)
    clear = np.full(points.shape[1], min(share, 1), np.float32)
    if item.get("geometry"):
        footprint = shapely.make_valid(shapely.geometry.shape(item["geometry"]))
        clear *= shapely.intersects_xy(footprint, *points)
    return clear


def _masked(product: Product, points: np.ndarray, inside: np.ndarray) -> np.ndarray | None:
    places = {at: kind for at, kind in quality_places([product], {}).items() if kind != "alpha"}
    clear = inside.astype(np.float32)
    for place, kind in places.items():
        band = product.bands[place]
        grid = band.raster.header.grid
        to_grid = pyproj.Transformer.from_crs(4326, grid.crs, always_xy=True)
        columns, rows = np.floor(grid.to_pixels(*to_grid.transform(*points)))
        clear *= (rows >= 0) & (rows < grid.height) & (columns >= 0) & (columns < grid.width)
        if not (at := np.flatnonzero(clear)).size:
            break
        rows, columns = rows[at].astype(int), columns[at].astype(int)
        box = Box(*map(int, (rows.min(), columns.min(), rows.max() + 1, columns.max() + 1)))
        [mask] = band.raster.read([band.index], grid, box, -(-max(box.shape) // MASK_SIDE))
        down = (rows - box.top) * mask.shape[0] // box.shape[0]
        across = (columns - box.left) * mask.shape[1] // box.shape[1]
        codes = np.nan_to_num(mask[down, across]).astype(np.uint16)
        meanings = QUALITY_BANDS[codes_of(product, band, kind, True) or kind]
        for reason, where in meanings(codes).items():
            clear[at[where]] *= SNOW_VIEW if reason == SNOW else 0
    return clear if places else None
