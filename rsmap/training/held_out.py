"""The images of some class folders that a weights file may fairly be scored on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rsmap.core.choices import CHIP, SplitName
from rsmap.core.errors import TrainingError
from rsmap.core.scaling import misfit
from rsmap.models.weights.file import Weights
from rsmap.training import folders
from rsmap.training.folders import PARTS, Labelled
from rsmap.training.images import read_image
from rsmap.training.reader import Reader, Survey
from rsmap.training.recipe import Data, Reading, Recipe

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HeldOut:
    images: list[Labelled]
    reader: Reader
    description: str


def recipe_of(weights: Weights) -> Recipe | None:
    recipes = weights.info.training.recipes
    return Recipe.model_validate(recipes[-1]) if recipes else None


def for_other_data[Kind: Reading](trained: Kind, path: Path, keeps_size: bool = False) -> Kind:
    """Without the options that an image's own tags take the place of."""
    own = read_image(path, (0, 0, 1, 1))
    stale = ["scale", "offset"] * (own.calibrations is not None) + ["bands"] * bool(own.names)
    stale += ["ground_size"] * (own.resolution is not None or not keeps_size)
    return trained.model_copy(update=dict.fromkeys(stale))


def reader_for(
    weights: Weights, paths: Sequence[Path], given: dict[str, Any], is_own_data: bool = False
) -> Reader:
    """Other data is read as the training data was, except where it or the user says otherwise."""
    info, recipe = weights.info, recipe_of(weights)
    _check_head(weights)
    data = recipe.data if recipe else Data()
    if not is_own_data:
        data = for_other_data(data, paths[0])
    data = data.model_copy(update=given)
    survey, size = Survey.of(paths, data), info.resolution
    if survey.units == info.scaling.units and set(info.bands) <= set(survey.bands):
        pixels = survey.pixels[[survey.bands.index(band) for band in info.bands]]
        if cause := misfit(pixels, info.bands, info.scaling, strict=False):
            raise TrainingError(
                f"{paths[0].parent} {cause}. Pass --scale and --offset to convert them."
            )
    if info.head == "chip":
        size *= (recipe.augment.test_size if recipe else CHIP) / survey.side
    return Reader(info.bands, info.scaling, data, info.resolution, size)


def _check_head(weights: Weights) -> None:
    if weights.info.head == "pixel":
        raise TrainingError(
            f"{weights.path.stem} labels each pixel of a scene, and not whole images. To measure "
            "it, give a folder of images and masks, or make a map and use `rsmap assess`."
        )


def held_out(data: Path, weights: Weights, split: SplitName, given: dict[str, Any]) -> HeldOut:
    _check_head(weights)  # before any advice on splits, which could not help
    found, recipe = folders.find_folders(data), recipe_of(weights)
    own_folders = {land.name: land.folders for land in recipe.classes} if recipe else {}
    names = [(*own_folders.get(land.name, ()), land.name) for land in weights.info.classes]
    parts = {part: folders.labelled(classes, names) for part, classes in found.items()}
    images = [image for part in parts.values() for image in part]
    if not images:
        raise TrainingError(
            f"No folder in {data} is named for a class of the weights, such as {names[0][0]}."
        )
    recorded = {part: weights.digests(part) for part in PARTS}
    is_own_data = any(image.digest in known for known in recorded.values() for image in images)
    if split == "all":
        chosen, description = images, "every image, whether trained on or not"
    elif chosen := [image for image in images if image.digest in recorded[split]]:
        description = f"the {split} split that the weights record"
        if missing := len(recorded[split] - {image.digest for image in chosen}):
            log.warning("%s lacks %d of the images of %s.", data, missing, description)
    elif split != "test":
        raise TrainingError(f"{data} has no image of the {split} split of {weights.path.name}.")
    else:
        in_test_folder = "test" in parts or folders.part_named(data.name) == "test"
        seen = weights.seen_digests()
        chosen = [image for image in parts.get("test", images) if image.digest not in seen]
        is_copy = not is_own_data and folders.seem_seen(chosen, weights.digests("names"))
        if is_copy or not (in_test_folder or seen):
            cause = "they are named like its own in another format" if seen else "it has no record"
            raise TrainingError(
                f"Cannot tell which images in {data} {weights.path.name} was trained on: {cause}. "
                "Give the original images, or pass --split all."
            )
        description = "the test folder" if in_test_folder else "images that the weights never saw"
        if not chosen:
            raise TrainingError(
                f"{weights.path.name} was trained or validated on every image in {data}. Give "
                "other images, or pass --split validation."
            )
    reader = reader_for(weights, [image.path for image in chosen], given, is_own_data)
    return HeldOut(chosen, reader, description)
