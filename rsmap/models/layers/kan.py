"""Kolmogorov-Arnold layers (FG-Swin KANsformer, equations 15 to 18)."""

import torch
from torch import Tensor, nn

from rsmap.models.layers.spline import ORDER, power_form, spline_basis, spline_curve


class FullSpline(nn.Module):
    """A spline of its own on every edge: equation 17 as published."""

    def __init__(self, inputs: int, outputs: int, grid: int) -> None:
        super().__init__()
        self.grid = grid
        self.weight = nn.Parameter(torch.zeros(outputs, inputs * (grid + ORDER)))

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(spline_basis(x, self.grid).flatten(-2), self.weight)


class LowRankSpline(nn.Module):
    """Equation 17 with W[o, i, k] = sum over r of up[o, r] down[r, i] coefficients[k, i].

    Summing over k first leaves one curve an input, so the basis, which is what makes a KAN slow,
    never reaches memory.
    """

    to_terms: Tensor

    def __init__(self, inputs: int, outputs: int, grid: int, rank: int) -> None:
        super().__init__()
        self.coefficients = nn.Parameter(torch.randn(grid + ORDER, inputs))
        self.down = nn.Linear(inputs, rank, bias=False)
        self.up = nn.Linear(rank, outputs, bias=False)
        nn.init.zeros_(self.up.weight)
        self.register_buffer("to_terms", power_form(grid), persistent=False)
        self.curve = spline_curve  # a back end may swap in a fused copy

    def terms(self) -> Tensor:
        # Not a matrix product, which autocast would round to half precision.
        return (self.to_terms[..., None] * self.coefficients).sum(1)

    def forward(self, x: Tensor) -> Tensor:
        return self.up(self.down(self.curve(x, self.terms())))


class KanLayer(nn.Module):
    """alpha * base(activation(x)) + beta * spline(x), with the grid over [-reach, reach].

    A rank of 0 keeps the whole spline matrix.
    """

    def __init__(
        self, base: nn.Linear, activation: nn.Module, grid: int, rank: int, reach: float
    ) -> None:
        super().__init__()
        shape = base.in_features, base.out_features
        self.activation = activation
        self.base = base
        self.spline = LowRankSpline(*shape, grid, rank) if rank else FullSpline(*shape, grid)
        self.reach = reach
        self.alpha = nn.Parameter(torch.ones(()))
        self.beta = nn.Parameter(torch.ones(()))

    def forward(self, x: Tensor) -> Tensor:
        return self.alpha * self.base(self.activation(x)) + self.beta * self.spline(x / self.reach)


class Kan(nn.Module):
    """Two KAN layers that start as the MLP whose matrices they are given."""

    def __init__(self, fc1: nn.Linear, fc2: nn.Linear, grid: int, rank: int, reach: float) -> None:
        super().__init__()
        self.fc1 = KanLayer(fc1, nn.Identity(), grid, rank, reach)
        self.fc2 = KanLayer(fc2, nn.GELU(), grid, rank, reach)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(self.fc1(x))


def spline_l1(network: nn.Module) -> Tensor:
    """The paper's penalty: mean magnitude of the spline weights, not of the activations."""
    splines = (m for m in network.modules() if isinstance(m, FullSpline | LowRankSpline))
    magnitudes = [weight.abs().mean() for spline in splines for weight in spline.parameters()]
    return torch.stack(magnitudes).mean() if magnitudes else torch.zeros(())
