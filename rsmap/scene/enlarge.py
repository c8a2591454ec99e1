"""A coarser band, interpolated to a scene's grid."""

from collections.abc import Callable

import numpy as np

from rsmap.core.grid import Box, Grid


def is_coarser(own: Grid, grid: Grid) -> bool:
    """Whether `own` has larger pixels than `grid`, along the same axes."""
    step = ~own.transform @ grid.transform
    is_parallel = own.wkt == grid.wkt or own.crs.equals(grid.crs, ignore_axis_order=True)
    return is_parallel and not (step.b or step.d) and abs(step.determinant) < 0.8


def enlarged(read: Callable[[Box], np.ndarray], own: Grid, grid: Grid, box: Box) -> np.ndarray:
    """A box of `grid`, bilinear from what `read` gives on `own`. Gaps are NaN, and do not spread.

    Weights come from a pixel's place in the whole grid, so they are the same in every box.
    """
    step = ~own.transform @ grid.transform
    rows = (np.arange(box.top, box.bottom) + 0.5) * step.e + step.f - 0.5
    columns = (np.arange(box.left, box.right) + 0.5) * step.a + step.c - 0.5
    down, across = rows.clip(0, own.height - 1), columns.clip(0, own.width - 1)
    first = int(down.min()), int(across.min())
    window = Box(*first, int(down.max()) + 2, int(across.max()) + 2).clip(own.box)
    wide = _interpolate(read(window), across - window.left, axis=1)
    values = _interpolate(wide, down - window.top, axis=0)
    # Bands that were clipped apart may end a pixel short of each other.
    values[np.abs(rows - down) > 1] = np.nan
    values[:, np.abs(columns - across) > 1] = np.nan
    return values


def _interpolate(values: np.ndarray, places: np.ndarray, axis: int) -> np.ndarray:
    nearest = np.floor(places + 0.5).astype(np.intp)
    distance = places - nearest
    near = values.take(nearest, axis)
    change = values.take(nearest + np.sign(distance).astype(np.intp), axis, mode="clip")
    change -= near
    change *= np.expand_dims(np.abs(distance).astype(np.float32), 1 - axis)
    np.copyto(change, 0, where=np.isnan(change))
    near += change
    return near
