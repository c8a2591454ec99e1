"""IoU on images and masks, through the same back ends that make maps."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from rsmap.analysis.confusion import Confusion
from rsmap.core.choices import Progress, SplitName
from rsmap.core.errors import TrainingError
from rsmap.core.legend import name_key
from rsmap.core.scaling import misfit
from rsmap.models.weights.file import Weights
from rsmap.models.weights.info import WeightsInfo
from rsmap.models.weights.integrity import check_scores
from rsmap.runtime import Network
from rsmap.training.held_out import for_other_data, recipe_of
from rsmap.training.pixels.classes import EITHER, NOT, number_labels
from rsmap.training.pixels.pairs import find_pairs
from rsmap.training.pixels.tiles import (
    PairTile,
    check_pairs,
    cut_tiles,
    file_digest,
    sample_values,
    sets_of,
)
from rsmap.training.recipe import DataSet

log = logging.getLogger(__name__)

CHIPS_AT_ONCE = 8


@dataclass(frozen=True)
class HeldOutTiles:
    tiles: Sequence[PairTile]
    description: str

    @property
    def images(self) -> set[Path]:
        return {tile.whole.pair.image for tile in self.tiles}


@dataclass(frozen=True)
class MaskEvaluation:
    network: Network
    held_out: HeldOutTiles
    confusion: Confusion
    """Of pixels, at the network's resolution."""


def held_out_tiles(
    data: Path, weights: Weights, split: SplitName, given: dict[str, Any]
) -> HeldOutTiles:
    info, tiles = weights.info, []
    for settings in _sets(data, weights, given):
        pairs = check_pairs(data, settings)
        first, scaling = pairs[0], info.scaling
        is_convertible = scaling.any_stretch and first.units != "numbers"
        if not (
            set(info.bands) <= set(first.bands) and (first.units == scaling.units or is_convertible)
        ):
            raise TrainingError(
                f"{first.pair.image} has the bands {', '.join(first.bands)} ({first.units}), and "
                f"the weights take {', '.join(info.bands)} ({scaling.units}). See --bands."
            )
        own = cut_tiles(pairs, settings, info.chip * info.resolution)
        if cause := misfit(sample_values(own, info.bands), info.bands, scaling, strict=False):
            raise TrainingError(f"{data} {cause}. Pass --scale and --offset to convert them.")
        tiles += own
    if split == "all":
        return HeldOutTiles(tiles, "every image, whether trained on or not")

    def recorded(part: str) -> HeldOutTiles:
        digests = weights.digests(part)
        own = [tile for tile in tiles if {tile.whole.digest, tile.own_digest} & digests]
        return HeldOutTiles(own, f"the {part} split that the weights record")

    if (found := recorded(split)).tiles:
        return found
    if split != "test":
        raise TrainingError(f"{data} has no image of the {split} split of {weights.path.name}.")
    if (found := recorded("validation")).tiles:  # which chose nothing but the temperature
        return found
    seen = weights.seen_digests()
    for part in ("test", "validation", None):
        in_part = [tile for tile in tiles if part in (None, tile.whole.pair.part)]
        if unseen := [tile for tile in in_part if tile.whole.digest not in seen]:
            return HeldOutTiles(
                unseen, f"the {part} folder" if part else "images that the weights never saw"
            )
    raise TrainingError(
        f"{weights.path.name} was trained on all of {data}. Give other images, or pass --split all."
    )


def _sets(data: Path, weights: Weights, given: dict[str, Any]) -> list[DataSet]:
    """Read as in training, except where the files or the user say otherwise."""
    recipe = recipe_of(weights)
    sets = sets_of(recipe) if recipe and recipe.masks else []
    if not all((data / own.folder).is_dir() for own in sets) or not sets:
        sets = [DataSet(folder="")]
    first, seen = find_pairs(data / sets[0].folder)[0].image, weights.seen_digests()
    if file_digest(first) not in seen | weights.digests("test"):
        sets[0] = for_other_data(sets[0], first, keeps_size=True)
    return [own.model_copy(update=given) for own in sets]


def evaluate_tiles(network: Network, held_out: HeldOutTiles, progress: Progress) -> MaskEvaluation:
    info, tiles = network.weights.info, held_out.tiles
    names = (*info.class_names, *_unknown_classes(tiles, info))
    allowed, counts = number_labels(tiles, names), np.zeros((len(names),) * 2, int)
    # Where a mask allows several classes, the one that was found is right, or else the first.
    true_of = np.where(allowed, np.arange(len(names)), allowed.argmax(1)[:, None])
    backend, done = network.load(), 0
    with ThreadPoolExecutor() as pool:
        chips = pool.map(
            partial(PairTile.read, info=info, scored=True), tiles, buffersize=2 * CHIPS_AT_ONCE
        )
        for batch in batched(chips, CHIPS_AT_ONCE, strict=False):
            scores = backend.score(np.stack([chip.levels for chip in batch]))
            check_scores(network.weights.path, scores)
            for (_, codes), own in zip(batch, scores, strict=True):
                found = _planes(own, info)[: len(info.classes), codes > 0].argmax(0)
                counts += Confusion.of(names, true_of[codes[codes > 0], found], found).counts
            progress(f"Scoring {network.weights.path.name}", done := done + len(batch), len(tiles))
    if not counts.any():
        raise TrainingError("The labelled pixels of those images are all nodata.")
    return MaskEvaluation(network, held_out, Confusion(names, counts))


def _planes(scores: np.ndarray, info: WeightsInfo) -> np.ndarray:
    if info.head == "pixel":
        return scores
    return np.stack([cv2.resize(plane, (info.chip,) * 2) for plane in scores.transpose(2, 0, 1)])


def _unknown_classes(tiles: Sequence[PairTile], info: WeightsInfo) -> list[str]:
    """They count as missed."""
    known = set(map(name_key, info.class_names))
    names = {name_key(name): name for tile in tiles for name in tile.names}
    plain = [
        name for name in names.values() if EITHER not in name and not name.lower().startswith(NOT)
    ]
    unknown = sorted(name for name in plain if name_key(name) not in known)
    if unknown and len(unknown) == len(names):
        raise TrainingError(
            f"The masks have the classes {', '.join(unknown)}, and the weights "
            f"{', '.join(info.class_names)}. Pass --legend, with the weights' names."
        )
    if unknown:
        log.warning("The weights have no class %s, so its IoU is 0.", ", ".join(unknown))
    return unknown
