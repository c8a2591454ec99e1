"""Training from end to end: class folders and a recipe in, one weights file out."""

import logging
from functools import partial
from pathlib import Path

from rsmap.core.choices import Device, Progress, TrainingPrecision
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
from rsmap.training.lora import trained_tensors
from rsmap.training.recipe import Recipe
from rsmap.training.run import Run
from rsmap.training.segmentation.plan import SegmentationPlan, plan_segmentation
from rsmap.training.steps import check_workers, take_steps, take_steps_in_parallel

log = logging.getLogger(__name__)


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
    plan: Plan | SegmentationPlan
    if recipe.head != "pixel":
        plan = plan_training(data, recipe, start, Network(teacher, device) if teacher else None)
    elif teacher:
        raise OptionError("--teacher is for a dense head. A pixel head's labels say where all is.")
    else:
        plan = plan_segmentation(data, recipe, start)
    counts = ", ".join(f"{len(images):,} for {part}" for part, images in plan.split.items())
    log.info("%d classes; images: %s.", len(plan.info.classes), counts)
    run = Run(plan, device, precision)
    checkpoint = output.with_name(output.name + ".checkpoint")
    if checkpoint.exists():
        run.resume(checkpoint)
        log.info("Going on from step %d of %s.", run.steps_done, checkpoint)
    elif start:
        run.start_from(start)
    elif isinstance(plan, Plan) and recipe.schedule.fit_head_first and plan.info.backbone:
        fit_head(run, plan.training_images(), partial(progress, "Fitting the head"))
    run.save(checkpoint)  # an output that cannot be written fails now, not hours from now

    def on_step(done: int) -> None:
        progress("Training", done, plan.steps)

    if workers == 1:
        take_steps(run, checkpoint, on_step)
    else:
        take_steps_in_parallel(run, precision, checkpoint, on_step, workers)

    last = run.history[-1]
    accuracy = "validation_cell_accuracy" if recipe.head == "dense" else "validation_accuracy"
    scores = {
        accuracy: round(last["validation_accuracy"], 4),
        "validation_calibration_error": round(last["validation_calibration_error"], 4),
    }
    if recipe.head == "pixel":
        scores["validation_mean_iou"] = round(last["validation_mean_iou"], 4)
    info = plan.info.model_copy(
        update={"temperature": round(last["temperature"], 3), "scores": scores}
    )
    tensors = trained_tensors(run.scorer.network) | plan.digests() | plan.range_tensors(run.device)
    if plan.knows_its_data:
        log.info("Measuring which layers can run in int8.")
        with staging_folder(output.parent) as staging:
            write_weights(staging / "draft", info, tensors, int8=recipe.store_int8)
            scorer = load_scorer(read_weights(staging / "draft"))
        chips = plan.sample_chips(RANGE_CHIPS, run.device)
        tensors |= int8_tensors(scorer, chips, recipe.int8_error, run.device)
    write_weights(output, info, tensors, int8=recipe.store_int8)
    write_curves(run.history, output)
    checkpoint.unlink()
    return info
