"""Scoring a network on held-out chips, and fitting its confidence to its accuracy."""

import math
from typing import Any

import torch
from scipy.optimize import minimize_scalar
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset

from rsmap.models.scorer import as_cells
from rsmap.training.run import Run

CONFIDENCE_BINS = 15
MOST_CELLS = 64**2
"""Of a chip, for calibration. Neighbouring pixels would add little."""


@torch.no_grad()
def validate(run: Run, chips: Dataset[Any]) -> dict[str, Any]:
    """Scores on the cells that are mostly of one class, and the temperature that calibrates."""
    run.scorer.eval()
    cell_logits, cell_labels, pairs = [], [], []
    batch_size = 1 if run.is_frozen else run.plan.recipe.schedule.batch_size
    for batch in DataLoader(chips, batch_size):
        image, shares, _, *features = run.plan.on_device(batch, run.device, training=False)
        with run.autocast():
            logits = as_cells(run.scorer.network(run.scorer.standardise(image), *features))
        outputs, labelled = shares.shape[1], shares.amax(1) > 0.5
        logits, shares = (x[:, :outputs].movedim(1, -1)[labelled] for x in (logits.float(), shares))
        if shares.dtype == torch.bool:  # any class that a mask allows is right
            shares = logits.masked_fill(~shares, -torch.inf)
        label = shares.argmax(1)
        pairs.append(torch.bincount(label * outputs + logits.argmax(1), minlength=outputs**2))
        spacing = math.ceil(len(label) / len(image) / MOST_CELLS) | 1
        cell_logits.append(logits[::spacing].cpu().clone())
        cell_labels.append(label[::spacing].cpu().clone())
    run.scorer.train()
    counts = torch.stack(pairs).sum(0).reshape(outputs, outputs).cpu().double()
    logits, labels = torch.cat(cell_logits), torch.cat(cell_labels)

    def log_loss(temperature: float) -> float:
        # As in Platt's scaling, a few cells that are all right do not prove certainty.
        doubt = 1 / (len(labels) + 2)
        return cross_entropy(logits / temperature, labels, label_smoothing=doubt).item()

    temperature = float(minimize_scalar(log_loss, bounds=(0.25, 4)).x)
    confidence, found = (logits / temperature).softmax(1).max(1)
    right = (found == labels).float()
    gaps = torch.bincount((confidence * CONFIDENCE_BINS).long(), confidence - right)
    both, true, mapped = counts.diagonal(), counts.sum(1), counts.sum(0)
    return {
        "confusion": counts.long().tolist() if run.is_done else None,
        "validation_mean_iou": (both / (true + mapped - both))[true > 0].mean().item(),
        "validation_loss": cross_entropy(logits, labels).item(),
        "validation_accuracy": (both.sum() / true.sum()).item(),
        "validation_calibration_error": gaps.abs().sum().item() / len(right),
        "temperature": temperature,
    }
