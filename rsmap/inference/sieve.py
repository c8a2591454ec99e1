"""The minimum mapping unit: regions under it join the class that they share most border with."""

from collections.abc import Callable

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

from rsmap.core.grid import Box
from rsmap.core.regions import Joints, Runs, components
from rsmap.inference.label import Labels, is_class

HALOS = (32, 128, 512)
"""Margins tried around a tile, until they hold all the small regions that touch its own."""
FIRST_PASS_PIXELS = 32
RECHECKS = 4
SPECKLE_REACH = 6
"""Speckle leads through any margin. One that is so many small regions wide is enough for it."""


def sieve_tile(
    tile: Box, bounds: Box, min_pixels: int, read: Callable[[Box], np.ndarray], lines: bool = False
) -> np.ndarray:
    """The tile's codes as they would be if the whole map were sieved at once.

    With `lines`, a thin line whose pixels touch by their corners is one region.
    """
    if min_pixels <= 1:
        return read(tile)
    for halo in HALOS:
        window = tile.grow(halo).clip(bounds)
        regions = _Regions(read(window), lines)
        if lines and halo >= SPECKLE_REACH * min_pixels:
            break
        small = regions.small_pixels(min_pixels)
        margins = small[:halo], small[:, :halo], small[-halo:], small[:, -halo:]
        sides = zip(margins, (0, 1, 0, 1), window, bounds, strict=True)
        if not any(
            edge != limit and _crosses(own, axis, lines) for own, axis, edge, limit in sides
        ):
            break
    # Merging the smallest first lets fields grow together before a lake beside them can take all.
    passes = max(0, (min_pixels // FIRST_PASS_PIXELS).bit_length() - 1)
    for halvings in range(passes, 0, -1):
        regions = _Regions(regions.merged(min_pixels >> halvings), lines)
    codes = regions.merged(min_pixels)
    # Merging can undo a joint, by widening a line or making its class the commoner one there.
    for _ in range(RECHECKS * lines):
        regions = _Regions(codes, lines)
        if not regions.small(min_pixels).any():
            break
        before, codes = codes, regions.merged(min_pixels)
        if np.array_equal(before, codes):
            break
    return codes[tile.within(window)].copy()


def sieved_confidence(before: Labels, codes: np.ndarray) -> np.ndarray:
    """A pixel's new class was not the likeliest, so it had at most what the likeliest left."""
    changed, confidence = np.flatnonzero(codes != before.codes), before.confidence.copy()
    own = confidence.take(changed)
    confidence.put(changed, np.minimum(own, 100 - own).clip(1))
    return confidence


def _crosses(small: np.ndarray, axis: int, lines: bool) -> bool:
    """Whether a cluster of small regions leads right through a margin."""
    clusters = cv2.connectedComponents(small.astype(np.uint8), connectivity=8 if lines else 4)[1]
    return bool(np.intersect1d(clusters.take(0, axis), clusters.take(-1, axis)).any())


class _Regions:
    def __init__(self, codes: np.ndarray, lines: bool) -> None:
        self.runs = Runs.of(codes)
        joints = Joints.of(np.pad(codes * is_class(codes), 1)) if lines else None
        self.of_run = self.runs.regions(joints)
        self.sizes = np.bincount(self.of_run, self.runs.lengths)
        self.codes = np.zeros(len(self.sizes), np.uint8)
        self.codes[self.of_run] = self.runs.codes

    def small(self, min_pixels: int) -> np.ndarray:
        return (self.sizes < min_pixels) & is_class(self.codes)

    def small_pixels(self, min_pixels: int) -> np.ndarray:
        return self.runs.paint(self.small(min_pixels)[self.of_run])

    def merged(self, min_pixels: int) -> np.ndarray:
        """The image after small regions have joined large ones, those beside a large one first."""
        small, codes = self.small(min_pixels), self.codes.copy()
        own, other = self._borders(min_pixels)
        if len(own):
            steps = self._steps_from_large(small, own, other)
            inward = steps[other] < steps[own]
            order = np.argsort(steps[own[inward]], kind="stable")
            own, other = own[inward][order], other[inward][order]
            rings = np.flatnonzero(np.diff(steps[own])) + 1
            for region, neighbour in zip(np.split(own, rings), np.split(other, rings), strict=True):
                votes, border = np.unique(region * 256 + codes[neighbour], return_counts=True)
                ranked = votes[np.lexsort((-border, votes // 256))]
                winners = ranked[np.diff(ranked // 256, prepend=-1) > 0]
                codes[winners // 256] = winners % 256
        return self.runs.paint(codes[self.of_run])

    def _borders(self, min_pixels: int) -> tuple[np.ndarray, np.ndarray]:
        """A pair for each pixel side that a small region shares with a region of another class."""
        image = self.runs.paint(self.of_run)
        height, width = image.shape
        rows, columns = np.divmod(np.flatnonzero(self.small_pixels(min_pixels)), width)
        own = np.tile(image[rows, columns], 4).astype(np.int64)
        sides = (rows - 1, columns), (rows + 1, columns), (rows, columns - 1), (rows, columns + 1)
        other = np.concatenate(
            [image[r.clip(0, height - 1), c.clip(0, width - 1)] for r, c in sides]
        )
        shared = (own != other) & is_class(self.codes[other])
        return own[shared], other[shared]

    def _steps_from_large(
        self, small: np.ndarray, own: np.ndarray, other: np.ndarray
    ) -> np.ndarray:
        """On an island of nothing but small regions, its largest stands in for a large one."""
        count = len(small)
        islands = components(own, other, count)
        by_size = np.lexsort((-self.sizes, islands))
        largest = by_size[np.diff(islands[by_size], prepend=-1) > 0]
        seeds = np.union1d(np.flatnonzero(~small), largest)
        links = coo_array((np.ones(len(own), bool), (other, own.astype(np.int32))), (count, count))
        return dijkstra(links.tocsr(), indices=seeds, unweighted=True, min_only=True)
