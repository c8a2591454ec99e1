"""Everything that is decided before a pixel head is trained, and its chips."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from rsmap.core.choices import CHIP, RGB
from rsmap.core.errors import TrainingError
from rsmap.core.legend import LandClass
from rsmap.core.scaling import STEPS_16_BIT, ZERO_16_BIT, Scaling, from_16_bit, grey_levels
from rsmap.models.factory import ENCODERS
from rsmap.models.weights.backbones import pinned_backbone
from rsmap.models.weights.colour_range import envelope_of
from rsmap.models.weights.file import ENVELOPE, SPLIT, Weights
from rsmap.models.weights.info import Provenance, WeightsInfo
from rsmap.training.recipe import Pasting, Recipe
from rsmap.training.segmentation import sensing
from rsmap.training.segmentation.imagery import BANDS, Entry, Imagery, read_index
from rsmap.training.segmentation.layouts import Layouts, pixel_numbers

SCALING = Scaling(bits=16, white=0.275, mean=(87, 97, 104), std=(40, 40, 40), any_stretch=True)
"""All but `bits` describe 8-bit true colour, which is read as reflectance up to `white`."""
RESOLUTION = 10.0
ENVELOPE_CHIPS = 100
UNCUT = Pasting(whole=1, patchwork=0, pasted=0)


@dataclass(frozen=True)
class SegmentationPlan:
    recipe: Recipe
    info: WeightsInfo
    folder: Path
    split: dict[str, list[Entry]]
    _on_device: dict[Any, list[Tensor]] = field(default_factory=dict)

    @property
    def steps(self) -> int:
        return self.recipe.schedule.most_steps or 1

    @property
    def validate_every(self) -> int:
        return math.ceil(self.steps / self.recipe.schedule.validations)

    @cached_property
    def imagery(self) -> dict[str, Imagery]:
        found = {
            part: Imagery.read(self.folder, entries, self.info.outputs)
            for part, entries in self.split.items()
        }
        if unlabelled := [part for part, own in found.items() if not len(own.anchors)]:
            raise TrainingError(
                f"No image of the {unlabelled[0]} split in {self.folder} has labels."
            )
        return found

    def training_chips(self) -> Layouts:
        count = self.steps * self.recipe.schedule.batch_size
        return self._layouts("train", self.recipe.pasting, count)

    def validation_chips(self) -> Layouts:
        """Real ground with nothing pasted or painted on it, as each kind of scene would show it."""
        return self._layouts("validation", UNCUT, self.recipe.schedule.validation_chips)

    def _layouts(self, part: str, pasting: Pasting, count: int) -> Layouts:
        seed = self.recipe.seed, len(self.info.training.recipes) * (part == "train")
        names, rgb = self.info.class_names, self.recipe.sensing.rgb
        return Layouts(self.imagery[part], names, pasting, rgb, self.info.chip, count, seed)

    def on_device(
        self, batch: Sequence[Tensor], device: torch.device, training: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Gathers the layouts' pixels, and augments them."""
        key = "train" if training else "validation", device
        if key not in self._on_device:
            own = self.imagery[key[0]]
            self._on_device[key] = [
                torch.from_numpy(x).to(device) for x in (own.levels, own.labels)
            ]
        pieces, sources, is_rgb, seeds = batch
        numbers = pixel_numbers(pieces := pieces.to(device), sources.to(device))
        levels, labels = (x[numbers].permute(0, 3, 1, 2).contiguous() for x in self._on_device[key])
        image, labels = (levels.float() - ZERO_16_BIT) / STEPS_16_BIT, labels / 255
        dice, shares = sensing.Dice(int(seeds[0]), image), self.recipe.sensing
        if training:
            is_water = [code for code, land in enumerate(self.info.classes) if land.water]
            water = labels[:, is_water].sum(1, keepdim=True)
            is_tree = [code for code, name in enumerate(self.info.class_names) if name == "trees"]
            image = sensing.wither(dice, image, labels[:, is_tree].sum(1, True), shares.season)
            image = sensing.vary_ground(dice, image, water, shares)
            image = sensing.soften_cuts(dice, image, pieces, self.recipe.pasting.soft_edges)
            image, labels = sensing.add_cloud(dice, image, labels, water, shares.cloud)
        image = sensing.through_sensor(
            dice, sensing.through_air(dice, image, shares), is_rgb, shares
        )
        return image, labels, torch.empty(len(image), 0, 4)

    def sample_chips(self, count: int, device: torch.device) -> np.ndarray:
        layouts = self._layouts("train", self.recipe.pasting, count)
        batches = (default_collate([layouts[index]]) for index in range(count))
        return (
            torch.cat([self.on_device(batch, device, True)[0] for batch in batches]).cpu().numpy()
        )

    def knows_its_data(self, steps: int) -> bool:
        return True

    def range_tensors(self, device: torch.device, steps: int) -> dict[str, np.ndarray]:
        """For the out-of-distribution check: the range of red, green and blue."""
        chips = self.sample_chips(ENVELOPE_CHIPS, device)[:, : len(RGB)]
        return {ENVELOPE: envelope_of(grey_levels(from_16_bit(chip), SCALING) for chip in chips)}

    def digests(self) -> dict[str, np.ndarray]:
        """Of the places in each split."""
        return {
            SPLIT + part: np.unique(np.array([_digest(entry.place) for entry in own], np.uint64))
            for part, own in self.split.items()
        }


def _digest(place: str) -> int:
    return int(hashlib.sha256(place.encode()).hexdigest()[:16], 16)


def plan_segmentation(folder: Path, recipe: Recipe, start: Weights | None) -> SegmentationPlan:
    split: dict[str, list[Entry]] = {"train": [], "validation": []}
    for entry in read_index(folder):
        is_held_out = entry.is_held_out(recipe.data.validation_share, recipe.seed)
        split["validation" if is_held_out else "train"].append(entry)
    if not all(split.values()):
        raise TrainingError(
            f"{folder} has too few places to hold {recipe.data.validation_share:.0%} of them out. "
            "Add some, or change the recipe's validation_share or seed."
        )
    has_backbone = recipe.pretrained and recipe.options.get("encoder", True)
    repo = ENCODERS[recipe.model].backbone_repo if has_backbone else None
    info = WeightsInfo(
        model=recipe.model,
        options=recipe.options,
        head="pixel",
        backbone=pinned_backbone(repo) if repo else None,
        classes=tuple(
            LandClass(name=c.name, colour=c.colour, water=c.water) for c in recipe.classes
        ),
        cloud_output=True,
        bands=RGB,
        optional_bands=BANDS[len(RGB) :],
        chip=recipe.chip or CHIP,
        scaling=SCALING,
        resolution=RESOLUTION,
        min_area=recipe.min_area,
        limits=recipe.limits,
        training=Provenance(
            data=recipe.data.name or folder.resolve().name,
            terms=recipe.data.terms,
            resolution=RESOLUTION,
            split={"seed": recipe.seed, "validation_share": recipe.data.validation_share},
            recipes=(
                *(start.info.training.recipes if start else ()),
                recipe.model_dump(mode="json"),
            ),
        ),
    )
    if start and (start.info.model, start.info.backbone) != (info.model, info.backbone):
        raise TrainingError(f"--start {start.path} has another network than the recipe.")
    return SegmentationPlan(recipe, info, folder, split)
