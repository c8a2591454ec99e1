"""Augmentation of a pixel head's chips of 16-bit levels."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from rsmap.core.choices import RGB
from rsmap.core.scaling import STEPS_16_BIT, ZERO_16_BIT
from rsmap.models.weights.info import WeightsInfo
from rsmap.training.augment_chips import shade, through_sensor
from rsmap.training.recipe import ChipAugmentation, Recipe

GREY = STEPS_16_BIT / 255


class Chip(NamedTuple):
    levels: np.ndarray
    """(inputs, side, side)."""
    codes: np.ndarray
    """(side, side): rows of the table of the classes that each code allows. 0 allows none."""


def augmented(
    rng: Generator, chip: Chip, info: WeightsInfo, recipe: Recipe
) -> tuple[Chip, Callable[[np.ndarray], np.ndarray]]:
    """Also returns what turns and flips any (rows, columns, channels) in the same way."""
    assert recipe.masks
    turns, flip = int(rng.integers(4)), (1, -1)[rng.integers(2)]

    def turned(maps: np.ndarray) -> np.ndarray:
        return np.rot90(maps, turns)[::flip]

    levels, present = chip.levels - np.float32(ZERO_16_BIT), chip.levels[:, :1, :1] > 0
    present[: len(info.bands)] = True
    present[len(info.bands) :] &= rng.random() >= recipe.masks.drop_bands
    light = rng.normal() + rng.normal(size=present.shape) / 3
    levels *= np.exp(recipe.masks.light * light).astype(np.float32)
    if recipe.disturbance != ChipAugmentation():
        levels = _disturbed(rng, levels, recipe.disturbance)
    levels = ((levels + ZERO_16_BIT).clip(1, 2**15 - 1) * present).astype(np.int16)
    levels = turned(levels.transpose(1, 2, 0)).transpose(2, 0, 1)
    return Chip(levels.copy(), turned(chip.codes).copy()), turned


def _disturbed(rng: Generator, levels: np.ndarray, shares: ChipAugmentation) -> np.ndarray:
    """Of an 8-bit image. Shade darkens its other bands as it does red."""
    if rng.random() < shares.shadow:
        factors = cv2.resize(shade(rng), levels.shape[1:]).transpose(2, 0, 1)
        levels = levels * factors[[0, 1, 2, *[0] * (len(levels) - len(RGB))]]
    colours = np.ascontiguousarray(levels[: len(RGB)].transpose(1, 2, 0)) / GREY
    levels[: len(RGB)] = through_sensor(rng, colours, shares).transpose(2, 0, 1) * GREY
    return levels
