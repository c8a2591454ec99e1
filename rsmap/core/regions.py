"""Runs of equal pixels along rows, and the regions that they join into."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rsmap.core.grid import Grid


def components(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    """Number the groups that links join `count` things into, in order of their first member."""
    links = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(links, directed=False)[1]


@dataclass(frozen=True)
class Runs:
    """A map has far fewer runs than pixels, so sums and searches go over these."""

    shape: tuple[int, ...]
    starts: np.ndarray
    """Flat index of each run's first pixel."""
    lengths: np.ndarray
    codes: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, *others: np.ndarray) -> Self:
        """A run also ends wherever any of the other images changes."""
        flat, is_start = codes.ravel(), np.empty(codes.size, bool)
        np.not_equal(flat[1:], flat[:-1], out=is_start[1:])
        for other in map(np.ravel, others):
            is_start[1:] |= other[1:] != other[:-1]
        is_start[:: codes.shape[1]] = True
        starts = np.flatnonzero(is_start)
        return cls(codes.shape, starts, np.diff(starts, append=codes.size), flat[starts])

    def regions(self) -> np.ndarray:
        """The region of each run. Pixels join by their sides, not by their corners."""
        height, width = self.shape
        # Two runs that touch do so at the start of one of them.
        above, below = (
            np.searchsorted(self.starts, self.starts + step, "right") - 1
            for step in (-width, width)
        )
        up = np.flatnonzero((self.codes[above] == self.codes) & (self.starts >= width))
        down = self.codes[below] == self.codes
        down = np.flatnonzero(down & (self.starts < (height - 1) * width))
        return components(np.r_[up, down], np.r_[above[up], below[down]], len(self.starts))

    def paint(self, values: np.ndarray) -> np.ndarray:
        """An image with each run's value in its pixels."""
        return np.repeat(values, self.lengths).reshape(self.shape)

    def hectares(self, grid: Grid) -> np.ndarray:
        """Each run's area on the ellipsoid, where `grid` is the image's own."""
        rows, columns = np.divmod(self.starts, grid.width)
        corners = np.array([[0, 0, 1, 1], [0, 1, 0, 1]]) * np.array(grid.box.shape)[:, None] - 0.5
        top_left, top_right, bottom_left, bottom_right = grid.pixel_hectares(*corners)
        down, across = (rows + 0.5) / grid.height, (columns + self.lengths / 2) / grid.width
        top = top_left + across * (top_right - top_left)
        bottom = bottom_left + across * (bottom_right - bottom_left)
        return self.lengths * (top + down * (bottom - top))
