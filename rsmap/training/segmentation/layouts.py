"""Which piece of which image each pixel of a training chip comes from.

Teachers draw soft, rounded edges. The edge of a pasted piece is known exactly, and so teaches
sharp ones.
"""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import Dataset

from rsmap.training import shapes
from rsmap.training.recipe import Pasting
from rsmap.training.segmentation.imagery import Imagery

MOST_PIECES = 256
LARGE_IMAGE = 128
"""Smaller ones would repeat many times over in a large piece."""
PLOT_WIDTHS, RIBBON_WIDTHS = (2.5, 30), (1, 14)


class Layout(NamedTuple):
    pieces: np.ndarray
    """(side, side): the number of each pixel's piece."""
    sources: np.ndarray
    """(pieces, 8). A piece's image as its first pixel, rows and columns; that image's row and
    column at the chip's corner; the direction along each; and whether the two are swapped."""
    is_rgb: bool
    """Some of its images may have no other bands."""
    seed: int


class Anchors:
    """Draws pixels of a class. The commonest classes are drawn less often than they occur."""

    def __init__(self, imagery: Imagery, chosen: np.ndarray, balance: float) -> None:
        anchors = imagery.anchors[chosen[imagery.anchors[:, 0]]]
        classes = range(imagery.labels.shape[1])
        self.by_class = [anchors[anchors[:, 3] == code] for code in classes]
        self.sums = [np.cumsum(imagery.weights[own[:, 0]]) for own in self.by_class]
        totals = np.array([sums[-1] if len(sums) else 0.0 for sums in self.sums])
        self.odds = np.where(totals > 0, totals ** (1 - balance), 0)

    def draw(self, rng: Generator, odds: np.ndarray | None = None) -> np.ndarray:
        odds = self.odds if odds is None else odds * (self.odds > 0)
        odds = odds if odds.any() else self.odds
        code = np.searchsorted(np.cumsum(odds), rng.random() * odds.sum(), "right")
        sums = self.sums[code]
        return self.by_class[code][np.searchsorted(sums, rng.random() * sums[-1])]


class Layouts(Dataset[Layout]):
    """Layout number `index` is always the same one, so a run resumes exactly."""

    def __init__(
        self,
        imagery: Imagery,
        names: tuple[str, ...],
        pasting: Pasting,
        rgb_share: float,
        side: int,
        count: int,
        seed: tuple[int, ...],
    ) -> None:
        self.images, self.pasting = imagery.images, pasting
        self.side, self.count, self.seed = side, count, seed
        is_large = imagery.images[:, 1:].min(1) >= LARGE_IMAGE
        has_all = imagery.has_all_bands
        self.rgb = Anchors(imagery, np.ones_like(has_all), pasting.balance)
        self.any = Anchors(imagery, has_all, pasting.balance)
        self.large = Anchors(imagery, has_all & is_large, pasting.balance)
        self.rgb_share = rgb_share if self.any.odds.any() else 1
        self.plots, self.ribbons = (
            np.array([*(odds.get(name, 0) for name in names), 0])
            for odds in (pasting.plot_classes, pasting.ribbon_classes)
        )

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Layout:
        rng, pasting = np.random.default_rng([*self.seed, index]), self.pasting
        sources: list[list[int]] = []
        is_rgb = rng.random() < self.rgb_share
        small = self.rgb if is_rgb else self.any
        large = self.large if self.large.odds.any() else small

        def add(anchor: np.ndarray, middle: np.ndarray) -> int:
            signs, swapped = rng.choice([-1, 1], 2), int(rng.integers(2))
            corner = anchor[1:3] - signs * (middle[::-1] if swapped else middle)
            sources.append([*self.images[anchor[0]], *corner, *signs, swapped])
            return len(sources) - 1

        kind = rng.random()
        is_patchwork = kind < pasting.patchwork
        is_whole = kind > 1 - pasting.whole
        per_side = 1 if is_whole else max(2, self.side // int(rng.integers(110, 230)))
        per_side = self.side // int(rng.integers(50, 80)) if is_patchwork else per_side
        pieces, middles = _fields(rng, self.side, per_side)
        for middle in middles:
            add((small if is_patchwork else large).draw(rng), middle)

        room = (self.side / 224) ** 2 * (rng.random() < pasting.pasted) * rng.random()
        for _ in range(round(pasting.plots * room)):
            corners = shapes.plot_corners(rng, self.side, *PLOT_WIDTHS)
            number = add(small.draw(rng, self.plots), corners.mean(0)[::-1].astype(int))
            cv2.fillPoly(pieces, [corners], (number,))
        for _ in range(round(pasting.ribbons * room)):
            path, width = shapes.ribbon_path(rng, self.side, *RIBBON_WIDTHS)
            number = add(small.draw(rng, self.ribbons), path[len(path) // 2, ::-1])
            cv2.polylines(pieces, [path], False, (number,), width)
        table = np.zeros((MOST_PIECES, 8), np.int32)
        table[: len(sources)] = sources
        return Layout(pieces, table, is_rgb, int(rng.integers(2**62)))


def _fields(rng: Generator, side: int, per_side: int) -> tuple[np.ndarray, np.ndarray]:
    """Large pieces that fill the chip, numbered from 0, and the middle of each."""
    _, pieces = np.unique(shapes.voronoi(rng, per_side, side), return_inverse=True)
    counts = np.bincount(pieces.ravel())
    sums = [np.bincount(pieces.ravel(), along.ravel()) for along in np.indices((side, side))]
    return pieces.astype(np.uint8), (np.array(sums) / counts).T.astype(int)


def pixel_numbers(pieces: Tensor, sources: Tensor) -> Tensor:
    """(batch, side, side) places in the list of all pixels. Images are mirrored past their ends."""
    batch, side = pieces.shape[:2]
    chips = torch.arange(batch, device=pieces.device)[:, None, None]
    first, rows, columns, top, left, down, across, swapped = sources[chips, pieces.int()].unbind(-1)
    x = torch.arange(side, device=pieces.device, dtype=sources.dtype)
    y, swapped = x[:, None], swapped.bool()

    def mirrored(places: Tensor, length: Tensor) -> Tensor:
        turn = places % (2 * length)
        return torch.minimum(turn, 2 * length - 1 - turn)

    row = mirrored(top + down * torch.where(swapped, x, y), rows)
    column = mirrored(left + across * torch.where(swapped, y, x), columns)
    return first + row * columns + column
