"""Scoring a network on held-out chips, and fitting its confidence to its accuracy."""

import math
from typing import Any

import torch
from scipy.optimize import minimize_scalar
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset

from rsmap.training.run import Run

CONFIDENCE_BINS = 15
MOST_CELLS = 64
"""Along the side of a chip. Neighbouring pixels would add little."""


@torch.no_grad()
def validate(run: Run, chips: Dataset[Any]) -> dict[str, float]:
    """Scores on the cells that are mostly of one class, and the temperature that calibrates."""
    run.scorer.eval()
    cell_logits, cell_labels = [], []
    for batch in DataLoader(chips, run.plan.recipe.schedule.batch_size):
        image, shares, _ = run.plan.on_device(batch, run.device, training=False)
        with run.autocast():
            logits = run.scorer.logits(image).float()
        spacing = math.ceil(logits.shape[-1] / MOST_CELLS)
        share, label = shares[..., ::spacing, ::spacing].max(1)
        cell_logits.append(logits[..., ::spacing, ::spacing].movedim(1, -1)[share > 0.5].cpu())
        cell_labels.append(label[share > 0.5].cpu())
    run.scorer.train()
    logits, labels = torch.cat(cell_logits), torch.cat(cell_labels)

    def log_loss(temperature: float) -> float:
        # As in Platt's scaling, a few cells that are all right do not prove certainty.
        doubt = 1 / (len(labels) + 2)
        return cross_entropy(logits / temperature, labels, label_smoothing=doubt).item()

    temperature = float(minimize_scalar(log_loss, bounds=(0.25, 4)).x)
    confidence, found = (logits / temperature).softmax(1).max(1)
    right = (found == labels).float()
    gaps = torch.bincount((confidence * CONFIDENCE_BINS).long(), confidence - right)
    both = torch.bincount(labels, right, logits.shape[1])
    labelled, mapped = (torch.bincount(codes, minlength=len(both)) for codes in (labels, found))
    return {
        "validation_mean_iou": (both / (labelled + mapped - both))[labelled > 0].mean().item(),
        "validation_loss": cross_entropy(logits, labels).item(),
        "validation_accuracy": right.mean().item(),
        "validation_calibration_error": gaps.abs().sum().item() / len(right),
        "temperature": temperature,
    }
