"""Cubic B-splines on a uniform grid over [-1, 1], in forms that compilers fuse.

A grid of G intervals has G + 3 basis functions. Inputs are clamped to the grid, so a spline
holds its end value beyond it.
"""

import torch
from torch import Tensor

ORDER = 3


def spline_basis(x: Tensor, grid: int) -> Tensor:
    """Evaluate every basis function at `x`, along a new last axis."""
    centres = torch.arange(grid + ORDER, dtype=x.dtype, device=x.device) - 1
    distance = ((x.clamp(-1, 1).unsqueeze(-1) + 1) * (grid / 2) - centres).abs()
    return ((2 - distance).relu() ** 3 - 4 * (1 - distance).relu() ** 3) / 6


def power_form(grid: int) -> Tensor:
    """The matrix that turns B-spline coefficients into the terms that `spline_curve` takes."""
    # Both families span the same space, so the fit is exact.
    x = torch.linspace(-1, 1, 8 * grid, dtype=torch.float64, device="cpu")
    unit_terms = torch.eye(grid + ORDER, dtype=torch.float64, device="cpu")
    powers = spline_curve(x[:, None], unit_terms)
    return torch.linalg.lstsq(powers, spline_basis(x, grid)).solution.float()


def spline_curve(x: Tensor, terms: Tensor) -> Tensor:
    """Evaluate one spline for each channel of `x` without building the basis.

    `terms` has a column a channel: a cubic polynomial, then one truncated cube for each inner knot.
    """
    grid = len(terms) - ORDER
    x = x.clamp(-1, 1)
    y = ((terms[3] * x + terms[2]) * x + terms[1]) * x + terms[0]
    for index in range(1, grid):
        knot = 2 * index / grid - 1
        # Cubes that grow away from zero stay small, so half precision loses little to cancellation.
        past = (x - knot if knot >= 0 else knot - x).relu()
        y = y + past * past * past * terms[ORDER + index]
    return y
