"""Distilling: a trained network shows where the road or river is in images that only contain one.

It maps each such image once, so a student's steps cost no more than without it.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from rsmap.core.choices import CELL, CHIP
from rsmap.runtime import Backend
from rsmap.training.patches import MARGIN, Patch
from rsmap.training.recipe import Recipe

PER_SIDE = 3
TILE = CHIP // PER_SIDE // CELL * CELL
CHIPS_AT_ONCE = 32


def mapped_by(teacher: Backend, patches: Sequence[Patch], recipe: Recipe) -> list[Patch]:
    """The patches, with those that are partly their class cut into tiles and labelled."""
    tiles = [
        patch._replace(image=patch.image[top : top + TILE, left : left + TILE])
        for patch in patches
        if not patch.is_known
        for top in range(0, max(1, patch.image.shape[0] - TILE // 2), TILE)
        for left in range(0, max(1, patch.image.shape[1] - TILE // 2), TILE)
    ]
    mapped = [patch for patch in patches if patch.is_known]
    at_once = CHIPS_AT_ONCE * PER_SIDE**2
    for first in range(0, len(tiles), at_once):
        some = tiles[first : first + at_once]
        places = [_place(number) for number in range(len(some))]
        chips = np.zeros((places[-1][0] + 1, CHIP, CHIP, some[0].image.shape[2]), np.uint8)
        for tile, (chip, top, left) in zip(some, places, strict=True):
            # Each is mirrored to the chip's end, and the next ones are laid over that.
            spare = CHIP - np.add((top, left), tile.image.shape[:2])
            margins = [(0, spare[0]), (0, spare[1]), (0, 0)]
            chips[chip, top:, left:] = np.pad(tile.image, margins, "symmetric")
        scores = teacher.score(np.ascontiguousarray(chips.transpose(0, 3, 1, 2)))
        for tile, (chip, top, left) in zip(some, places, strict=True):
            cells = scores[chip, top // CELL :, left // CELL :][: TILE // CELL, : TILE // CELL]
            pixels = cv2.resize(cells, (TILE, TILE))[: len(tile.image), : tile.image.shape[1]]
            mapped.append(tile._replace(labels=_labels(tile, pixels, recipe)))
    return mapped


def _place(number: int) -> tuple[int, int, int]:
    chip, row, column = np.unravel_index(number, (CHIPS_AT_ONCE, PER_SIDE, PER_SIDE))
    return int(chip), int(row) * TILE, int(column) * TILE


def _labels(tile: Patch, probabilities: np.ndarray, recipe: Recipe) -> np.ndarray:
    """Its own class where that is likeliest, and at least in the likeliest few pixels."""
    others = np.array(recipe.beside(tile.code))
    rivals = probabilities[..., others]
    odds = probabilities[..., tile.code] / np.maximum(rivals.max(2), 1e-9)
    enough = min(1.0, np.quantile(odds, 1 - (tile.share - MARGIN) / 2))
    return np.where(odds >= enough, tile.code, others[rivals.argmax(2)]).astype(np.int16)
