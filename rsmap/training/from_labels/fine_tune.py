"""Fine-tuning: the whole network goes on from the quick fit, on the labelled chips."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset

from rsmap.core.choices import CELL, CELLS, CHIP, Progress
from rsmap.models.weights.file import LORA_DOWN
from rsmap.models.weights.info import WeightsInfo
from rsmap.training.from_labels.heads import at_cells, draw_odds
from rsmap.training.from_labels.sites import Site
from rsmap.training.labelled_chip import ReadyMade, Sample
from rsmap.training.lora import load_trained, trained_tensors
from rsmap.training.recipe import Recipe, Schedule
from rsmap.training.run import Run
from rsmap.training.steps import take_steps

BATCH_SIZE, LEARNING_RATE = 4, 3e-4
SHIFT = 32
"""The most that a chip is moved, in pixels."""


class Tuning(NamedTuple):
    steps: int
    seed: int
    device: str
    checkpoint: Path


@dataclass(frozen=True)
class _Chips(Dataset[Sample]):
    """Chips that are turned, flipped and moved at random. Each class weighs as its prior does."""

    sites: Sequence[Site]
    weights: list[np.ndarray]
    classes: int
    seed: int

    def __getitem__(self, index: int) -> Sample:
        rng = np.random.default_rng([self.seed, index])
        odds = np.array([own.sum() for own in self.weights])
        number = rng.choice(len(odds), p=odds / odds.sum())
        site, weights = self.sites[number], self.weights[number]
        top, left = shift = rng.integers(2 * SHIFT + 1, size=2)
        padded = np.pad(site.chip, [(0, 0), (SHIFT, SHIFT), (SHIFT, SHIFT)], "symmetric")
        cells = np.floor(site.cells + (SHIFT - shift) / CELL).astype(int)
        inside = ((cells >= 0) & (cells < CELLS)).all(1)
        shares = np.zeros((self.classes, CELLS, CELLS), np.float32)
        np.add.at(
            shares, (site.labels[inside], *cells[inside].T), (weights / weights.sum())[inside]
        )
        turns, flip = int(rng.integers(4)), rng.choice((1, -1))
        image, shares = (
            np.rot90(x, turns, (1, 2))[:, ::flip].copy()
            for x in (padded[:, top : top + CHIP, left : left + CHIP], shares * CELLS**2)
        )
        return Sample(image, shares)


@dataclass(frozen=True)
class _FineTuningPlan(ReadyMade):
    recipe: Recipe
    info: WeightsInfo
    chips: _Chips
    steps: int
    validate_every: int = 1

    def training_chips(self) -> Dataset[Sample]:
        return self.chips

    def validation_chips(self) -> None:
        return None

    def digests(self) -> dict[str, np.ndarray]:
        labels = [np.column_stack([site.cells, site.labels]) for site in self.chips.sites]
        return {"labels": np.concatenate(labels), "run": np.array([self.steps, self.recipe.seed])}


def fine_tune(
    info: WeightsInfo,
    tensors: dict[str, np.ndarray],
    sites: Sequence[Site],
    train: np.ndarray,
    priors: np.ndarray,
    tuning: Tuning,
    progress: Progress,
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Train on some pixels. Returns the new tensors, and all (classes, pixels) probabilities."""
    steps, seed, device, checkpoint = tuning
    labels = np.concatenate([site.labels for site in sites])
    ends = np.cumsum([len(site.labels) for site in sites])[:-1]
    weights = np.zeros(len(labels))
    weights[train] = draw_odds(labels[train], priors)
    rank = next((len(t) for name, t in tensors.items() if name.endswith(LORA_DOWN)), 0)
    schedule = Schedule(
        steps=steps,
        batch_size=BATCH_SIZE,
        learning_rate=LEARNING_RATE,
        shape="cosine",
        low_rank=rank,
    )
    chips = _Chips(sites, np.split(weights, ends), len(priors), seed)
    run = Run(
        _FineTuningPlan(Recipe(seed=seed, schedule=schedule), info, chips, steps), device, "auto"
    )
    load_trained(run.scorer.network, tensors)
    if checkpoint.exists():
        run.resume(checkpoint)
    take_steps(run, checkpoint, lambda *done: progress("Fine-tuning", *done))
    run.scorer.eval()
    found = []
    with torch.no_grad():
        for site in sites:
            cells = run.scorer(torch.from_numpy(site.chip[None]).to(device))[0].permute(2, 0, 1)
            found.append(at_cells(cells, site.cells).cpu().numpy())
    return trained_tensors(run.scorer.network), np.concatenate(found).T
