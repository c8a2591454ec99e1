"""The network, optimiser and history of one run: all that a checkpoint holds."""

import hashlib
import math
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, OneCycleLR
from torch.utils.data import Dataset

from rsmap.core.choices import TrainingPrecision
from rsmap.core.errors import TrainingError
from rsmap.io.publish import replacing
from rsmap.models.factory import load_backbone
from rsmap.models.layers.kan import Kan, spline_l1
from rsmap.models.scorer import ChipScorer, as_cells, untrained_network
from rsmap.models.weights.file import Weights
from rsmap.models.weights.info import WeightsInfo
from rsmap.training.labelled_chip import Batch
from rsmap.training.lora import add_updates, load_trained, trained_tensors
from rsmap.training.loss import cell_loss, mask_loss
from rsmap.training.muon import Muon, is_matrix
from rsmap.training.recipe import Recipe, Schedule

FIRST_RATE = 0.001
"""A cosine's warm-up starts from this share of the learning rate."""


class TrainingPlan(Protocol):
    """What a run trains on."""

    @property
    def recipe(self) -> Recipe: ...
    @property
    def info(self) -> WeightsInfo: ...
    @property
    def steps(self) -> int: ...
    @property
    def validate_every(self) -> int: ...
    def training_chips(self) -> Dataset[Any]: ...
    def validation_chips(self) -> Dataset[Any] | None: ...
    def on_device(self, batch: Sequence[Tensor], device: torch.device, training: bool) -> Batch:
        """A batch of either dataset, as `Batch` describes it."""

    def digests(self) -> dict[str, np.ndarray]: ...


@runtime_checkable
class KeepsFeatures(Protocol):
    """A plan that can hold a frozen encoder's features, so that each is computed once."""

    def encode_with(self, encode: Callable[[Tensor], list[Tensor]]) -> None: ...


class Run:
    def __init__(self, plan: TrainingPlan, device: str, precision: TrainingPrecision) -> None:
        self.plan, self.device = plan, torch.device(device)
        schedule = plan.recipe.schedule
        torch.manual_seed(plan.recipe.seed)
        torch.backends.cuda.enable_cudnn_sdp(False)  # its gradients in RMSENet are NaN in bf16
        network = untrained_network(plan.info)
        pretrained = load_backbone(network, plan.info.backbone) if plan.info.backbone else set()
        if schedule.low_rank:
            add_updates(network, pretrained, schedule.low_rank)
        if not plan.info.backbone or plan.info.head == "pixel":  # convolutions train faster so
            network.to(memory_format=torch.channels_last)
        if schedule.compile:
            # Four stages, each in training and in validation, at whole and partial batches.
            torch.compiler.config.recompile_limit = 32
            for module in network.modules():
                if isinstance(module, Kan):
                    module.compile(dynamic=False)
        self.scorer = ChipScorer(network, plan.info).to(device).train()
        self.stepped: nn.Module = network
        """The network, or its wrapper that shares gradients between processes."""
        self.trainable = {n: p for n, p in network.named_parameters() if p.requires_grad}
        self.dtype = _dtype(self.device, precision)
        self.follow(plan)

    def follow(self, plan: TrainingPlan) -> None:
        """Begin a plan, with the network as it is now."""
        self.plan, masks = plan, plan.recipe.masks
        self.is_frozen = bool(masks and masks.frozen)
        for name, parameter in self.trainable.items():
            parameter.requires_grad_(name.startswith("head.") or not self.is_frozen)
        if self.is_frozen and isinstance(plan, KeepsFeatures):
            plan.encode_with(self._encode)
        self.trained = {n: p for n, p in self.trainable.items() if p.requires_grad}
        self.seconds = 0.0
        """Spent on the steps so far."""
        self.optimiser = _optimiser(self.trained, plan.recipe.schedule)
        self.rates = _rates(self.optimiser, plan.recipe.schedule, plan.steps, lambda: self.seconds)
        self.scaler = torch.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        self.history: list[dict[str, Any]] = []
        """For each step its loss and learning rate, and for some the validation scores."""

    @torch.no_grad()
    def _encode(self, chips: Tensor) -> list[Tensor]:
        network = self.scorer.network
        network.encoder.eval()
        with self.autocast():
            return network.encode(self.scorer.standardise(chips.to(self.device)))[0]

    @property
    def steps_done(self) -> int:
        return len(self.history)

    @property
    def progress(self) -> tuple[int, int]:
        """What is done and what is to do in all: steps, or hundredths of a second."""
        if minutes := self.plan.recipe.schedule.minutes:
            total = math.ceil(6000 * minutes)
            return min(int(100 * self.seconds), total), total
        return self.steps_done, self.plan.steps

    @property
    def is_done(self) -> bool:
        done, total = self.progress
        return done >= total

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def step(self, *batch: Tensor) -> float:
        recipe = self.plan.recipe
        image, shares, squares, *features = self.plan.on_device(batch, self.device, training=True)
        with self.autocast():
            logits = as_cells(self.stepped(self.scorer.standardise(image), *features))
        if recipe.masks:
            loss = mask_loss(logits, shares, recipe.masks, recipe.schedule.label_smoothing)
        else:
            loss = cell_loss(logits, shares, squares, recipe)
        if not loss.isfinite():
            raise TrainingError("Training diverged. Lower the recipe's learning_rate.")
        self.optimiser.zero_grad()
        penalty = 0 if self.is_frozen else recipe.schedule.spline_l1 * spline_l1(self.scorer)
        self.scaler.scale(loss + penalty).backward()
        self.scaler.unscale_(self.optimiser)
        torch.nn.utils.clip_grad_norm_(self.trained.values(), 1.0)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.history.append(
            {"loss": loss.item(), "learning_rate": float(self.rates.get_last_lr()[0])}
        )
        self.rates.step()
        return self.history[-1]["loss"]

    def start_from(self, start: Weights) -> None:
        network, tensors = self.scorer.network, start.tensors()
        own, legends = trained_tensors(network), (start.info, self.plan.info)
        if self.plan.info.head == "pixel" and start.info.head != "pixel":
            encoder = {name: x for name, x in tensors.items() if name.startswith("encoder.")}
            tensors = encoder | {name: x for name, x in own.items() if name.startswith("head.")}
        elif len({(info.class_names, info.outputs) for info in legends}) > 1:
            tensors |= {name: own[name] for name in network.class_tensors()}
        if own.keys() != tensors.keys() or any(own[n].shape != t.shape for n, t in tensors.items()):
            raise TrainingError(
                f"--start {start.path} has another network or rank than the recipe."
            )
        load_trained(network, tensors)

    def _fingerprint(self) -> str:
        digests = b"".join(part.tobytes() for part in self.plan.digests().values())
        return hashlib.sha256(self.plan.info.model_dump_json().encode() + digests).hexdigest()

    def save(self, checkpoint: Path) -> None:
        tensors = self.scorer.network.state_dict().items()
        running = dict(self.scorer.network.named_buffers())  # such as batch norm's statistics
        kept = self.trainable.keys() | running.keys()
        state = {
            "recipe": self._fingerprint(),
            "parameters": {n: t for n, t in tensors if n in kept or n.startswith("start.")},
            "optimiser": self.optimiser.state_dict(),
            "rates": self.rates.state_dict(),
            "scaler": self.scaler.state_dict(),
            "history": self.history,
            "seconds": self.seconds,
        }
        with replacing(checkpoint) as temporary:
            torch.save(state, temporary)

    def resume(self, checkpoint: Path) -> None:
        try:
            state = torch.load(checkpoint, self.device, weights_only=True)
        except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
            raise TrainingError(f"{checkpoint} is damaged. Delete it to start afresh.") from error
        if not isinstance(state, dict) or state.get("recipe") != self._fingerprint():
            raise TrainingError(
                f"{checkpoint} is from another recipe or other images. Delete it to start afresh, "
                "or change -o."
            )
        self.scorer.network.load_state_dict(state["parameters"], strict=False)
        self.optimiser.load_state_dict(state["optimiser"])
        self.rates.load_state_dict(state["rates"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        self.history, self.seconds = state["history"], state["seconds"]


def _optimiser(trained: dict[str, nn.Parameter], schedule: Schedule) -> torch.optim.Optimizer:
    if unknown := [key for key in schedule.rates if not any(n.startswith(key) for n in trained)]:
        raise TrainingError(f"schedule.rates names {unknown[0]}, and no parameter starts so.")
    groups: dict[tuple[float, float, bool], list[nn.Parameter]] = {}
    for name, parameter in trained.items():
        own = (rate for key, rate in schedule.rates.items() if name.startswith(key))
        decay = schedule.weight_decay if parameter.ndim > 1 else 0.0
        matrix = schedule.optimiser == "muon" and is_matrix(name, parameter)
        groups.setdefault((next(own, schedule.learning_rate), decay, matrix), []).append(parameter)
    settings: list[dict[str, Any]] = [
        {"params": group, "lr": rate, "weight_decay": decay, "matrices": matrices}
        for (rate, decay, matrices), group in groups.items()
    ]
    if schedule.optimiser == "muon":
        return Muon(settings, foreach=True)
    kind = torch.optim.AdamW if schedule.optimiser == "adamw" else torch.optim.Adam
    return kind(settings, fused=True)


def _rates(
    optimiser: torch.optim.Optimizer, schedule: Schedule, steps: int, seconds: Callable[[], float]
) -> LRScheduler:
    """A run that the clock ends has a cosine, over its time."""
    if schedule.shape == "one_cycle" and not schedule.minutes:
        warmup = schedule.warmup if schedule.warmup * steps != 1 else 0  # torch divides by zero
        peaks = [group["lr"] for group in optimiser.param_groups]
        return OneCycleLR(optimiser, peaks, steps, pct_start=warmup)
    warm = round(schedule.warmup * steps)

    def share(step: float) -> float:
        if schedule.minutes:
            step = steps * min(seconds() / (60 * schedule.minutes), 1)
        if step < warm:
            return FIRST_RATE + (1 - FIRST_RATE) * step / warm
        fall = (1 + math.cos(math.pi * (step - warm) / max(1, steps - warm))) / 2
        return schedule.final_rate + (1 - schedule.final_rate) * fall

    return LambdaLR(optimiser, share)


def _dtype(device: torch.device, precision: TrainingPrecision) -> torch.dtype:
    """By default half precision where the hardware has it: emulated, it is slower than fp32."""
    if precision == "auto" and device.type == "cuda":
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    elif precision == "auto":
        precision = (
            "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"
        )
    return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]
