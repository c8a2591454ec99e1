"""Small images of a scene and its map, gathered as the work goes so that nothing is reread."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rsmap.core.grid import Box, Grid

LONGEST_SIDE = 1400


class Thumbnail(NamedTuple):
    """One part of an overview, and its place there."""

    box: Box
    planes: np.ndarray


def thumbnail_of(planes: Iterable[np.ndarray], box: Box, frame: Box) -> Thumbnail:
    """What the overview of `frame` shows of some planes that cover `box`."""
    if (part := box.clip(frame)).empty:
        part = Box(box.top, box.left, box.top, box.left)
    step, inside = _step(frame), part.shift(-frame.top, -frame.left)
    kept = np.s_[-inside.top % step :: step, -inside.left % step :: step]
    place = Box(*(-(-edge // step) for edge in inside))
    return Thumbnail(place, np.stack([plane[part.within(box)][kept] for plane in planes]))


def overview(frame: Box, thumbnails: Iterable[Thumbnail | None], planes: int) -> np.ndarray:
    whole = Box(0, 0, *(-(-side // _step(frame)) for side in frame.shape))
    image = np.zeros((planes, *whole.shape), np.uint8)
    for thumbnail in thumbnails:
        if thumbnail and thumbnail.planes.size:
            image[:, *thumbnail.box.within(whole)] = thumbnail.planes
    return image


def overview_grid(grid: Grid, frame: Box) -> Grid:
    return grid.part(frame).coarsened(_step(frame))


def _step(frame: Box) -> int:
    return -(-max(frame.shape) // LONGEST_SIDE)
