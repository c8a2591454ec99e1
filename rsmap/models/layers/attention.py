"""Channel and position attention, and the small pieces that several networks share."""

import torch
from torch import Tensor, nn

from rsmap.models.layers.dct import dct_matrix

FREQUENCIES = 4
"""MFCA uses the lowest of these along each axis, one for each sixteenth of the channels."""


def conv_norm(
    inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def axis_means(x: Tensor) -> Tensor:
    """The mean of each row, then of each column: (batch, channels, rows + columns, 1)."""
    return torch.cat([x.mean(3, keepdim=True), x.mean(2, keepdim=True).transpose(2, 3)], 2)


def _bottleneck(channels: int, reduction: int) -> nn.Sequential:
    hidden = max(1, channels // reduction)
    return nn.Sequential(
        nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels), nn.Sigmoid()
    )


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        self.weigh = _bottleneck(channels, reduction)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weigh(x.mean((2, 3)))[..., None, None]


class CoordinateAttention(nn.Module):
    """A weight for each channel's rows, and one for its columns."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(8, channels // 32)
        self.mix = conv_norm(channels, hidden).append(nn.Hardswish())
        self.rows = nn.Conv2d(hidden, channels, 1)
        self.columns = nn.Conv2d(hidden, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        rows, columns = self.mix(axis_means(x)).split(list(x.shape[2:]), 2)
        return x * self.rows(rows).sigmoid() * self.columns(columns).transpose(2, 3).sigmoid()


class Mfca(nn.Module):
    """Multi-frequency coordinate channel attention (RMSENet, equations 6 to 10)."""

    basis: Tensor

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.coordinates = CoordinateAttention(channels)
        self.weigh = _bottleneck(channels, 16)
        waves = dct_matrix(size)[:FREQUENCIES] / size**0.5  # so that frequency 0 is the mean
        planes = (waves[:, None, :, None] * waves[None, :, None, :]).flatten(0, 1)
        part = torch.arange(channels, device="cpu") * len(planes) // channels
        self.register_buffer("basis", planes[part], persistent=False)

    def spectrum(self, x: Tensor) -> Tensor:
        return (x * self.basis).sum((2, 3))

    def forward(self, x: Tensor) -> Tensor:
        return self.coordinates(x) * self.weigh(self.spectrum(x))[..., None, None]
