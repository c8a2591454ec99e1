"""Training images in a folder a class, split for validation."""

from pathlib import Path

import numpy as np
from PIL import Image

from rsmap.errors import TrainingError
from rsmap.training.recipe import Recipe, RecipeClass

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff"}

Patches = list[list[np.ndarray]]
"""For each class, its images as (rows, columns, 3) grey levels."""


def read_split(data: Path, recipe: Recipe) -> tuple[Patches, Patches]:
    """Training and validation images. Where `data` has a `train` folder, nothing else is read."""
    root = data / "train" if (data / "train").is_dir() else data
    rng = np.random.default_rng(recipe.seed)
    training, validation = [], []
    for land in recipe.classes:
        paths = _image_paths(root, land)
        images = [_read_image(paths[index]) for index in rng.permutation(len(paths))]
        held_out = min(max(1, round(len(images) * recipe.data.validation_share)), len(images) - 1)
        validation.append(images[:held_out])
        training.append(images[held_out:])
    return training, validation


def _image_paths(root: Path, land: RecipeClass) -> list[Path]:
    paths = []
    for name in land.folders:
        if not (root / name).is_dir():
            raise TrainingError(f"{root} has no folder {name}, which the recipe names.")
        files = (path for path in (root / name).iterdir() if not path.name.startswith("."))
        paths += sorted(path for path in files if path.suffix.lower() in IMAGE_SUFFIXES)
    if len(paths) < 2:
        raise TrainingError(f"{root} has fewer than two images of the class {land.name}.")
    return paths


def _read_image(path: Path) -> np.ndarray:
    try:
        with Image.open(path) as image:
            return np.asarray(image.convert("RGB"))
    except OSError as error:
        raise TrainingError(f"Cannot read the image {path}: {error}. Mend or remove it.") from error
