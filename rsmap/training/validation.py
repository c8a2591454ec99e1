"""Scoring a network on held-out chips, and fitting its confidence to its accuracy."""

import torch
from scipy.optimize import minimize_scalar
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset

from rsmap.training.labelled_chip import Sample
from rsmap.training.run import Run

CONFIDENCE_BINS = 15


@torch.no_grad()
def validate(run: Run, chips: Dataset[Sample]) -> dict[str, float]:
    """Scores on the cells that are mostly of one class, and the temperature that calibrates."""
    run.scorer.eval()
    cell_logits, cell_labels = [], []
    for image, shares, _ in DataLoader(chips, run.plan.recipe.schedule.batch_size):
        share, label = shares.max(1)
        with run.autocast():
            logits = run.scorer.logits(image.to(run.device)).float().cpu().permute(0, 2, 3, 1)
        cell_logits.append(logits[share > 0.5])
        cell_labels.append(label[share > 0.5])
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
    return {
        "validation_loss": cross_entropy(logits, labels).item(),
        "validation_accuracy": right.mean().item(),
        "validation_calibration_error": gaps.abs().sum().item() / len(right),
        "temperature": temperature,
    }
