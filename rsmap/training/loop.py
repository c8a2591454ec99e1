"""Training from end to end: data and a recipe in, one weights file out."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rsmap.analysis.confusion import Confusion
from rsmap.core.choices import IOU_OF, Device, Progress, TrainingPrecision
from rsmap.core.errors import OptionError
from rsmap.io.scratch import staging_folder
from rsmap.models.scorer import load_scorer
from rsmap.models.weights.file import Weights, read_weights, write_weights
from rsmap.models.weights.info import WeightsInfo
from rsmap.runtime import Network
from rsmap.runtime.devices import choose_device
from rsmap.training.curves import write_curves
from rsmap.training.folder_plan import Plan, plan_training
from rsmap.training.head import fit_head
from rsmap.training.int8_layers import RANGE_CHIPS, int8_tensors
from rsmap.training.lora import load_trained, trained_tensors
from rsmap.training.pixels.plan import MaskPlan
from rsmap.training.pixels.start import first_tensors, kept_int8
from rsmap.training.recipe import Recipe
from rsmap.training.run import Run
from rsmap.training.segmentation.plan import SegmentationPlan, plan_segmentation
from rsmap.training.steps import check_workers, take_steps, take_steps_in_parallel

log = logging.getLogger(__name__)

AnyPlan = Plan | SegmentationPlan | MaskPlan
NO_CLOUD = "These weights will not find cloud, since %s. A scene's own mask will."
CLOUD_CHIPS, MOST_CLOUDY = 8, 0.05
"""The share of any class's labelled pixels that may be taken for cloud."""


def train(
    data: Path,
    output: Path,
    recipe: Recipe,
    *,
    device: Device = "auto",
    precision: TrainingPrecision = "auto",
    workers: int = 1,
    start: Weights | None = None,
    teacher: Weights | None = None,
    progress: Progress = lambda *_: None,
) -> WeightsInfo:
    """Train, and write `output`. An interrupted run goes on from `<output>.checkpoint`."""
    device = choose_device(device)
    check_workers(workers, recipe.schedule.batch_size, device)
    plan: AnyPlan
    if recipe.head != "pixel":
        plan = plan_training(data, recipe, start, Network(teacher, device) if teacher else None)
    elif teacher:
        raise OptionError("--teacher is for a dense head. A pixel head's labels say where all is.")
    elif recipe.masks:
        from rsmap.training.pixels.from_masks import plan_masks  # which needs geospatial packages

        plan = plan_masks(data, recipe, start)
    else:
        plan = plan_segmentation(data, recipe, start)
    counts = ", ".join(f"{len(images):,} for {part}" for part, images in plan.split.items())
    unit = "tiles" if recipe.masks else "images"
    log.info("%d classes; %s: %s.", len(plan.info.classes), unit, counts)
    run = Run(plan, device, precision)
    checkpoint = checkpoint_of(output)
    if checkpoint.exists():
        run.resume(checkpoint)
        log.info("Going on from step %d of %s.", run.steps_done, checkpoint)
    elif isinstance(plan, MaskPlan):
        start_decoder(run, plan)
    elif start:
        run.start_from(start)
    elif isinstance(plan, Plan) and recipe.schedule.fit_head_first and plan.info.backbone:
        fit_head(run, plan.training_images(), partial(progress, "Fitting the head"))
    run.save(checkpoint)  # an output that cannot be written fails now, not hours from now

    if workers == 1:
        take_steps(run, checkpoint, partial(progress, "Training"))
    else:
        take_steps_in_parallel(run, precision, checkpoint, partial(progress, "Training"), workers)
    info = write_trained(run, plan, validated(plan.info, run.history[-1]), output)
    write_curves(run.history, output)
    checkpoint.unlink()
    return info


def checkpoint_of(output: Path) -> Path:
    return output.with_name(output.name + ".checkpoint")


def start_decoder(run: Run, plan: MaskPlan) -> None:
    if plan.start:
        own = trained_tensors(run.scorer.network)
        load_trained(run.scorer.network, first_tensors(plan.start, plan.info, plan.values, own))


def validated(info: WeightsInfo, last: dict[str, Any]) -> WeightsInfo:
    """With the scores and the temperature of a validation."""
    accuracy = "validation_cell_accuracy" if info.head == "dense" else "validation_accuracy"
    scores = {
        accuracy: last["validation_accuracy"],
        "validation_calibration_error": last["validation_calibration_error"],
    }
    if info.head == "pixel":
        scores["validation_mean_iou"] = last["validation_mean_iou"]
        counts = np.array(last["confusion"])
        ious = Confusion(info.class_names, counts).by_class()["iou"]
        rows = zip(info.class_names, ious, counts.sum(1), strict=False)  # the last may be cloud
        scores |= {IOU_OF + name: float(iou) for name, iou, pixels in rows if pixels}
    scores = {name: round(score, 4) for name, score in scores.items()}
    return info.model_copy(update={"temperature": round(last["temperature"], 3), "scores": scores})


def write_trained(run: Run, plan: AnyPlan, info: WeightsInfo, output: Path) -> WeightsInfo:
    recipe, tensors = plan.recipe, trained_tensors(run.scorer.network)
    tensors |= plan.digests() | plan.range_tensors(run.device, run.steps_done)
    if isinstance(plan, MaskPlan) and plan.start and run.is_frozen:
        tensors |= kept_int8(plan.start, info)
        if info.cloud_output and _takes_labels_for_cloud(run, plan):
            log.warning(NO_CLOUD, "labelled ground looks like it")
            info = info.model_copy(update={"cloud_output": False})
        if not (info.cloud_output or (info.from_labels and info.from_labels.keeps_decoder)):
            tensors = {name: x for name, x in tensors.items() if not name.startswith("start.")}
    elif plan.knows_its_data(run.steps_done):
        log.info("Measuring which layers can run in int8.")
        with staging_folder(output.parent) as staging:
            write_weights(staging / "draft", info, tensors, int8=recipe.store_int8)
            scorer = load_scorer(read_weights(staging / "draft"))
        chips = plan.sample_chips(RANGE_CHIPS, run.device)
        tensors |= int8_tensors(scorer, chips, recipe.int8_error, run.device)
    write_weights(output, info, tensors, int8=recipe.store_int8)
    return info


@torch.no_grad()
def _takes_labels_for_cloud(run: Run, plan: MaskPlan) -> bool:
    totals = np.zeros((2, len(plan.allowed)))
    for tile in plan.training_chips().tiles[: max(CLOUD_CHIPS, len(plan.allowed))]:
        levels, codes = tile.read(plan.info, False)
        with run.autocast():
            logits = run.scorer.eval().logits(torch.from_numpy(levels[None]).to(run.device))
        is_cloud = (logits[0, -1] > 0).cpu().numpy()
        totals += [
            np.bincount(own, minlength=len(plan.allowed))
            for own in (codes[is_cloud], codes.ravel())
        ]
    return bool((totals[0] > MOST_CLOUDY * totals[1])[1:].any())
