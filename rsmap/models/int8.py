"""Matrix products in 8 bits: their numbers, and in torch the error that training measures."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rsmap.models.weights.file import RANGES, SPREADS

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


class Product(nn.Module):
    """A layer with its matrix rounded, for inputs that are counted in a `step` for each channel."""

    per_step: Tensor
    matrix: Tensor
    unit: Tensor
    bias: Tensor

    def __init__(self, layer: Any, step: Tensor) -> None:
        super().__init__()
        self.takes_maps = isinstance(layer, nn.Conv2d)
        self.stride, self.padding = (
            getattr(layer, "stride", (1, 1)),
            getattr(layer, "padding", (0, 0)),
        )
        weight = layer.weight.detach()
        weight = (weight if self.takes_maps else weight[..., None, None]) * step[:, None, None]
        # Without VNNI a CPU adds the products of neighbouring channels in 16 bits. No pair may
        # overflow them, and every CPU then gives the same sums.
        pairs = weight.unflatten(1, (-1, 2))
        largest = torch.maximum(pairs.relu().sum(2), (-pairs).relu().sum(2))
        unit = largest.amax((1, 2, 3), keepdim=True).clamp(min=1e-20) / 127
        bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.detach().clone()
        self.register_buffer("per_step", self._by_channel(1 / step))
        self.register_buffer("matrix", (weight / unit).round().to(torch.int8))
        self.register_buffer("unit", unit)
        self.register_buffer("bias", bias)

    def _by_channel(self, values: Tensor) -> Tensor:
        return values[:, None, None] if self.takes_maps else values

    def _times(self, steps: Tensor) -> Tensor:
        """What the rounded matrix makes of an input that is the same everywhere."""
        return (self.matrix * self.unit).sum((2, 3)) @ steps

    def _multiply(self, levels: Tensor, bias: Tensor | None = None) -> Tensor:
        levels = torch.fake_quantize_per_tensor_affine(levels, 1.0, 0, 0, LEVELS)
        weight = self.matrix.float() * self.unit
        if self.takes_maps:
            return nn.functional.conv2d(levels, weight, bias, self.stride)
        return nn.functional.linear(levels, weight[..., 0, 0], bias)


class FixedProduct(Product):
    """`ranges` holds the lowest and the highest value of each input channel."""

    zero: Tensor

    def __init__(self, layer: Any, ranges: Tensor) -> None:
        low, high = ranges
        widest = (high - low).max().clamp(min=1e-6)
        step = HEADROOM * widest * _shares(high - low) ** (1 - EVENNESS) / LEVELS
        super().__init__(layer, step)
        zero = (LEVELS / 2 - (low + high) / 2 / step).round()
        self.register_buffer("zero", self._by_channel(zero))
        self.bias -= self._times(zero)

    def forward(self, x: Tensor) -> Tensor:
        if any(self.padding):  # before rounding, since zero is not level 0
            rows, columns = self.padding
            x = nn.functional.pad(x, (columns, columns, rows, rows))
        return self._multiply(x * self.per_step + self.zero, self.bias)


class TokenProduct(Product):
    """A linear layer that spreads each token over all the levels: less error, and no clipping.

    `spreads` holds the width of each input channel's range, and its mean.
    """

    per_lowest: Tensor

    def __init__(self, layer: Any, spreads: Tensor) -> None:
        width, mean = spreads
        # Halfway between the steps that suit the inputs best and those that suit the matrix.
        step = (_shares(width) / _shares(layer.weight.detach().norm(dim=0))).sqrt()
        super().__init__(layer, step)
        self.register_buffer("per_lowest", self._times(torch.ones_like(step)))
        # The matrix's rounding would move every token the same way, by its error on their mean.
        self.bias += layer.weight.detach() @ mean - self._times(mean / step)

    def forward(self, x: Tensor) -> Tensor:
        x = x * self.per_step
        lowest = x.amin(-1, keepdim=True)
        level = (x.amax(-1, keepdim=True) - lowest) / LEVELS + 1e-9
        levels = (x - lowest) * (1 / level)
        return self._multiply(levels) * level + (lowest * self.per_lowest + self.bias)


PRODUCTS = {RANGES: FixedProduct, SPREADS: TokenProduct}


def products_of(network: nn.Module, tensors: Mapping[str, np.ndarray]) -> dict[str, Product]:
    """For each layer that has ranges or spreads, by its name."""
    products = {}
    for name, own in tensors.items():
        kind, colon, layer = name.partition(":")
        make = PRODUCTS[kind + colon]
        products[layer] = make(network.get_submodule(layer), torch.from_numpy(own))
    return products


def _shares(sizes: Tensor) -> Tensor:
    """Of the largest. A channel that seemed all but unused may not be so in every scene."""
    return (sizes / sizes.max().clamp(min=1e-12)).clamp(min=0.01)
