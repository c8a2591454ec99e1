"""The DCT module of FG-Swin KANsformer (equations 7 to 9)."""

import math

import torch
from torch import Tensor, nn


def dct_matrix(size: int) -> Tensor:
    """The orthonormal DCT-II, a row a frequency. As a matrix it runs on every back end."""
    index = torch.arange(size, dtype=torch.float64, device="cpu")
    matrix = torch.cos(math.pi * (2 * index + 1) * index[:, None] / (2 * size))
    matrix[0] /= math.sqrt(2)
    return (matrix * math.sqrt(2 / size)).float()


class DctFusion(nn.Module):
    """Split an image into low and high frequencies and add both back with learned weights."""

    low_rows: Tensor

    def __init__(self, channels: int, size: int, cutoff: float) -> None:
        super().__init__()
        low_rows = dct_matrix(size)[: round(size * cutoff)].clone()
        self.register_buffer("low_rows", low_rows, persistent=False)
        self.low_weight = nn.Parameter(torch.zeros(channels, 1, 1))
        self.high_weight = nn.Parameter(torch.zeros(channels, 1, 1))

    def split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Low and high parts. The filters are complementary, so one transform gives both."""
        spectrum = self.low_rows @ (x @ self.low_rows.T)
        low = (self.low_rows.T @ spectrum) @ self.low_rows
        return low, x - low

    def forward(self, x: Tensor) -> Tensor:
        low, high = self.split(x)
        return x + self.low_weight * low + self.high_weight * high
