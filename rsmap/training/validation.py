"""Scoring a network on held-out mosaics, and fitting its confidence to its accuracy."""

import torch
from scipy.optimize import minimize_scalar
from torch.utils.data import DataLoader

from rsmap.models.trained import ChipScorer
from rsmap.training.mosaics import Mosaics

CONFIDENCE_BINS = 15


@torch.no_grad()
def validate(scorer: ChipScorer, mosaics: Mosaics) -> tuple[float, dict[str, float]]:
    """The temperature that calibrates the network, and its scores on cells mostly of one class."""
    scorer.eval()
    device = next(scorer.parameters()).device
    cell_logits, cell_labels = [], []
    for image, shares, _ in DataLoader(mosaics, mosaics.recipe.schedule.batch_size):
        share, label = shares.max(1)
        logits = scorer.logits(image.to(device)).cpu().permute(0, 2, 3, 1)
        cell_logits.append(logits[share > 0.5])
        cell_labels.append(label[share > 0.5])
    logits, labels = torch.cat(cell_logits), torch.cat(cell_labels)

    def log_loss(temperature: float) -> float:
        return torch.nn.functional.cross_entropy(logits / temperature, labels).item()

    temperature = float(minimize_scalar(log_loss, bounds=(0.25, 4)).x)
    confidence, found = (logits / temperature).softmax(1).max(1)
    right = (found == labels).float()
    gaps = torch.bincount((confidence * CONFIDENCE_BINS).long(), confidence - right)
    return temperature, {
        "validation_cell_accuracy": round(right.mean().item(), 4),
        "validation_calibration_error": round(gaps.abs().sum().item() / len(right), 4),
    }
