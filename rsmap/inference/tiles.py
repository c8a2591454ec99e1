"""A map in fixed tiles, from their labels on: sieved and measured. Each is done once."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from rsmap.core.chips import Index
from rsmap.core.grid import Box, Grid
from rsmap.core.legend import LandClass, legend_of
from rsmap.core.regions import Runs
from rsmap.inference.label import Labels, is_class
from rsmap.inference.overview import Thumbnail, thumbnail_of
from rsmap.inference.sieve import sieve_tile, sieved_confidence
from rsmap.inference.store import Store

TILE = 1024


class Measured(NamedTuple):
    hectares: np.ndarray
    """By code, from 0 to 255."""
    thumbnail: Thumbnail
    """Of the codes and the confidence."""


def tile_indexes(box: Box) -> list[Index]:
    rows = range(box.top // TILE, -(-box.bottom // TILE))
    columns = range(box.left // TILE, -(-box.right // TILE))
    return [(row, column) for row in rows for column in columns]


def last_tile(box: Box) -> Index:
    return (box.bottom - 1) // TILE, (box.right - 1) // TILE


def tile_box(index: Index, bounds: Box) -> Box:
    row, column = index
    return Box(row, column, row + 1, column + 1).times(TILE).clip(bounds)


class TiledMap(ABC):
    """Tiles that are not among `indexes` are nodata. `min_area` is in hectares."""

    has_thin_lines = False
    """Each pixel got a class of its own, so a diagonal row of them is a line and not noise."""

    def __init__(
        self,
        grid: Grid,
        indexes: Iterable[Index],
        classes: Sequence[LandClass],
        min_area: float,
        simplify: float,
        store: Store,
    ) -> None:
        self.grid, self.classes, self.store = grid, classes, store
        self.frame = grid.box
        """The part that overviews show."""
        self.tiles = {index: tile_box(index, grid.box) for index in sorted(indexes)}
        self.blank: dict[Index, int] = {}
        """Tiles that are known to lack a class all over for one reason, which need no work."""
        self.min_pixels = math.ceil(min_area * 1e4 / grid.pixel_area - 1e-9)
        self.tolerance = simplify / grid.pixel_area**0.5
        """Of its polygons, in pixels."""

    @abstractmethod
    def labels(self, index: Index) -> Labels:
        """Before sieving. They are asked for often, so they must be kept."""

    @property
    def legend(self) -> dict[int, LandClass]:
        return legend_of(self.classes)

    def codes(self, index: Index) -> np.ndarray:
        """After sieving."""
        if index in self.blank:
            return self.labels(index).codes
        read = partial(self.window, self.unsieved)
        tile, bounds = self.tiles[index], self.grid.box
        sieve = partial(sieve_tile, tile, bounds, self.min_pixels, read, self.has_thin_lines)
        return self.stored("codes", index, sieve)

    def confidence(self, index: Index) -> np.ndarray:
        return sieved_confidence(self.labels(index), self.codes(index))

    def measure(self, index: Index) -> Measured:
        codes, tile = self.codes(index), self.tiles[index]
        runs = Runs.of(codes)
        hectares = np.bincount(runs.codes, runs.hectares(self.grid.part(tile)), 256)
        return Measured(hectares, thumbnail_of((codes, self.confidence(index)), tile, self.frame))

    def layer(self, name: str, index: Index) -> np.ndarray:
        """A tile of `landcover` or `confidence`, with 0 for every reason to have no class."""
        if name == "confidence":
            return self.confidence(index)
        return (codes := self.codes(index)) * is_class(codes)

    def has_classes(self, index: Index) -> bool:
        return index in self.tiles and index not in self.blank

    def has_classes_near(self, index: Index) -> bool:
        """A tile with no class of its own still holds half of the pixels before it."""
        row, column = index
        return any(map(self.has_classes, product((row - 1, row), (column - 1, column))))

    def tiles_under(self, box: Box) -> list[Index]:
        return [index for index in tile_indexes(box.clip(self.grid.box)) if index in self.tiles]

    def unsieved(self, index: Index) -> np.ndarray:
        """Kept apart from the confidence, which is many times larger and no neighbour needs."""
        if index in self.blank:
            return self.labels(index).codes
        return self.stored("unsieved", index, lambda: self.labels(index).codes)

    def window(self, stage: Callable[[Index], np.ndarray], box: Box) -> np.ndarray:
        """Any box of a stage's codes, with nodata beyond the map."""
        window = np.zeros(box.shape, np.uint8)
        for index in self.tiles_under(box):
            part = box.clip(self.tiles[index])
            window[part.within(box)] = stage(index)[part.within(self.tiles[index])]
        return window

    def stored(self, stage: str, index: Index, compute: Callable[[], Any]) -> Any:
        return self.store.get("{}-{}-{}".format(stage, *index), compute)
