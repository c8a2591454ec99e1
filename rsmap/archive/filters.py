"""Choosing among STAC Items by their place, date, cloud and collection."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Any

import numpy as np
import pyproj
import shapely
from affine import Affine

from rsmap.core.errors import OptionError
from rsmap.core.grid import Grid
from rsmap.core.spans import parse_dates
from rsmap.scene.aoi import Outline, Shapes, read_aoi

DEGREES = Grid(pyproj.CRS(4326).to_wkt(), Affine(1, 0, -180, 0, -1, 90), 180, 360)


@dataclass(frozen=True)
class Filters:
    aoi: Any = None
    dates: Any = None
    max_cloud: float | None = None
    collections: Sequence[str] = ()
    crs: str | None = None

    def __post_init__(self) -> None:
        if self.max_cloud is not None and not 0 <= self.max_cloud <= 100:
            raise OptionError(f"--max-cloud is in per cent, such as 20, not {self.max_cloud:g}.")
        if self.dates is not None:
            parse_dates(self.dates)

    @property
    def needs_stac(self) -> bool:
        return self.dates is not None or self.max_cloud is not None or bool(self.collections)

    @cached_property
    def days(self) -> tuple[date, date]:
        return (date.min, date.max) if self.dates is None else parse_dates(self.dates)

    @cached_property
    def _area(self) -> Shapes:
        return read_aoi(self.aoi, DEGREES, self.crs)

    def polygons(self) -> np.ndarray:
        """The area's, in longitude and latitude."""
        return Outline.of(self._area, DEGREES).polygons

    def bbox(self) -> list[float]:
        return np.clip(
            shapely.total_bounds(self.polygons()), [-180, -90] * 2, [180, 90] * 2
        ).tolist()

    def place(self) -> str:
        """In words, which show a latitude that was taken for a longitude."""
        west, south, east, north = self.bbox()
        return f"longitude {west:.4f} to {east:.4f}, latitude {south:.4f} to {north:.4f}"

    def passes(self, item: dict[str, Any]) -> bool:
        """An Item that does not state its cloud, date or place is not ruled out by them."""
        properties = item.get("properties") or {}
        if self.collections and item.get("collection") not in self.collections:
            return False
        if self.max_cloud is not None and (properties.get("eo:cloud_cover") or 0) > self.max_cloud:
            return False
        times = [
            properties.get("datetime") or properties.get(f"{end}_datetime")
            for end in ("start", "end")
        ]
        if self.dates and all(times):
            first, last = (
                datetime.fromisoformat(str(time)).astimezone(UTC).date() for time in times
            )
            if last < self.days[0] or first > self.days[1]:
                return False
        if self.aoi is None or not item.get("geometry"):
            return True
        outline = shapely.geometry.shape(item["geometry"])
        outline = shapely.transform(outline, DEGREES.to_pixels, interleaved=False)
        return bool(self._area.tree.query(shapely.make_valid(outline), "intersects").size)
