"""The loss of either head: to it a chip head is a grid of one cell."""

import torch
from torch import Tensor

from rsmap.training.mosaics import SQUARE_CELLS, UNLABELLED
from rsmap.training.recipe import Recipe

# Of the cells of a patch that contains a road or river, the best are it and the worst are not.
BEST_CELLS = SQUARE_CELLS**2 // 8
WORST_CELLS = SQUARE_CELLS**2 * 5 // 8


def cell_loss(logits: Tensor, shares: Tensor, narrow: Tensor, recipe: Recipe) -> Tensor:
    """Cross-entropy a cell, against class shares and against squares that contain a class."""
    log_p = logits.float().log_softmax(1)
    total = -(
        shares.lerp(shares.mean(1, keepdim=True), recipe.schedule.label_smoothing) * log_p
    ).sum()
    land = [code for code, c in enumerate(recipe.classes) if not (c.narrow or c.water)]
    for chip, squares in zip(log_p, narrow.tolist(), strict=True):
        for code, row, column in squares:
            if code == UNLABELLED:
                continue
            cells = chip[:, row : row + SQUARE_CELLS, column : column + SQUARE_CELLS].flatten(1)
            order = cells[code].argsort()
            found = cells[code, order[-BEST_CELLS:]].mean()
            elsewhere = torch.logsumexp(cells[land][:, order[:WORST_CELLS]], 0).mean()
            total = total - (found + elsewhere) * SQUARE_CELLS**2 / 2
    return total / log_p[:, 0].numel()
