"""Everything that is decided before training: the split, the weights' metadata and the chips."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from torch.utils.data import Dataset

from rsmap.choices import CHIP, RGB
from rsmap.errors import TrainingError
from rsmap.models import ENCODERS
from rsmap.training import folders
from rsmap.training.folders import Labelled, Split
from rsmap.training.mosaics import Mosaics
from rsmap.training.reader import Reader, Survey
from rsmap.training.recipe import Disturbance, Recipe
from rsmap.training.sample import Sample
from rsmap.training.whole_images import Shuffled, WholeImages
from rsmap.weights.file import SPLIT, Weights
from rsmap.weights.info import LandClass, Provenance, WeightsInfo
from rsmap.weights.trunks import pinned_trunk

VALIDATIONS = 5
"""How often a run on mosaics, which has no epochs, is validated."""


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    info: WeightsInfo
    split: Split
    reader: Reader
    start: Weights | None

    @property
    def steps(self) -> int:
        return self.recipe.schedule.steps or self._steps_in(self.recipe.schedule.epochs or 1)

    @property
    def validate_every(self) -> int:
        return self._steps_in(1) if self.info.head == "chip" else -(-self.steps // VALIDATIONS)

    def _steps_in(self, epochs: float) -> int:
        return math.ceil(epochs * len(self.split["train"]) / self.recipe.schedule.batch_size)

    def training_images(self) -> WholeImages:
        zoom = CHIP / self.recipe.augment.test_size
        reader = replace(self.reader, ground_size=self.reader.ground_size / zoom)
        return WholeImages(self.split["train"], reader, self.info.outputs)

    def training_chips(self) -> Dataset[Sample]:
        count = self.steps * self.recipe.schedule.batch_size
        if self.info.head == "chip":
            return Shuffled(self.training_images(), self.recipe, count)
        return self._mosaics(self.split["train"], count)

    def validation_chips(self) -> Dataset[Sample]:
        if self.info.head == "chip":
            return WholeImages(self.split["validation"], self.reader, self.info.outputs)
        return self._mosaics(self.split["validation"], self.recipe.schedule.validation_chips)

    def _mosaics(self, images: list[Labelled], count: int) -> Mosaics:
        patches: list[list[np.ndarray]] = [[] for _ in self.info.classes]
        for image in images:
            patches[image.label].append(self.reader.read(image.path))
        if empty := [c.name for c, own in zip(self.info.classes, patches, strict=True) if not own]:
            raise TrainingError(f"The class {empty[0]} has no image of its own to validate on.")
        return Mosaics(patches, self.recipe, count)

    def digests(self) -> dict[str, np.ndarray]:
        """The split as the weights record it."""
        seen = self.split["train"] + self.split["validation"]
        parts: dict[str, Iterable[int]] = {
            p: [i.digest for i in own] for p, own in self.split.items()
        }
        parts["names"] = [image.name_digest for image in seen]
        if start := self.start:
            parts["earlier"] = sorted(start.seen_digests())
            parts["names"] = sorted({*parts["names"], *start.digests("names")})
        return {SPLIT + part: np.array(own, np.uint64) for part, own in parts.items()}


def plan_training(data: Path, recipe: Recipe, start: Weights | None = None) -> Plan:
    found = folders.find_folders(data)
    if not recipe.classes:
        classes = folders.classes_of(folders.training_folders(found))
        recipe = recipe.model_copy(update={"classes": classes})
    split = folders.split_images(found, recipe)
    survey = Survey.of([image.path for image in split["train"]], recipe.data)
    if not (survey.ground_size and survey.extent):
        raise TrainingError(
            f"The images in {data} do not say how large their pixels are, and a map made at "
            "another scale would be wrong. Pass --ground-size in metres: 0.3 for UC Merced, 10 "
            "for EuroSAT."
        )
    scaling = recipe.scaling or (start.info.scaling if start else survey.scaling())
    if not len(scaling.mean) == len(scaling.std) == len(survey.bands):
        raise TrainingError(
            f"The recipe's scaling needs a mean and a std for each of {survey.bands}."
        )
    if survey.bands != RGB and (recipe.disturbance != Disturbance() or scaling.smooth_chroma):
        raise TrainingError("[disturbance] and smooth_chroma are for red, green and blue alone.")
    size = survey.extent / recipe.augment.test_size if recipe.head == "chip" else survey.ground_size
    size = float(f"{size:.6g}")
    reader = Reader(survey.bands, scaling, recipe.data, size, survey.ground_size)
    for image in split["validation"] + ([] if "test" in found else split["test"]):
        reader.read(image.path)  # a corrupt one is named now, not hours from now

    repo = ENCODERS[recipe.model].trunk_repo if recipe.pretrained else None
    has_water = survey.bands == RGB and any(land.water for land in recipe.classes)
    info = WeightsInfo(
        model=recipe.model,
        options=recipe.options,
        head=recipe.head,
        trunk=pinned_trunk(repo) if repo else None,
        classes=tuple(
            LandClass(name=c.name, colour=c.colour, water=c.water) for c in recipe.classes
        ),
        cloud_output=recipe.disturbance.cloud > 0,
        bands=survey.bands,
        optional_bands=("nir",) if has_water else (),
        scaling=scaling,
        ground_size=size,
        min_area=recipe.min_area,
        training=Provenance(
            data=recipe.data.name or data.resolve().name,
            terms=recipe.data.terms,
            ground_size=survey.ground_size,
            split={
                "seed": recipe.seed,
                "validation_share": recipe.data.validation_share,
                "train_share": 1.0 if "test" in found else recipe.data.train_share,
            },
            recipes=(
                *(start.info.training.recipes if start else ()),
                recipe.model_dump(mode="json"),
            ),
        ),
    )
    if start:
        _check_start(start, info, split)
    return Plan(recipe, info, split, reader, start)


def _check_start(start: Weights, info: WeightsInfo, split: Split) -> None:
    held_out = split["validation"] + split["test"]
    seen = start.seen_digests() - start.digests("validation")
    if not seen:  # then only its seed and shares show what it has seen
        earlier = {"train_share": 1.0} | start.info.training.split
        leaks = not earlier.items() <= info.training.split.items()
    elif seen & {image.digest for image in split["train"] + held_out}:
        leaks = any(image.digest in seen for image in held_out)
    else:
        leaks = folders.seem_seen(held_out, start.digests("names"))
    if leaks or start.info.trunk != info.trunk:
        raise TrainingError(f"--start {start.path} has another trunk or split than the recipe.")
    names = [[land.name for land in weights.classes] for weights in (start.info, info)]
    if names[0] != names[1] or start.info.bands != info.bands:
        raise TrainingError(f"--start {start.path} has other classes or bands than the data.")
