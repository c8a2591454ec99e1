"""Small pictures of a scene and its map, gathered as the work goes so that nothing is reread."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rsmap.core.grid import Box

LONGEST_SIDE = 1400


class Sketch(NamedTuple):
    """One part of an overview, and its place there."""

    box: Box
    planes: np.ndarray


def sketch_of(planes: Iterable[np.ndarray], box: Box, frame: Box) -> Sketch:
    """What the overview of `frame` shows of some planes that cover `box`."""
    if (part := box.clip(frame)).empty:
        part = Box(box.top, box.left, box.top, box.left)
    step, inside = _step(frame), part.shift(-frame.top, -frame.left)
    kept = np.s_[-inside.top % step :: step, -inside.left % step :: step]
    place = Box(*(-(-edge // step) for edge in inside))
    return Sketch(place, np.stack([plane[part.within(box)][kept] for plane in planes]))


def overview(frame: Box, sketches: Iterable[Sketch | None], planes: int) -> np.ndarray:
    whole = Box(0, 0, *(-(-side // _step(frame)) for side in frame.shape))
    image = np.zeros((planes, *whole.shape), np.uint8)
    for sketch in sketches:
        if sketch and sketch.planes.size:
            image[:, *sketch.box.within(whole)] = sketch.planes
    return image


def _step(frame: Box) -> int:
    return -(-max(frame.shape) // LONGEST_SIDE)
