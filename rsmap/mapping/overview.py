"""Small pictures of a scene and its map, gathered as the work goes so that nothing is reread."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rsmap.grid import Box, Grid

LONGEST_SIDE = 1400


class Sketch(NamedTuple):
    """One part of an overview."""

    box: Box
    planes: np.ndarray


def sketch_step(grid: Grid) -> int:
    return -(-max(grid.box.shape) // LONGEST_SIDE)


def sketch_of(planes: Iterable[np.ndarray], box: Box, step: int) -> Sketch:
    """Those pixels of a box that lie on every `step`th row and column of the whole grid."""
    kept = np.stack([plane[-box.top % step :: step, -box.left % step :: step] for plane in planes])
    return Sketch(Box(*(-(-edge // step) for edge in box)), kept)


def overview(grid: Grid, sketches: Iterable[Sketch | None], planes: int) -> np.ndarray:
    whole = grid.coarsened(sketch_step(grid)).box
    image = np.zeros((planes, *whole.shape), np.uint8)
    for sketch in filter(None, sketches):
        image[:, *sketch.box.within(whole)] = sketch.planes
    return image
