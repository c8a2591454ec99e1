"""Everything that is decided before a pixel head trains on masks or on labels on a scene."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from rsmap.core.scaling import grey_from_fine
from rsmap.models.weights.colour_range import envelope_of
from rsmap.models.weights.file import ENVELOPE, Weights
from rsmap.models.weights.info import WeightsInfo
from rsmap.training.labelled_chip import Batch
from rsmap.training.pixels.crops import Crops, Features, HeldOutChips, Tile, WholeChips
from rsmap.training.pixels.start import Values
from rsmap.training.recipe import Recipe

ENVELOPE_CHIPS = 100
FEWEST_CHIPS = 500
"""To know which activations are usual."""


@dataclass(frozen=True)
class MaskPlan:
    recipe: Recipe
    info: WeightsInfo
    split: dict[Any, Any]
    """The tiles of each part."""
    allowed: np.ndarray
    """(codes, classes): whether a pixel of a code may be of a class."""
    values: Values
    start: Weights | None
    recorded: dict[str, np.ndarray]
    features: Features = field(default_factory=Features)
    is_sparse: bool = False
    """Its tiles have few labels each, so training takes them all up at once."""

    @property
    def is_frozen(self) -> bool:
        return bool(self.recipe.masks and self.recipe.masks.frozen)

    @property
    def steps(self) -> int:
        schedule = self.recipe.schedule
        if schedule.most_steps:
            return schedule.most_steps
        side = self.recipe.masks.crop if self.recipe.masks and self.is_frozen else self.info.chip
        pixels = (
            sum(tile.counts[1:].sum() for tile in self.split["train"]) / self.info.resolution**2
        )
        return math.ceil((schedule.epochs or 1) * pixels / side**2 / schedule.batch_size)

    @property
    def validate_every(self) -> int:
        return math.ceil(self.steps / self.recipe.schedule.validations)

    def encode_with(self, encode: Callable[[Tensor], list[Tensor]]) -> None:
        self.features.encode = encode

    def training_chips(self) -> Crops | WholeChips:
        given = self.split["train"], self.info, self.recipe, len(self.allowed)
        return (
            Crops(*given, self.features, self.is_sparse) if self.is_frozen else WholeChips(*given)
        )

    def validation_chips(self) -> Dataset[Any] | None:
        tiles = _spread(self.split["validation"], self.recipe.schedule.validation_chips)
        features = self.features if self.is_frozen else None
        return HeldOutChips(tiles, self.info, features) if tiles else None

    def on_device(self, batch: Sequence[Tensor], device: torch.device, training: bool) -> Batch:
        levels, codes, *features = (x.to(device) for x in batch)
        allowed = torch.from_numpy(self.allowed).to(device)[codes.int()].permute(0, 3, 1, 2)
        return levels, allowed, torch.empty(len(levels), 0, 4), *features

    def digests(self) -> dict[str, np.ndarray]:
        return self.recorded

    def knows_its_data(self, steps: int) -> bool:
        return not self.is_frozen and steps * self.recipe.schedule.batch_size >= FEWEST_CHIPS

    def sample_chips(self, count: int, device: torch.device) -> np.ndarray:
        chips = self.training_chips()
        return np.stack([chips[index][0] for index in range(count)])

    def range_tensors(self, device: torch.device, steps: int) -> dict[str, np.ndarray]:
        """For the out-of-distribution check."""
        tiles, info = _spread(self.split["train"], ENVELOPE_CHIPS), self.info
        chips = (tile.read(info, False).levels[: len(info.bands)] for tile in tiles)
        return {ENVELOPE: envelope_of(grey_from_fine(chip, info.scaling) for chip in chips)}


def _spread(tiles: Sequence[Tile], most: int) -> Sequence[Tile]:
    return tiles[:: math.ceil(len(tiles) / most) or 1]
