"""The losses. To them a chip head is a grid of one cell, and a pixel is a cell too."""

import torch
from torch import Tensor

from rsmap.training.cut_and_paste import SQUARE_CELLS
from rsmap.training.patches import MARGIN, UNLABELLED
from rsmap.training.recipe import Masks, Recipe

RAREST = 0.002
"""A class weighs as if it had at least this share of a batch, or a few pixels would steer it."""


def mask_loss(logits: Tensor, allowed: Tensor, settings: Masks, smoothing: float) -> Tensor:
    """Cross-entropy and soft IoU, over the pixels that have a label.

    Where that allows several classes, the network's own odds share the pixel between them. The
    gradient is then that of their summed probability.
    """
    logits, allowed = (x.movedim(1, -1).flatten(0, -2) for x in (logits, allowed))
    choices = allowed.sum(1, dtype=torch.uint8)
    if not choices.all():
        labelled = choices.nonzero()[:, 0]
        logits, allowed = logits[labelled], allowed[labelled]
    # With so few classes, a softmax is far quicker across rows than along them.
    log_p, shares = logits.T.float().contiguous().log_softmax(0), allowed.T.float().contiguous()
    if choices.max() > 1:
        shares = log_p.detach().masked_fill(shares == 0, -torch.inf).softmax(0)
    counts = shares.sum(1)
    weights = (counts + RAREST * counts.sum() + 1) ** -settings.class_weights
    weights = weights / (weights @ counts).clamp(min=1e-9)
    weighed = shares * weights[:, None]
    loss = -(weighed.lerp(weighed.mean(0, keepdim=True), smoothing) * log_p).sum()
    if settings.iou_loss and counts.any():
        probabilities = log_p.exp()
        both = (probabilities * shares).sum(1)
        iou = both / (probabilities.sum(1) + counts - both)
        loss = loss + settings.iou_loss * (1 - iou[counts >= 1]).sum() / len(counts)
    return loss


def cell_loss(logits: Tensor, shares: Tensor, squares: Tensor, recipe: Recipe) -> Tensor:
    """Cross-entropy a cell, against class shares and against squares that contain a class."""
    log_p = logits.float().log_softmax(1)
    smoothed = shares.lerp(shares.mean(1, keepdim=True), recipe.schedule.label_smoothing)
    total = -(smoothed * log_p).sum()
    for chip, own in zip(log_p, squares.tolist(), strict=True):
        for *numbers, share in own:
            code, row, column = map(int, numbers)
            if code == UNLABELLED:
                continue
            # Of the cells of a patch that contains a road or river, the best are it and the worst
            # are not.
            cells = chip[:, row : row + SQUARE_CELLS, column : column + SQUARE_CELLS].flatten(1)
            best, worst = (round((part - MARGIN) * SQUARE_CELLS**2) for part in (share, 1 - share))
            order = cells[code].argsort()
            found = cells[code, order[-best:]].mean()
            elsewhere = torch.logsumexp(cells[recipe.beside(code)][:, order[:worst]], 0).mean()
            total = total - (found + elsewhere) * SQUARE_CELLS**2 / 2
    return total / log_p[:, 0].numel()
