"""The plan for folders of images and masks."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rsmap.core.choices import CHIP
from rsmap.core.errors import TrainingError
from rsmap.core.legend import LandClass
from rsmap.models.factory import ENCODERS
from rsmap.models.weights import registry
from rsmap.models.weights.backbones import pinned_backbone
from rsmap.models.weights.file import SPLIT, Weights
from rsmap.models.weights.info import Provenance, WeightsInfo
from rsmap.training.folders import PARTS, Part
from rsmap.training.pixels.classes import classes_in, number_labels
from rsmap.training.pixels.plan import MaskPlan
from rsmap.training.pixels.split import split_tiles
from rsmap.training.pixels.start import Values, inputs_for, rank_of
from rsmap.training.pixels.tiles import (
    PairTile,
    check_pairs,
    cut_tiles,
    sample_values,
    sets_of,
    shared_bands,
)
from rsmap.training.reader import check_values, options_to_remember
from rsmap.training.recipe import Recipe

log = logging.getLogger(__name__)

LIMIT = "They know only the classes that were labelled, as those looked in the training data."
FOR_IMAGES = {"light", "stretch", "deep_blacks", "shadow", "coarse", "focus", "noise", "jpeg"}


def plan_masks(data: Path, recipe: Recipe, start: Weights | None) -> MaskPlan:
    assert recipe.masks
    settings, sets = recipe.masks, sets_of(recipe)
    pairs = [check_pairs(data, own) for own in sets]
    bands, optional = shared_bands([own[0] for own in pairs], settings.optional_bands)
    units = pairs[0][0].units
    disturbed = recipe.disturbance.model_dump(exclude_defaults=True).keys()
    if disturbed and (units != "8-bit" or not disturbed <= FOR_IMAGES):
        raise TrainingError(
            f"With masks [disturbance] is for 8-bit images: {', '.join(sorted(FOR_IMAGES))}."
        )
    pixel = float(np.median([pair.resolution for own in pairs for pair in own]))
    size = float(f"{settings.resolution or pixel:.6g}")
    if start is None and settings.frozen:
        suited, _ = registry.suited_to(size, units == "8-bit", recipe.model)
        start = registry.find_weights(suited, recipe.model)
    chip = recipe.chip or (start.info.chip if start else CHIP)

    rng = np.random.default_rng(recipe.seed)
    tiles = [cut_tiles(*own, chip * size) for own in zip(pairs, sets, strict=True)]
    splits = [split_tiles(own, recipe.data, rng) for own in tiles]
    split = {part: [tile for own in splits for tile in own[part]] for part in PARTS}
    every = [tile for own in tiles for tile in own]
    classes = tuple(LandClass(name=c.name, colour=c.colour, water=c.water) for c in recipe.classes)
    if len(classes := classes or classes_in(every)) < 2:
        raise TrainingError(
            f"The masks in {data} have only the class {classes[0].name}. If 0 is the other, name "
            "it in --legend, a table such as: code,name / 0,background / 255,building."
        )
    allowed = number_labels(every, [land.name for land in classes])
    _note_unlearned(split["train"], allowed, classes, optional)
    values = Values(bands, optional, units, sample_values(split["train"], bands))
    check_values(values.pixels, units)
    if start:
        log.info("Starting from %s, on the bands %s.", start.path.stem, ", ".join(bands + optional))

    recipe = _resolved(recipe, start, [own[0] for own in tiles])
    repo = ENCODERS[recipe.model].backbone_repo if recipe.pretrained else None
    inputs = inputs_for(start, values, settings.frozen, size)
    if recipe.scaling and not settings.frozen:
        inputs["scaling"] = recipe.scaling.model_copy(update={"bits": 16})
    builds_on = f"Builds on {start.path.name}. {start.info.training.terms}" if start else ""
    info = WeightsInfo(
        model=recipe.model,
        options=recipe.options,
        head="pixel",
        backbone=start.info.backbone if start else pinned_backbone(repo) if repo else None,
        classes=classes,
        chip=chip,
        resolution=size,
        min_area=recipe.min_area,
        coarsest=recipe.coarsest,
        limits=recipe.limits or (LIMIT,),
        read_with=None if recipe.sets else options_to_remember(pairs[0][0].pair.image, sets[0]),
        training=Provenance(
            data=recipe.data.name or data.resolve().name,
            terms=f"{recipe.data.terms} {builds_on}".strip(),
            resolution=size,
            split={"seed": recipe.seed}
            | recipe.data.model_dump(include={"train_share", "validation_share"}),
            recipes=(
                *(start.info.training.recipes if start else ()),
                recipe.model_dump(mode="json"),
            ),
        ),
        **inputs,
    )
    return MaskPlan(recipe, info, split, allowed, values, start, _digests(split, start))


def _resolved(recipe: Recipe, start: Weights | None, firsts: Sequence[PairTile]) -> Recipe:
    """With the start's network, and with what the legends said in place of their files."""
    changes: dict[str, Any] = {}
    if start:
        changes = {"model": start.info.model, "options": start.info.options}
        changes["schedule"] = recipe.schedule.model_copy(update={"low_rank": rank_of(start)})
    readings = []
    for own, tile in zip(recipe.sets or [recipe.data], firsts, strict=True):
        key = tile.source.key
        legend = dict.fromkeys(key.known, "ignore") | {k: e.name for k, e in key.entries.items()}
        readings.append(
            own.model_copy(update={"legend": legend if tile.source.settings.legend else None})
        )
    changes |= (
        {"sets": tuple(readings), "data": recipe.data.model_copy(update={"legend": None})}
        if recipe.sets
        else {"data": readings[0]}
    )
    return recipe.model_copy(update=changes)


def _note_unlearned(
    tiles: Sequence[PairTile],
    allowed: np.ndarray,
    classes: Sequence[LandClass],
    optional: Sequence[str],
) -> None:
    def names_in(own: Sequence[PairTile], table: np.ndarray) -> set[str]:
        occurs = np.any([tile.counts[: len(table)] for tile in own], axis=0)
        return {classes[place].name for place in np.flatnonzero(table[occurs].any(0)).tolist()}

    if lost := {land.name for land in classes} - names_in(tiles, allowed):
        log.warning("No training mask has the class %s, so no map will.", ", ".join(sorted(lost)))
    alone = allowed * (allowed.sum(1, keepdims=True) == 1)
    for band in optional:
        having = [tile for tile in tiles if band in tile.whole.bands]
        if having and (lost := names_in(tiles, alone) - names_in(having, alone)):
            log.warning(
                "No image with the band %s labels %s, so a scene with that band may lose it.",
                band,
                ", ".join(sorted(lost)),
            )


def _digests(split: dict[Part, list[PairTile]], start: Weights | None) -> dict[str, np.ndarray]:
    """The split as the weights record it."""
    parts: dict[str, set[int]] = {part: {t.digest for t in own} for part, own in split.items()}
    if start and start.digests("train") & (parts["validation"] | parts["test"]):
        raise TrainingError(
            f"--start {start.path} has learned from images that this run holds out."
        )
    earlier = {tile.whole.digest for tile in split["train"]} | (
        start.digests("train") if start else set()
    )
    parts["earlier"] = earlier - parts["train"]
    return {SPLIT + part: np.array(sorted(own), np.uint64) for part, own in parts.items()}
