"""Matrix products in 8 bits, written so that OpenVINO runs them on its integer kernels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

LEVELS = 255
HEADROOM = 1.15
"""Real scenes go a little past the measured ranges, and clipping costs more than rounding."""
EVENNESS = 0.4
"""0 gives each channel a step of its own range, which coarsens the matrix; 1 gives all the same."""
NARROWEST = 32


def is_product(layer: nn.Module) -> bool:
    """Whether it is a linear layer or an ungrouped convolution that is wide enough to gain."""
    if not isinstance(layer, nn.Linear | nn.Conv2d) or getattr(layer, "groups", 1) > 1:
        return False
    outputs, inputs = layer.weight.shape[:2]
    return min(inputs, outputs) >= NARROWEST and inputs % 2 == 0


class Int8Product(nn.Module):
    """`ranges` holds the lowest and the highest value of each input channel."""

    per_level: Tensor
    zero: Tensor
    matrix: Tensor
    unit: Tensor
    bias: Tensor

    def __init__(self, layer: Any, ranges: Tensor) -> None:
        super().__init__()
        self.takes_maps = isinstance(layer, nn.Conv2d)
        self.stride, self.padding = getattr(layer, "stride", 1), getattr(layer, "padding", (0, 0))
        low, high = ranges
        widest = (high - low).max().clamp(min=1e-6)
        share = ((high - low) / widest).clamp(min=0.01)
        step = HEADROOM * widest * share ** (1 - EVENNESS) / LEVELS
        zero = (LEVELS / 2 - (low + high) / 2 / step).round()

        weight = layer.weight.detach()
        weight = (weight if self.takes_maps else weight[..., None, None]) * step[:, None, None]
        # Without VNNI a CPU adds the products of neighbouring channels in 16 bits. No pair may
        # overflow them, and every CPU then gives the same sums.
        pairs = weight.unflatten(1, (-1, 2))
        largest = torch.maximum(pairs.relu().sum(2), (-pairs).relu().sum(2))
        unit = largest.amax((1, 2, 3), keepdim=True).clamp(min=1e-20) / 127
        matrix = (weight / unit).round()
        bias = 0 if layer.bias is None else layer.bias.detach()

        shape = (-1, 1, 1) if self.takes_maps else (-1,)
        self.register_buffer("per_level", (1 / step).view(shape))
        self.register_buffer("zero", zero.view(shape))
        self.register_buffer("matrix", matrix.to(torch.int8))
        self.register_buffer("unit", unit)
        self.register_buffer("bias", bias - (matrix * unit).sum((2, 3)) @ zero)

    def forward(self, x: Tensor) -> Tensor:
        if any(self.padding):  # before rounding, since zero is not level 0
            rows, columns = self.padding
            x = nn.functional.pad(x, (columns, columns, rows, rows))
        levels = x * self.per_level + self.zero
        levels = torch.fake_quantize_per_tensor_affine(levels, 1.0, 0, 0, LEVELS)
        weight = self.matrix.float() * self.unit
        if self.takes_maps:
            return nn.functional.conv2d(levels, weight, self.bias, self.stride)
        # On AVX2 an integer convolution is twice as fast as an integer linear layer.
        row = levels.reshape(1, 1, -1, x.shape[-1]).permute(0, 3, 1, 2)
        row = nn.functional.conv2d(row, weight, self.bias)
        return row.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


def quantise(network: nn.Module, ranges: Mapping[str, np.ndarray]) -> None:
    """Replace, in place, each layer that has ranges."""
    for name, own in ranges.items():
        network.set_submodule(name, Int8Product(network.get_submodule(name), torch.from_numpy(own)))
