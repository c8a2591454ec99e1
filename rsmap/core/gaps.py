"""Filling the gaps of a chip."""

import cv2
import numpy as np


def fill_gaps(chip: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Mirror real ground into a chip's gaps. Black would be taken for water along their edges."""
    if valid.all():
        return chip
    cut, side = bounding(valid), len(valid)
    chip, valid = chip[:, *cut].copy(), valid[cut]
    if not valid.all():
        _, labels = cv2.distanceTransformWithLabels(
            (~valid).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )
        gaps = np.argwhere(~valid)
        nearest = np.argwhere(valid)[labels[~valid] - 1]
        mirrored = (2 * nearest - gaps).clip(0, np.array(valid.shape) - 1)
        sources = np.where(valid[*mirrored.T][:, None], mirrored, nearest)
        chip[:, *gaps.T] = chip[:, *sources.T]
    margins = [(0, 0), *((part.start, side - part.stop) for part in cut)]
    return np.pad(chip, margins, "symmetric")


def bounding(mask: np.ndarray) -> tuple[slice, ...]:
    """The smallest rectangle that holds all of a mask."""
    spans = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    return tuple(slice(int(span[0]), int(span[-1]) + 1) for span in spans)
