"""`rsmap.train`: a folder and some options in, one weights file out."""

import os
from pathlib import Path
from typing import Any

from rsmap.core.choices import Progress
from rsmap.core.errors import OptionError
from rsmap.io.publish import check_free
from rsmap.io.signatures import is_weights
from rsmap.models.weights.info import WeightsInfo
from rsmap.models.weights.registry import find_weights
from rsmap.training.curves import check_curves_free
from rsmap.training.pixels.pairs import holds_pairs
from rsmap.training.recipe import LENGTHS, Reading, read_recipe

FOR_DATA = {*Reading.model_fields, "train_share"}
FOR_RECIPE = {"model", "head", "seed"}
FOR_LOOP = {"device", "precision", "workers"}


def train(
    data: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    recipe: str | os.PathLike[str] | None = None,
    start: str | Path | None = None,
    teacher: str | Path | None = None,
    overwrite: bool = False,
    progress: Progress = lambda *_: None,
    **options: Any,
) -> WeightsInfo:
    """Train on a folder of images and masks, or of class folders, with the options of the command.

    Returns the new weights' metadata, whose `scores` are those on held-out data.
    """
    given = {name: value for name, value in options.items() if value is not None}
    if unknown := given.keys() - FOR_DATA - FOR_RECIPE - FOR_LOOP - LENGTHS:
        raise OptionError(f"train has no option '{min(unknown)}'.")
    if isinstance(given.get("legend"), os.PathLike):
        given["legend"] = os.fspath(given["legend"])
    if "ignore" in given:
        given["ignore"] = str(given["ignore"])

    def picked(names: set[str]) -> dict[str, Any]:
        return {name: given[name] for name in names & given.keys()}

    data, output = Path(data), Path(output)
    changes = picked(FOR_RECIPE) | {"data": picked(FOR_DATA), "schedule": picked(LENGTHS)}
    if holds_pairs(data):
        changes["masks"] = {}
    settings = read_recipe(Path(recipe) if recipe else None, changes)
    earlier: dict[str, Any] = {
        key: find_weights(
            name, settings.model if key == "start" and not Path(name).is_file() else None
        )
        for key, name in (("start", start), ("teacher", teacher))
        if name
    }
    check_free(output, is_weights, overwrite, [own.path for own in earlier.values()])
    check_curves_free(output, overwrite)

    from rsmap.training import loop  # after the checks, since torch is slow to import

    return loop.train(data, output, settings, progress=progress, **earlier, **picked(FOR_LOOP))
