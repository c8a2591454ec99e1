"""The LACE block and its three branches (LACE-Net, equations 1 to 8)."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from rsmap.models.layers.attention import SqueezeExcite, axis_means

ENERGY_FLOOR, EPSILON = 1e-6, 1e-5
PEAK_MOMENTUM = 0.1


class Sea(nn.Module):
    """Equations 1 to 3. `both_ways` adds the second path of EMA, which SEA leaves out."""

    def __init__(self, channels: int, groups: int, both_ways: bool) -> None:
        super().__init__()
        self.width = channels // groups
        self.both_ways = both_ways
        self.mix = nn.Conv2d(self.width, self.width, 1)
        self.norm = nn.GroupNorm(self.width, self.width)
        self.local = nn.Conv2d(self.width, self.width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        groups = x.reshape(-1, self.width, *x.shape[2:])
        rows, columns = self.mix(axis_means(groups)).sigmoid().split(list(x.shape[2:]), 2)
        attention = self.norm(groups * rows * columns.transpose(2, 3))
        local = self.local(groups)
        weights = _weighed(local, by=attention)
        if self.both_ways:
            weights = weights + _weighed(attention, by=local)
        return (groups * weights.sigmoid()).reshape(x.shape)


def _weighed(features: Tensor, by: Tensor) -> Tensor:
    return (by.mean((2, 3), keepdim=True).softmax(1) * features).sum(1, keepdim=True)


class LineFilter(nn.Module):
    """A depthwise kernel along one direction: 0, 45, 90 or 135 degrees."""

    line: Tensor

    def __init__(self, channels: int, size: int, angle: int) -> None:
        super().__init__()
        steps = torch.eye(size)
        lines = {
            0: steps[:, None, :],
            90: steps[:, :, None],
            45: torch.diag_embed(steps).flip(1),
            135: torch.diag_embed(steps),
        }
        self.register_buffer("line", lines[angle], persistent=False)
        self.weight = nn.Parameter(torch.randn(channels, size) / size**0.5)

    def forward(self, x: Tensor) -> Tensor:
        kernel = (self.weight[..., None, None] * self.line).sum(1, keepdim=True)
        padding = self.line.shape[1] // 2, self.line.shape[2] // 2
        return nn.functional.conv2d(x, kernel, padding=padding, groups=len(kernel))


class Lfe(nn.Module):
    """Equation 4. Outside training a running peak stands in for the batch's, as in batch norm."""

    peak: Tensor

    def __init__(self, channels: int, size: int, angles: Sequence[int]) -> None:
        super().__init__()
        self.filters = nn.ModuleList(LineFilter(channels, size, angle) for angle in angles)
        self.register_buffer("peak", torch.ones(()))

    def forward(self, x: Tensor) -> Tensor:
        squares = torch.stack([line(x).square() for line in self.filters]).sum(0)
        energy = (squares.clamp(min=ENERGY_FLOOR).mean((2, 3), keepdim=True) + EPSILON).sqrt()
        if not self.training:
            return energy / self.peak
        self.peak.lerp_(energy.detach().max().float(), PEAK_MOMENTUM)
        return energy / energy.max()


class Ceb(nn.Module):
    """Equation 5."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.edges = nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)
        self.norm = nn.BatchNorm2d(channels)
        self.log_temperature = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor) -> Tensor:
        # The power of a sigmoid, by logarithms: its gradient then stays finite near 0.
        log_contrast = nn.functional.logsigmoid(self.norm(self.edges(x).abs()))
        return (log_contrast / self.log_temperature.exp()).exp()


class LaceBlock(nn.Module):
    history: Tensor

    def __init__(
        self,
        channels: int,
        *,
        attention: Literal["sea", "ema", "none"] = "sea",
        lfe: bool = True,
        ceb: bool = True,
        angles: Sequence[int] = (0, 90),
        kernel: int = 5,
        momentum: Sequence[float] = (0.9, 0.6),
    ) -> None:
        super().__init__()
        both_ways = {"sea": False, "ema": True, "none": None}[attention]
        groups = max(1, channels // 8)
        self.sea = nn.Identity() if both_ways is None else Sea(channels, groups, both_ways)
        self.lfe = Lfe(channels, kernel, angles) if lfe else None
        self.ceb = Ceb(channels) if ceb else None
        self.predict = nn.Sequential(
            nn.Conv2d(channels * (1 + lfe + ceb), groups, 1),
            nn.GELU(),
            nn.Conv2d(groups, channels, 1),
            nn.Sigmoid(),
        )
        self.calibrate = SqueezeExcite(channels, reduction=8)
        self.base_momentum, self.least_momentum = momentum
        self.register_buffer("history", torch.full((channels, 1, 1), 0.5))
        self.gain = nn.Parameter(torch.zeros(channels, 1, 1))  # so that it starts as the identity

    def forward(self, x: Tensor) -> Tensor:
        energy = self.lfe(x) if self.lfe else x.new_ones(())
        fusion = [x]
        if self.ceb:
            fusion.append(self.ceb(x) * energy)
        if self.lfe:
            fusion.append(energy.expand_as(x))
        predicted = self.predict(torch.cat(fusion, 1))  # equation 6
        if self.training:  # equations 7 and 8
            span = self.base_momentum - self.least_momentum
            momentum = self.base_momentum - span * energy.detach().mean().float()
            self.history.lerp_(
                predicted.detach().float().mean((0, 2, 3))[:, None, None], 1 - momentum
            )
        return x + self.gain * (predicted + self.history) / 2 * self.calibrate(self.sea(x))
