"""Telling several dates of one place from one scene, and from tiles that lie side by side."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from rsmap.core.choices import MAX_DATES
from rsmap.core.errors import SceneError
from rsmap.core.spans import parse_dates, span_stem
from rsmap.io.urls import file_name
from rsmap.scene.find import Found, all_products
from rsmap.scene.product import Product

DAY_IN_NAME = re.compile(r"(?<!\d)((?:19[7-9]|20\d)\d)([-_.]?)(\d\d)\2(\d\d)(?!\d)")


def separate_dates(source: Any, mosaic: bool, dates: Any = None) -> list[Found]:
    """One for each scene of the place, in the order of time where that is known."""
    products, stem = all_products(source, mosaic)
    if dates is not None:
        products, stem = _within(parse_dates(dates), products, stem)
    if len(products) == 1 or (mosaic and not any(product.in_series for product in products)):
        return [Found(tuple(products), stem)]
    if len(products) > MAX_DATES:
        raise SceneError(
            f"There are {len(products):,} scenes in {stem}, and one map takes up to {MAX_DATES:,} "
            "dates. Pass --mosaic if they are tiles of one date, or use `rsmap batch`."
        )
    if not _are_one_place(products):
        raise SceneError(
            f"The {len(products)} scenes of {stem}, such as {products[0].name} and "
            f"{products[1].name}, are not dates of one place. Give one of them, pass --mosaic to "
            "map tiles as one scene, or map each with `rsmap batch`."
        )
    products.sort(key=lambda product: (str(day_of(product) or ""), product.name))
    return [Found((product,), stem) for product in products]


def day_of(product: Product) -> datetime | None:
    """From its metadata, or else its name."""
    if when := product.acquired:
        return when.astimezone(UTC) if when.tzinfo else when.replace(tzinfo=UTC)
    for name in (file_name(product.name), file_name(product.main_band.raster.name)):
        for year, _, month, day in DAY_IN_NAME.findall(name):
            with suppress(ValueError):
                return datetime(int(year), int(month), int(day), tzinfo=UTC)
    return None


def _within(
    span: tuple[date, date], products: list[Product], stem: str
) -> tuple[list[Product], str]:
    days = []
    for product in products:
        if not (when := day_of(product)):
            raise SceneError(
                f"--dates cannot choose {product.name}, which has no date in its metadata or its "
                "name. Give only the scenes that you want, without --dates."
            )
        days.append(when.date())
    kept = [own for own, day in zip(products, days, strict=True) if span[0] <= day <= span[1]]
    if not kept:
        raise SceneError(
            f"No scene of {stem} is within --dates. They run from {min(days)} to {max(days)}."
        )
    return kept, f"{stem}_{span_stem(span, days)}"


def _are_one_place(products: Sequence[Product]) -> bool:
    """They all hang together, and some two are more than neighbours with a margin in common."""
    grids = [product.main_band.raster.header.grid for product in products]
    boxes = np.array([grid.footprint_in(grids[0]) for grid in grids], float)
    starts, ends = boxes[:, :2], boxes[:, 2:]
    sides = np.minimum(ends[:, None], ends) - np.maximum(starts[:, None], starts)
    if connected_components((sides >= 0).all(2))[0] > 1:
        return False
    shared, areas = sides.clip(0).prod(2), (ends - starts).prod(1)
    np.fill_diagonal(shared, 0)
    days = np.array([str(day_of(product))[:10] for product in products])
    repeats = (shared >= np.minimum.outer(areas, areas) / 2) | (days[:, None] != days)
    return bool((repeats & (shared > 0)).any())
