"""The loss of either head: to it a chip head is a grid of one cell."""

import torch
from torch import Tensor

from rsmap.training.cut_and_paste import SQUARE_CELLS
from rsmap.training.patches import MARGIN, UNLABELLED
from rsmap.training.recipe import Recipe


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
