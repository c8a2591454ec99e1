"""Everything that is decided before training: the split, the weights' metadata and the chips."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import Dataset

from rsmap.core.choices import CHIP, RGB
from rsmap.core.errors import TrainingError
from rsmap.core.legend import LandClass
from rsmap.models.factory import ENCODERS
from rsmap.models.weights.backbones import pinned_backbone
from rsmap.models.weights.colour_range import colour_table, envelope_of
from rsmap.models.weights.file import COLOUR_TABLE, ENVELOPE, SPLIT, Weights
from rsmap.models.weights.info import Provenance, WeightsInfo
from rsmap.runtime import Network
from rsmap.training import folders
from rsmap.training.cut_and_paste import PastedChips
from rsmap.training.folders import Part, Split
from rsmap.training.labelled_chip import ReadyMade, Sample
from rsmap.training.patches import Patch
from rsmap.training.reader import Reader, Survey, middle_chip, options_to_remember
from rsmap.training.recipe import ChipAugmentation, Recipe
from rsmap.training.shores import water_of
from rsmap.training.teacher import mapped_by
from rsmap.training.whole_images import Shuffled, WholeImages

COLOUR_TABLE_CHIPS = 500


@dataclass(frozen=True)
class Plan(ReadyMade):
    recipe: Recipe
    info: WeightsInfo
    split: Split
    reader: Reader
    start: Weights | None
    teacher: Network | None

    @property
    def steps(self) -> int:
        schedule = self.recipe.schedule
        return schedule.most_steps or self._steps_in(schedule.epochs or 1)

    @property
    def validate_every(self) -> int:
        if self.info.head == "chip":
            return self._steps_in(1)
        return math.ceil(self.steps / self.recipe.schedule.validations)

    def _steps_in(self, epochs: float) -> int:
        return math.ceil(epochs * len(self.split["train"]) / self.recipe.schedule.batch_size)

    def training_images(self) -> WholeImages:
        zoom = CHIP / self.recipe.augment.test_size
        reader = replace(self.reader, resolution=self.reader.resolution / zoom)
        return WholeImages(self.split["train"], reader, self.info.outputs)

    def training_chips(self) -> Dataset[Sample]:
        count = self.steps * self.recipe.schedule.batch_size
        if self.info.head == "chip":
            return Shuffled(self.training_images(), self.recipe, count)
        patches = self._training_patches
        if self.teacher:
            patches = mapped_by(self.teacher.load(), patches, self.recipe)
        return PastedChips(patches, self.recipe, count, len(self.info.training.recipes) - 1)

    def validation_chips(self) -> Dataset[Sample]:
        if self.info.head == "chip":
            return WholeImages(self.split["validation"], self.reader, self.info.outputs)
        patches = self._patches("validation")
        return PastedChips(patches, self.recipe, self.recipe.schedule.validation_chips)

    @cached_property
    def _training_patches(self) -> list[Patch]:
        return self._patches("train")

    def _patches(self, part: Part) -> list[Patch]:
        classes = self.recipe.classes
        patches = [
            Patch(self.reader.read(i.path), i.label, classes[i.label].share_in(i.folder))
            for i in self.split[part]
        ]
        for code, land in enumerate(classes):
            if land.is_all_shore:
                others = [patch for patch in patches if patch.code != code]
                patches = others + water_of([p for p in patches if p.code == code], others)
            usable = (p for p in patches if p.is_known or not land.fills_an_image)
            if not any(patch.code == code for patch in usable):
                raise TrainingError(
                    f"The class {land.name} has no image of its own in the {part} split."
                )
        return patches

    def knows_its_data(self, steps: int) -> bool:
        """Whether it has seen enough to say which colours and activations are usual."""
        seen = steps * self.recipe.schedule.batch_size
        if self.start and self.start.digests("train") == {i.digest for i in self.split["train"]}:
            before = self.start.info.training.recipes[-1]["schedule"]
            if before["steps"]:
                seen += before["steps"] * before["batch_size"]
            else:
                seen += (before["epochs"] or 1) * len(self.split["train"])
        return seen >= COLOUR_TABLE_CHIPS

    def sample_chips(self, count: int, device: torch.device) -> np.ndarray:
        if self.info.head == "chip":
            return _images(Shuffled(self.training_images(), self.recipe, count))
        return _images(PastedChips(self._training_patches, self.recipe, count))

    def range_tensors(self, device: torch.device, steps: int) -> dict[str, np.ndarray]:
        """For the out-of-distribution check."""
        return self.envelope() | (self.colour_table() if self.knows_its_data(steps) else {})

    def colour_table(self) -> dict[str, np.ndarray]:
        """Of chips with no cloud."""
        if self.info.head == "chip" or self.info.bands != RGB:
            return {}
        clear = self.recipe.disturbance.model_copy(update={"cloud": 0})
        recipe = self.recipe.model_copy(update={"disturbance": clear})
        chips = PastedChips(self._training_patches, recipe, COLOUR_TABLE_CHIPS)
        return {COLOUR_TABLE: colour_table(_images(chips))}

    def envelope(self) -> dict[str, np.ndarray]:
        """Of images from all over the training split, with no augmentation."""
        images = self.split["train"]
        chosen = images[:: math.ceil(len(images) / COLOUR_TABLE_CHIPS)]
        return {ENVELOPE: envelope_of(middle_chip(self.reader.read(i.path)) for i in chosen)}

    def digests(self) -> dict[str, np.ndarray]:
        """The split as the weights record it."""
        seen = self.split["train"] + self.split["validation"]
        parts: dict[str, Iterable[int]] = {
            p: [i.digest for i in own] for p, own in self.split.items()
        }
        parts["names"] = [image.name_digest for image in seen]
        # What weights of other classes saw could not be scored against these classes.
        given = filter(None, [self.start, self.teacher.weights if self.teacher else None])
        if earlier := [own for own in given if own.info.class_names == self.info.class_names]:
            digests = {digest for own in earlier for digest in own.seen_digests()}
            names = {name for own in earlier for name in own.digests("names")}
            parts["earlier"] = sorted(digests - set(parts["train"]))
            parts["names"] = sorted({*parts["names"], *names})
        if self.teacher:
            parts["teacher"] = [int(self.teacher.weights.sha256[:16], 16)]
        return {SPLIT + part: np.array(own, np.uint64) for part, own in parts.items()}


def plan_training(
    data: Path, recipe: Recipe, start: Weights | None = None, teacher: Network | None = None
) -> Plan:
    found = folders.find_folders(data)
    if not recipe.classes:
        classes = folders.classes_of(folders.training_folders(found))
        recipe = recipe.model_copy(update={"classes": classes})
    split = folders.split_images(found, recipe)
    survey = Survey.of([image.path for image in split["train"]], recipe.data)
    if not (survey.resolution and survey.extent):
        raise TrainingError(
            f"The images in {data} do not say how large their pixels are, and a map made at "
            "another scale would be wrong. Pass --ground-size in metres: 0.3 for UC Merced, 10 "
            "for EuroSAT."
        )
    names = tuple(land.name for land in recipe.classes)
    scaling = recipe.scaling or (
        start.info.scaling if start and start.info.class_names == names else survey.scaling()
    )
    if not len(scaling.mean) == len(scaling.std) == len(survey.bands):
        raise TrainingError(
            f"The recipe's scaling needs a mean and a std for each of {survey.bands}."
        )
    if survey.bands != RGB and (recipe.disturbance != ChipAugmentation() or scaling.smooth_chroma):
        raise TrainingError("[disturbance] and smooth_chroma are for red, green and blue alone.")
    size = survey.extent / recipe.augment.test_size if recipe.head == "chip" else survey.resolution
    size = float(f"{recipe.mosaic.ground_size or size:.6g}")
    reader = Reader(survey.bands, scaling, recipe.data, size, survey.resolution)
    for image in split["validation"] + ([] if "test" in found else split["test"]):
        reader.read(image.path)  # a corrupt one is named now, not hours from now

    repo = ENCODERS[recipe.model].backbone_repo if recipe.pretrained else None
    has_water = survey.bands == RGB and any(land.water for land in recipe.classes)
    info = WeightsInfo(
        model=recipe.model,
        options=recipe.options,
        head=recipe.head,
        backbone=pinned_backbone(repo) if repo else None,
        classes=tuple(
            LandClass(name=c.name, colour=c.colour, water=c.water) for c in recipe.classes
        ),
        cloud_output=recipe.disturbance.cloud > 0,
        bands=survey.bands,
        optional_bands=("nir",) if has_water else (),
        scaling=scaling,
        resolution=size,
        min_area=recipe.min_area,
        coarsest=recipe.coarsest,
        limits=recipe.limits,
        read_with=options_to_remember(split["train"][0].path, recipe.data),
        training=Provenance(
            data=recipe.data.name or data.resolve().name,
            terms=recipe.data.terms,
            resolution=survey.resolution,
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
    if teacher:
        _check_teacher(teacher.weights, info, split)
    return Plan(recipe, info, split, reader, start, teacher)


def _images(chips: PastedChips | Shuffled) -> np.ndarray:
    return np.stack([chips[index].image for index in range(len(chips))])


def _check_start(start: Weights, info: WeightsInfo, split: Split) -> None:
    if _has_seen(start, info, split) or start.info.backbone != info.backbone:
        raise TrainingError(f"--start {start.path} has another backbone or split than the recipe.")
    if start.info.bands != info.bands:
        raise TrainingError(f"--start {start.path} has other bands than the data.")


def _check_teacher(teacher: Weights, info: WeightsInfo, split: Split) -> None:
    def takes(weights: WeightsInfo) -> tuple[object, ...]:
        levels = weights.scaling.white, weights.scaling.ranges
        return weights.class_names, weights.bands, weights.resolution, levels, weights.head

    if takes(teacher.info) != takes(info) or info.head != "dense":
        raise TrainingError(
            f"--teacher {teacher.path} and the recipe need a dense head each, and the same "
            "classes, bands, scaling and resolution."
        )
    if _has_seen(teacher, info, split):
        raise TrainingError(f"--teacher {teacher.path} has another split than the recipe.")


def _has_seen(earlier: Weights, info: WeightsInfo, split: Split) -> bool:
    """Whether earlier weights learned from images that this run holds out."""
    held_out = split["validation"] + split["test"]
    seen = earlier.seen_digests() - earlier.digests("validation")
    if not seen:  # then only its seed and shares show what it has seen
        shares = {"train_share": 1.0} | earlier.info.training.split
        return not shares.items() <= info.training.split.items()
    if seen & {image.digest for image in split["train"] + held_out}:
        return any(image.digest in seen for image in held_out)
    return folders.seem_seen(held_out, earlier.digests("names"))
