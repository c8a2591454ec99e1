"""Choosing among STAC Items by their place, date, cloud and collection."""

import calendar
import re
from collections.abc import Sequence
from contextlib import suppress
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
from rsmap.scene.aoi import Outline, Shapes, read_aoi

DEGREES = Grid(pyproj.CRS(4326).to_wkt(), Affine(1, 0, -180, 0, -1, 90), 180, 360)
MIXED_MARKS = r"\d+(?:[-.]\d+/|/\d+[-.])\d\d?\b"  # 2024-05/09 may mean May to September
DAY = rf"(?!{MIXED_MARKS})(\d{{4}})(?:[-./](\d\d?)(?:[-./](\d\d?))?)?(?:[T ]\d\d:[\d:.]+Z?)?"
SPAN = re.compile(
    rf"(?:{DAY}|\.\.|)(\s*(?:/|\.\.|,|;|to|\s-\s|\N{{EN DASH}}|\s)\s*)(?:{DAY}|\.\.|)", re.I
)


@dataclass(frozen=True)
class Filters:
    aoi: Any = None
    dates: str | None = None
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


def parse_dates(text: str) -> tuple[date, date]:
    """The first and last day of a year, month or day, or of a span between two."""
    plain = re.sub(r"\b(\d{4})(\d\d)(\d\d)\b", r"\1-\2-\3", text.strip())
    with suppress(ValueError):
        if one := re.fullmatch(DAY, plain):
            return _day(one.groups(), last=False), _day(one.groups(), last=True)
        if span := SPAN.fullmatch(plain):
            first = _day(span.groups()[:3], last=False) if span[1] else date.min
            last = _day(span.groups()[4:], last=True) if span[5] else date.max
            if first <= last and (span[1] or span[5]):
                return first, last
    raise OptionError(
        f"--dates {text} is not a first and last date with the year first. Write it as "
        "2024-05-01/2024-09-30, 2024-06, 2024 or 2024-05-01/.."
    )


def _day(parts: Sequence[str | None], last: bool) -> date:
    year, month = int(parts[0] or 0), int(parts[1] or (12 if last else 1))
    return date(year, month, int(parts[2] or (calendar.monthrange(year, month)[1] if last else 1)))
