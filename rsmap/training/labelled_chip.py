"""One training chip and what it should score."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

Batch = tuple[Tensor, ...]
"""The fields of some samples, and then any features of a frozen encoder. The shares of masks are
true or false: whether a pixel may be of a class."""


class Sample(NamedTuple):
    image: np.ndarray
    """(bands, 224, 224) grey levels."""
    shares: np.ndarray
    """(outputs, cells, cells): each class's share of each cell. Unlabelled pixels add nothing."""
    squares: np.ndarray = np.empty((0, 4), np.float32)
    """(squares, 4): class, first cell row and column, and the class's usual share, of each square
    that only contains its class. Spare rows have a negative class."""


class ReadyMade:
    """For a plan whose datasets hold finished samples."""

    def on_device(self, batch: Sequence[Tensor], device: torch.device, training: bool) -> Batch:
        image, shares, squares = batch
        return image.to(device), shares.to(device), squares
