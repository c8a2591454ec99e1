"""Where the chips lie on a map. Pure arithmetic, the same along each axis.

Every weight here comes from absolute positions, so no result depends on how chips are grouped.
"""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rsmap.core.choices import CELL, CELLS, CHIP
from rsmap.core.grid import Box, Grid

NEAR_ENOUGH = 0.05
"""A scene this close to the weights' resolution is not resampled."""

Index = tuple[int, int]


@dataclass(frozen=True)
class Taps:
    """A resampling: output `n` is the sum of `weights[n]` times the inputs at `places[n]`."""

    places: np.ndarray
    weights: np.ndarray

    @property
    def span(self) -> range:
        return range(int(self.places.min()), int(self.places.max()) + 1)


@dataclass(frozen=True)
class Axis:
    pixels: int
    """Length in map pixels."""
    scale: float
    """Map pixels in one network pixel."""
    overlap: int
    per_block: int

    chip = CHIP
    """Its side in network pixels."""

    @property
    def stride(self) -> int:
        return self.chip - self.overlap

    @property
    def length(self) -> int:
        """In network pixels."""
        return math.ceil(self.pixels / self.scale)

    @property
    def chips(self) -> int:
        return max(1, math.ceil((self.length - self.overlap) / self.stride))

    @property
    def blocks(self) -> int:
        return math.ceil(self.chips / self.per_block)

    def chips_of(self, block: int) -> range:
        return range(block * self.per_block, min((block + 1) * self.per_block, self.chips))

    def core(self, block: int) -> range:
        """The map pixels that a block answers for. Cores tile the axis."""

        def start(of: int) -> int:
            first = math.ceil(of * self.per_block * self.stride * self.scale)
            return min(first, self.pixels) if of < self.blocks else self.pixels

        return range(start(block), start(block + 1))

    def network_pixels(self, chips: range) -> np.ndarray:
        return np.arange(chips.start * self.stride, (chips.stop - 1) * self.stride + self.chip)

    def to_network(self, chips: range) -> Taps:
        """Map pixels to those of some chips, which mirror the scene where they pass its end."""
        turn = self.network_pixels(chips) % (2 * self.length)
        mirrored = np.minimum(turn, 2 * self.length - 1 - turn)[:, None]
        if self.scale == 1:
            return Taps(mirrored, np.ones(mirrored.shape, np.float32))
        if self.scale > 1:  # the mean over the ground that the pixel covers
            places, weights = _covered(mirrored * self.scale, self.scale)
        else:  # cubic, with the kernel that coarse training chips are enlarged by
            centre = (mirrored + 0.5) * self.scale - 0.5
            places = np.floor(centre) + np.arange(-1, 3)
            d = np.abs(places - centre)
            weights = np.where(d < 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2)
        weights /= weights.sum(1, keepdims=True)
        return Taps(places.clip(0, self.pixels - 1).astype(int), weights.astype(np.float32))

    def from_cells(self, pixels: range, smooth: bool) -> Taps:
        """Cells of the whole axis to some map pixels: linearly, or the nearest."""
        position = (np.array(pixels)[:, None] + 0.5) / (self.scale * CELL)
        last = (self.length - 1) // CELL
        if not smooth:
            return Taps(position.astype(int).clip(0, last), np.ones(position.shape, np.float32))
        places = np.floor(position - 0.5) + np.arange(2)
        weights = 1 - np.abs(places + 0.5 - position)
        return Taps(places.clip(0, last).astype(int), weights.astype(np.float32))

    def cells_of(self, chip: int) -> range:
        return range(chip * self.stride // CELL, chip * self.stride // CELL + CELLS)

    def blocks_under(self, pixels: range) -> range:
        """Blocks with a chip or a core that some map pixels draw on."""
        cells = self.from_cells(pixels, smooth=True).span
        first = max(0, (cells.start * CELL - CHIP) // self.stride + 1)
        last = min(self.chips - 1, (cells.stop - 1) * CELL // self.stride)
        first_core = max(0, int(pixels.start / self.scale - 1) // self.stride)
        return range(min(first, first_core, last) // self.per_block, last // self.per_block + 1)

    def reach(self, chips: range) -> np.ndarray:
        """For each chip, the first map pixel that it bears on and the one after the last."""
        starts = np.array(chips)[:, None] * self.stride
        return (starts + np.array([-CELL, self.chip + CELL])) * self.scale


@dataclass(frozen=True)
class PixelAxis(Axis):
    """For a network that labels each pixel. Neighbouring chips cut their overlap in half, so a
    block needs nothing of any other."""

    chip: int = CHIP

    def owned(self, chips: range) -> range:
        """The map pixels that take their class from these chips."""

        def start(chip: int) -> int:
            first = math.ceil((chip * self.stride + self.overlap // 2) * self.scale - 0.5)
            return 0 if not chip else min(first, self.pixels) if chip < self.chips else self.pixels

        return range(start(chips.start), start(chips.stop))

    def core(self, block: int) -> range:
        return self.owned(self.chips_of(block))

    def blocks_under(self, pixels: range) -> range:
        def block_of(pixel: int) -> int:
            return bisect_right(range(self.blocks), pixel, key=lambda b: self.core(b).start) - 1

        return range(block_of(pixels.start), block_of(pixels.stop - 1) + 1)

    def from_chip(self, chip: int) -> Taps:
        """A chip's pixels to the map pixels that it owns: their mean, or linearly between them."""
        centre = (np.array(self.owned(range(chip, chip + 1)))[:, None] + 0.5) / self.scale
        width = max(1, 1 / self.scale)
        places, weights = _covered(centre - width / 2 - chip * self.stride, width)
        return Taps(places.clip(0, self.chip - 1).astype(int), (weights / width).astype(np.float32))


def _covered(starts: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
    """The pixels under each span, and how much of each it covers."""
    places = np.floor(starts) + np.arange(math.ceil(width) + 1)
    return places, (np.minimum(places + 1, starts + width) - np.maximum(places, starts)).clip(0)


@dataclass(frozen=True)
class ChipPlan:
    rows: Axis
    columns: Axis

    @classmethod
    def of(
        cls,
        grid: Grid,
        resolution: float,
        overlap: int,
        block: Index,
        axis: Callable[..., Axis] = Axis,
    ) -> ChipPlan:
        scales = [resolution / size for size in grid.resolution]
        scales = [1.0 if abs(scale - 1) < NEAR_ENOUGH else scale for scale in scales]
        axes = zip(grid.box.shape, scales, block, strict=True)
        return cls(*(axis(pixels, scale, overlap, chips) for pixels, scale, chips in axes))

    @property
    def blocks(self) -> list[Index]:
        return [(i, j) for i in range(self.rows.blocks) for j in range(self.columns.blocks)]

    def chips_of(self, block: Index) -> tuple[range, range]:
        return self.rows.chips_of(block[0]), self.columns.chips_of(block[1])

    def core(self, block: Index) -> Box:
        return Box.of(self.rows.core(block[0]), self.columns.core(block[1]))

    def blocks_under(self, box: Box) -> list[Index]:
        rows = self.rows.blocks_under(range(box.top, box.bottom))
        columns = self.columns.blocks_under(range(box.left, box.right))
        return [(i, j) for i in rows for j in columns]

    def reaches(self, block: Index) -> np.ndarray:
        """(top, left, bottom, right) of what each chip of a block bears on, row by row."""
        rows, columns = self.chips_of(block)
        down, across = self.rows.reach(rows), self.columns.reach(columns)
        pairs = np.broadcast_arrays(down[:, None], across[None])
        return np.stack(pairs, axis=-1).reshape(-1, 4)
