"""The minimum mapping unit: regions under it join the class that they share most border with."""

from collections.abc import Callable

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

from rsmap.grid import Box
from rsmap.mapping.label import Labels, is_class
from rsmap.mapping.regions import Runs, components

HALOS = (32, 128, 512)
"""Margins tried around a tile, until they hold all the small regions that touch its own."""
FIRST_PASS_PIXELS = 32


def sieve_tile(tile: Box, bounds: Box, min_pixels: int, read: Callable[[Box], Labels]) -> Labels:
    """The tile as it would be if the whole map were sieved at once."""
    labels = read(tile)
    if min_pixels <= 1 or not labels.confidence.any():
        return labels
    for halo in HALOS:
        window = tile.grow(halo).clip(bounds)
        regions = _Regions(read(window).codes)
        if not _runs_out(regions.small_pixels(min_pixels), tile, window, bounds):
            break
    # Merging the smallest first lets fields grow together before a lake beside them can take all.
    passes = max(0, (min_pixels // FIRST_PASS_PIXELS).bit_length() - 1)
    for halvings in range(passes, 0, -1):
        regions = _Regions(regions.merged(min_pixels >> halvings))
    codes = regions.merged(min_pixels)[tile.within(window)]
    # The new class was not the likeliest, so it had at most what the likeliest left.
    changed = codes != labels.codes
    confidence = labels.confidence.copy()
    confidence[changed] = np.minimum(confidence[changed], 100 - confidence[changed]).clip(1)
    return Labels(codes, confidence)


def _runs_out(small: np.ndarray, tile: Box, window: Box, bounds: Box) -> bool:
    """Whether a cluster of small regions leads from the tile to where the window cuts the map."""
    sides = small[0], small[:, 0], small[-1], small[:, -1]
    cut = [edge != limit for edge, limit in zip(window, bounds, strict=True)]
    if not any(is_cut and side.any() for is_cut, side in zip(cut, sides, strict=True)):
        return False
    count, clusters = cv2.connectedComponents(small.view(np.uint8), connectivity=4)
    clusters = clusters.astype(np.int32, copy=False)
    at_edge = np.zeros(count, bool)
    rims = clusters[0], clusters[:, 0], clusters[-1], clusters[:, -1]
    for is_cut, rim in zip(cut, rims, strict=True):
        at_edge[rim[rim > 0]] |= is_cut
    inner = tile.within(window)
    return bool(at_edge[clusters[inner][small[inner]]].any())


class _Regions:
    def __init__(self, codes: np.ndarray) -> None:
        self.runs = Runs.of(codes)
        self.of_run = self.runs.regions()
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
