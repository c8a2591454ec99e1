"""Runs of equal pixels along rows, and the regions that they join into."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rsmap.core.grid import Grid


def components(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    """Number the groups that links join `count` things into, in order of their first member."""
    links = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(links, directed=False)[1]


class Joints(NamedTuple):
    """Corners through which a thin line of one class runs on, from pixel to diagonal pixel."""

    rows: np.ndarray
    columns: np.ndarray
    """Of the pixel above and to the left of each."""
    is_falling: np.ndarray
    """It joins that pixel to its opposite. Else it joins the other two."""

    @classmethod
    def of(cls, framed: np.ndarray) -> Self:
        """In an image of classes and 0, whose outermost pixels are only looked at.

        Two wide regions that touch at a corner stay apart. Where two classes cross, the one that
        has fewer of the sixteen pixels around is the line.
        """
        codes, width = framed[1:-1, 1:-1], framed.shape[1]
        down, across = codes[:-1] != codes[1:], codes[:, :-1] != codes[:, 1:]
        is_junction = down[:, :-1] & down[:, 1:] & across[:-1] & across[1:]
        rows, columns = np.divmod(np.flatnonzero(is_junction), max(1, is_junction.shape[1]))
        offsets = np.add.outer(np.arange(4) * width, np.arange(4))
        around = framed.take(np.add.outer(offsets, rows * width + columns))
        claims = []
        for square in (around, around[:, ::-1]):
            is_own = square == square[1, 1]
            are_wide = is_own[:2, :2].all((0, 1)) & is_own[2:, 2:].all((0, 1))
            is_line = is_own[2, 2] & (square[1, 1] > 0) & ~are_wide
            claims.append(is_line * (~is_own).sum((0, 1), np.uint8))
        kept = claims[0] != claims[1]
        return cls(rows[kept], columns[kept], (claims[0] > claims[1])[kept])

    def pixels(self, width: int) -> np.ndarray:
        """(2, joints): the flat indexes of the pixels that they join."""
        first = self.rows * width + self.columns
        return np.stack([first + ~self.is_falling, first + width + self.is_falling])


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

    def regions(self, joints: Joints | None = None) -> np.ndarray:
        """The region of each run. Pixels join by their sides, and by the corners in `joints`."""
        height, width = self.shape
        # Two runs that touch do so at the start of one of them.
        above, below = (
            np.searchsorted(self.starts, self.starts + step, "right") - 1
            for step in (-width, width)
        )
        up = np.flatnonzero((self.codes[above] == self.codes) & (self.starts >= width))
        down = self.codes[below] == self.codes
        down = np.flatnonzero(down & (self.starts < (height - 1) * width))
        links = [[up, above[up]], [down, below[down]]]
        if joints:
            links.append([*np.searchsorted(self.starts, joints.pixels(width), "right") - 1])
        first, second = np.concatenate(links, axis=1)
        return components(first, second, len(self.starts))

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
