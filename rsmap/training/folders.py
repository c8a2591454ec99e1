"""Images in a folder a class, and their split for training, validation and testing."""

import hashlib
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from rsmap.core.choices import MAX_CLASSES
from rsmap.core.errors import TrainingError
from rsmap.core.legend import colours_for, name_key, natural_order
from rsmap.training.images import SUFFIXES
from rsmap.training.recipe import Recipe, RecipeClass

log = logging.getLogger(__name__)

Part = Literal["train", "validation", "test"]
PARTS: tuple[Part, ...] = "train", "validation", "test"
PART_WORDS: dict[Part, str] = {
    "train": "train(ing)?",
    "validation": "val|valid|validation",
    "test": "test(ing)?|eval",
}
HIDDEN = ".", "__MACOSX"
OWN_FIGURES = {"confusion.png", "grad_cam.png", "features.png"}
UNREAD_SUFFIXES = {".heic", ".avif", ".img", ".npy"}
MOST_NAMESAKES = 0.1


@dataclass(frozen=True)
class Labelled:
    path: Path
    label: int
    """The class's place in the legend, from 0."""
    folder: str = ""

    @cached_property
    def digest(self) -> int:
        """Of the file's bytes, so that an image is known under any name."""
        try:
            return _digest(self.path.read_bytes())
        except OSError as error:
            raise TrainingError(f"Cannot read the image {self.path}: {error.strerror}.") from error

    @property
    def name_digest(self) -> int:
        name = f"{name_key(self.path.parent.name)}/{self.path.stem.casefold()}"
        return _digest(name.encode(errors="replace"))


Split = dict[Part, list[Labelled]]
Folders = dict[str, list[Path]]
"""The images in each class folder, by the folder's name."""


def find_folders(data: Path) -> dict[Part | None, Folders]:
    """The class folders under each split folder, or under None where there are no such."""
    if not data.is_dir():
        raise TrainingError(f"{data} is not a folder. Give one with a folder for each class.")
    data, folders = _unwrapped(data)
    found: dict[Part | None, Folders] = {}
    others = []
    for name in folders:
        if (part := part_named(name)) and len(classes := _unwrapped(data / name)[1]) > 1:
            if part in found:
                raise TrainingError(f"{data} has two folders for {part}. Merge them, or move one.")
            found[part] = classes
        else:
            others.append(name)
    if found and others:
        log.warning("Beside the split folders, and left out: %s.", ", ".join(others))
    found = found or {None: folders}
    if max(map(len, found.values())) < 2:
        raise TrainingError(
            f"{data} does not have two or more class folders with JPEG, PNG or TIFF images in them."
        )
    return found


def part_named(folder: str) -> Part | None:
    """As in `train`, `Validation` or `test_set`."""
    words = re.split("[^a-z]+", folder.lower())
    parts = (part for part, spelt in PART_WORDS.items() for w in words if re.fullmatch(spelt, w))
    return next(parts, None)


def _unwrapped(root: Path) -> tuple[Path, Folders]:
    """Archives wrap their classes, as in UCMerced_LandUse/Images."""
    folders = _subfolders(root)
    while len(folders) == 1 and part_named(only := next(iter(folders))) is None:
        root = root / only
        folders = _subfolders(root)
    return root, folders


def _subfolders(root: Path) -> Folders:
    folders = {}
    for folder in sorted(path for path in root.iterdir() if path.is_dir()):
        files = [
            path
            for path in folder.rglob("*")
            if not any(part.startswith(HIDDEN) for part in path.parts[len(root.parts) :])
        ]
        images = [f for f in files if f.suffix.lower() in SUFFIXES and f.name not in OWN_FIGURES]
        if unread := [file for file in files if file.suffix.lower() in UNREAD_SUFFIXES]:
            raise TrainingError(f"Cannot read the image {unread[0]}. Convert it to PNG or TIFF.")
        if images:
            folders[folder.name] = sorted(images)
    return folders


def classes_of(folders: Folders) -> tuple[RecipeClass, ...]:
    """A class a folder, in the order of their names."""
    names: dict[str, str] = {}
    for name in folders:
        names.setdefault(name_key(name), name)
    if not 2 <= len(names) <= MAX_CLASSES:
        raise TrainingError(f"There are {len(names)} classes; rsmap takes 2 to {MAX_CLASSES}.")
    ordered = sorted(names.values(), key=natural_order)
    return tuple(
        RecipeClass(name=name, colour=colour, folders=(name,))
        for name, colour in zip(ordered, colours_for(ordered), strict=True)
    )


def labelled(folders: Folders, classes: Sequence[Sequence[str]]) -> list[Labelled]:
    """The images of the folders that each class names. Other folders are left out."""
    by_key: Folders = {}
    for name, paths in folders.items():
        by_key.setdefault(name_key(name), []).extend(paths)
    keys = [dict.fromkeys(map(name_key, names)) for names in classes]
    if others := [name for name in folders if not any(name_key(name) in own for own in keys)]:
        log.warning("No class is for the folder %s; its images are left out.", ", ".join(others))
    return [
        Labelled(path, label, key)
        for label, own in enumerate(keys)
        for key in own
        for path in by_key.get(key, ())
    ]


def split_images(found: dict[Part | None, Folders], recipe: Recipe) -> Split:
    """Split folders stand. The rest is split class by class, and its test part is the same for
    one seed and training share, whatever else the recipe says."""
    pool = training_folders(found)
    for name in (name for land in recipe.classes for name in land.folders):
        if name_key(name) not in map(name_key, pool):
            raise TrainingError(f"The data has no folder {name}, which the recipe names.")
    names = [land.folders for land in recipe.classes]
    split: Split = {
        part: labelled(found[part], names) if part != "train" and part in found else []
        for part in PARTS
    }
    if "test" in found and recipe.data.train_share < 1:
        log.info("The test folder is the test split, so no share of the rest is kept back.")
    images, rng = labelled(pool, names), np.random.default_rng(recipe.seed)
    for label, land in enumerate(recipe.classes):
        own = [image for image in images if image.label == label]
        own = [own[index] for index in rng.permutation(len(own))]
        if len(own) < 2:
            raise TrainingError(f"The data has fewer than two images of the class {land.name}.")
        kept = len(own) if "test" in found else max(2, round(len(own) * recipe.data.train_share))
        held_out = min(max(1, round(kept * recipe.data.validation_share)), kept - 1)
        held_out *= "validation" not in found
        split["validation"] += own[:held_out]
        split["train"] += own[held_out:kept]
        split["test"] += own[kept:]
    return _without_copies(split)


def training_folders(found: dict[Part | None, Folders]) -> Folders:
    if not (folders := found.get(None) or found.get("train")):
        raise TrainingError("The data has split folders, but no `train` folder of classes.")
    return folders


def _without_copies(split: Split) -> Split:
    """A held-out image says nothing of a network that has seen a copy of it."""
    seen: set[int] = set()
    apart: Split = {}
    for part in PARTS:
        apart[part] = [image for image in split[part] if image.digest not in seen]
        if copies := [image.path for image in split[part] if image.digest in seen]:
            count = len(copies)
            log.info("Left out of %s as copies of others: %d, such as %s.", part, count, copies[0])
        seen |= {image.digest for image in split[part]}
    if not apart["validation"]:
        raise TrainingError("Every validation image is a copy of a training image. Add others.")
    return apart


def seem_seen(images: Sequence[Labelled], names: set[int]) -> bool:
    """Whether images are named like some that were learned from, as converted copies would be."""
    return sum(image.name_digest in names for image in images) > MOST_NAMESAKES * len(images)


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])
