"""The training loop: class folders and a recipe in, one weights file out."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from rsmap.choices import Device
from rsmap.errors import TrainingError
from rsmap.files import replacing
from rsmap.models import ENCODERS, load_trunk
from rsmap.models.layers.kan import Kan, spline_l1
from rsmap.models.trained import ChipScorer, untrained_network
from rsmap.runtime.devices import choose_device
from rsmap.training.folders import read_split
from rsmap.training.loss import mosaic_loss
from rsmap.training.low_rank import add_updates, load_trained, trained_tensors
from rsmap.training.mosaics import Mosaics
from rsmap.training.recipe import Recipe
from rsmap.training.validation import validate
from rsmap.weights.file import Weights, write_weights
from rsmap.weights.info import LandClass, Provenance, WeightsInfo
from rsmap.weights.trunks import pinned_trunk

CHECKPOINT_SECONDS = 120
GPU_LOADERS = 8

OnStep = Callable[[int, float], None]
"""Called with the number of steps done and the last loss."""


def train(
    data: Path,
    output: Path,
    recipe: Recipe,
    device: Device = "auto",
    on_step: OnStep | None = None,
    start: Weights | None = None,
) -> WeightsInfo:
    """Train, and write `output`. An interrupted run goes on from `<output>.checkpoint`."""
    info = _describe(recipe, start)
    training, validation = read_split(data, recipe)
    schedule = recipe.schedule
    run = _Run(recipe, info, choose_device(device))
    if start:
        run.start_from(start)
    checkpoint = output.with_name(output.name + ".checkpoint")
    if checkpoint.exists():
        run.resume(checkpoint)
    run.save(checkpoint)  # an output that cannot be written fails now, not hours from now

    mosaics = Mosaics(training, recipe, schedule.steps * schedule.batch_size)
    loader = DataLoader(
        mosaics,
        schedule.batch_size,
        sampler=range(run.steps_done * schedule.batch_size, len(mosaics)),
        num_workers=GPU_LOADERS if run.device == "cuda" else 0,
    )
    saved = time.monotonic()
    for batch in loader:
        loss = run.step(*batch)
        if time.monotonic() - saved > CHECKPOINT_SECONDS or run.steps_done == schedule.steps:
            run.save(checkpoint)
            saved = time.monotonic()
        if on_step:
            on_step(run.steps_done, loss)

    held_out = Mosaics(validation, recipe, schedule.validation_chips)
    temperature, scores = validate(run.scorer, held_out)
    info = info.model_copy(update={"temperature": round(temperature, 3), "scores": scores})
    write_weights(output, info, trained_tensors(run.scorer.network), int8=recipe.store_int8)
    checkpoint.unlink()
    return info


def _describe(recipe: Recipe, start: Weights | None) -> WeightsInfo:
    repo = ENCODERS[recipe.model].trunk_repo if recipe.pretrained else None
    return WeightsInfo(
        model=recipe.model,
        options=recipe.options,
        head="dense",
        trunk=pinned_trunk(repo) if repo else None,
        classes=tuple(
            LandClass(name=c.name, colour=c.colour, water=c.water) for c in recipe.classes
        ),
        cloud_output=recipe.disturbance.cloud > 0,
        bands=("red", "green", "blue"),
        optional_bands=("nir",) if any(land.water for land in recipe.classes) else (),
        scaling=recipe.scaling,
        ground_size=recipe.data.ground_size,
        min_area=recipe.min_area,
        training=Provenance(
            data=recipe.data.name,
            terms=recipe.data.terms,
            split={"seed": recipe.seed, "validation_share": recipe.data.validation_share},
            recipes=(
                *(start.info.training.recipes if start else ()),
                recipe.model_dump(mode="json"),
            ),
        ),
    )


class _Run:
    """The network, optimiser and schedule of one run: all that a checkpoint holds."""

    def __init__(self, recipe: Recipe, info: WeightsInfo, device: str) -> None:
        self.recipe, self.info, self.device = recipe, info, device
        schedule = recipe.schedule
        torch.manual_seed(recipe.seed)
        network = untrained_network(info)
        pretrained = load_trunk(network, info.trunk) if info.trunk else set()
        if schedule.low_rank:
            add_updates(network, pretrained, schedule.low_rank)
        if schedule.compile:
            for module in network.modules():
                if isinstance(module, Kan):
                    module.compile(dynamic=False)
        self.scorer = ChipScorer(network, info).to(device).train()
        self.trained = {n: p for n, p in network.named_parameters() if p.requires_grad}
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.trained.values() if p.ndim > 1]},
            {"params": [p for p in self.trained.values() if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimiser = torch.optim.AdamW(groups, weight_decay=schedule.weight_decay, fused=True)
        self.rates = torch.optim.lr_scheduler.OneCycleLR(
            self.optimiser, schedule.learning_rate, schedule.steps, pct_start=0.08
        )

    @property
    def steps_done(self) -> int:
        return self.rates.last_epoch

    def step(self, image: torch.Tensor, shares: torch.Tensor, narrow: torch.Tensor) -> float:
        with torch.autocast("cuda", torch.bfloat16, enabled=self.device == "cuda"):
            logits = self.scorer.logits(image.to(self.device))
        loss = mosaic_loss(logits, shares.to(self.device), narrow, self.recipe.classes)
        if not loss.isfinite():
            raise TrainingError("Training diverged. Lower the recipe's learning_rate.")
        self.optimiser.zero_grad()
        (loss + self.recipe.schedule.spline_l1 * spline_l1(self.scorer)).backward()
        torch.nn.utils.clip_grad_norm_(self.trained.values(), 1.0)
        self.optimiser.step()
        self.rates.step()
        return loss.item()

    def start_from(self, start: Weights) -> None:
        tensors = start.tensors()
        own = trained_tensors(self.scorer.network)
        same_shapes = {n: t.shape for n, t in tensors.items()} == {
            n: t.shape for n, t in own.items()
        }
        if not same_shapes or (start.info.trunk, start.info.training.split) != (
            self.info.trunk,
            self.info.training.split,
        ):
            raise TrainingError(
                f"--start {start.path} has another network, rank or split than the recipe."
            )
        load_trained(self.scorer.network, tensors)

    def save(self, checkpoint: Path) -> None:
        tensors = self.scorer.network.state_dict().items()
        running = dict(self.scorer.network.named_buffers())  # such as batch norm's statistics
        state = {
            "recipe": self.info.model_dump_json(),
            "parameters": {n: t for n, t in tensors if n in self.trained or n in running},
            "optimiser": self.optimiser.state_dict(),
            "rates": self.rates.state_dict(),
        }
        with replacing(checkpoint) as temporary:
            torch.save(state, temporary)

    def resume(self, checkpoint: Path) -> None:
        state = torch.load(checkpoint, self.device, weights_only=True)
        if state["recipe"] != self.info.model_dump_json():
            raise TrainingError(
                f"{checkpoint} is from another recipe. Delete it to start afresh, or change -o."
            )
        self.scorer.network.load_state_dict(state["parameters"], strict=False)
        self.optimiser.load_state_dict(state["optimiser"])
        self.rates.load_state_dict(state["rates"])
