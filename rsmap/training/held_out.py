"""The images of some class folders that a weights file may fairly be scored on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rsmap.choices import CHIP, SplitName
from rsmap.errors import TrainingError
from rsmap.legend import name_key
from rsmap.training import folders
from rsmap.training.folders import PARTS, Labelled
from rsmap.training.reader import Reader, Survey
from rsmap.training.recipe import Data, Recipe
from rsmap.weights.file import Weights

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HeldOut:
    images: list[Labelled]
    reader: Reader
    description: str


def recipe_of(weights: Weights) -> Recipe | None:
    recipes = weights.info.training.recipes
    return Recipe.model_validate(recipes[-1]) if recipes else None


def reader_for(
    weights: Weights, paths: Sequence[Path], ground_size: float | None, is_own_data: bool = False
) -> Reader:
    """Images of unknown ground size are resized as the training images were."""
    info, recipe = weights.info, recipe_of(weights)
    data = recipe.data if recipe else Data()
    if ground_size or not is_own_data:
        data = data.model_copy(update={"ground_size": ground_size})
    survey, size = Survey.of(paths, data), info.ground_size
    if info.head == "chip":
        size *= (recipe.augment.test_size if recipe else CHIP) / survey.side
    return Reader(info.bands, info.scaling, data, info.ground_size, size)


def held_out(data: Path, weights: Weights, split: SplitName, ground_size: float | None) -> HeldOut:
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
        in_test_folder = "test" in parts or folders.PART_FOLDERS.get(name_key(data.name)) == "test"
        is_copy = weights.info.training.split.get("listing") == folders.listing_digest(found)
        if not in_test_folder and (not recorded["train"] or (is_copy and not is_own_data)):
            cause = "they seem to be its own in another format" if is_copy else "it has no record"
            raise TrainingError(
                f"Cannot tell which images in {data} {weights.path.name} was trained on: {cause}. "
                "Give the original images or a `test` folder, or pass --split all."
            )
        seen = recorded["train"] | recorded["validation"]
        chosen = [image for image in parts.get("test", images) if image.digest not in seen]
        description = "the test folder" if in_test_folder else "images that the weights never saw"
        if not chosen:
            raise TrainingError(
                f"{weights.path.name} was trained or validated on every image in {data}. Give "
                "other images, or pass --split validation."
            )
    reader = reader_for(weights, [image.path for image in chosen], ground_size, is_own_data)
    return HeldOut(chosen, reader, description)
