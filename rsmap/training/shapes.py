"""Random outlines of fields, plots and ribbons, as masks of a chip."""

import cv2
import numpy as np
from numpy.random import Generator

from rsmap.core.choices import CELL, CHIP

LONGEST_PLOT = 64
PLOT_WIDTHS, RIBBON_WIDTHS = (CELL, 4 * CELL), (4, 24)


def smooth_noise(rng: Generator, shape: tuple[int, ...], size: float) -> np.ndarray:
    """A random field of about unit spread, with blobs of about `size` pixels."""
    coarse = rng.standard_normal((int(shape[0] / size) + 2, int(shape[1] / size) + 2), np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def voronoi(rng: Generator, per_side: int, side: int = CHIP) -> np.ndarray:
    """Number the pixels by the nearest of a jittered grid of points, with wobbled edges."""
    corners = np.indices((per_side, per_side)).reshape(2, -1)
    points = ((corners + rng.uniform(0.1, 0.9, corners.shape)) * side / per_side).astype(int)
    background = np.ones((side, side), np.uint8)
    background[tuple(points)] = 0
    _, pieces = cv2.distanceTransformWithLabels(
        background, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    wobble = [rng.uniform(0, 4) * smooth_noise(rng, pieces.shape, 20) for _ in range(2)]
    return pieces[tuple(np.clip(np.indices(pieces.shape) + wobble, 0, side - 1).astype(int))]


def plot(rng: Generator) -> np.ndarray:
    corners = plot_corners(rng, CHIP, *PLOT_WIDTHS)
    return cv2.fillPoly(np.zeros((CHIP, CHIP), np.uint8), [corners], (1,))


def plot_corners(rng: Generator, side: int, narrowest: float, widest: float) -> np.ndarray:
    """A ragged rectangle at any place and angle: a wood, a field, a pond or a belt of trees."""
    width = narrowest * (widest / narrowest) ** rng.random()
    length = min(width * 5 ** rng.random(), LONGEST_PLOT)
    ring = np.array([-1 - 1j, -1j, 1 - 1j, 1, 1 + 1j, 1j, -1 + 1j, -1])
    ragged = rng.uniform(0, 0.25) * width * (rng.standard_normal(8) + 1j * rng.standard_normal(8))
    points = ring.real * length / 2 + 1j * ring.imag * width / 2 + ragged
    points = points * np.exp(2j * np.pi * rng.random()) + complex(*rng.uniform(0, side, 2))
    return _corners(points)


def ribbon(rng: Generator) -> np.ndarray:
    path, width = ribbon_path(rng, CHIP, *RIBBON_WIDTHS)
    return cv2.polylines(np.zeros((CHIP, CHIP), np.uint8), [path], False, (1,), width)


def ribbon_path(rng: Generator, side: int, narrowest: int, widest: int) -> tuple[np.ndarray, int]:
    """The points and width of a band as straight as a canal or as winding as a creek."""
    steps = int(rng.integers(20, 90))
    bends = 1.2 * rng.random() ** 2 * smooth_noise(rng, (1, steps), rng.uniform(6, 20))[0]
    path = np.cumsum(3 * np.exp(1j * (bends + rng.uniform(0, 2 * np.pi))))
    path += complex(*rng.uniform(0, side, 2)) - path.mean()
    return _corners(path), round(np.exp(rng.uniform(*np.log([narrowest, widest]))))


def _corners(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points.real, points.imag]).round().astype(np.int32)
