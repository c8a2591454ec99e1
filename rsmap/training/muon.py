"""Muon (Jordan and others, 2024): each matrix moves along its orthogonalised momentum.

torch's and timm's move one matrix at a time, in bf16, which most CPUs only emulate. torch's also
takes no convolutions.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5
ADAM_STEP = 0.2
"""The usual size of AdamW's step as a share of its rate, so that both can use the same rate."""
NARROWEST = 8


def is_matrix(name: str, parameter: Tensor) -> bool:
    """Whether it mixes channels, as linear layers and all but depthwise convolutions do."""
    named = name.endswith((".weight", ".up", ".down"))
    return named and parameter.ndim > 1 and min(parameter.shape[:2]) >= NARROWEST


def orthogonalised(matrix: Tensor) -> Tensor:
    """Each of a stack of matrices, with all its singular values moved close to 1."""
    if matrix.shape[1] > matrix.shape[2]:
        return orthogonalised(matrix.mT).mT
    a, b, c = NEWTON_SCHULZ
    x = matrix / (matrix.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.AdamW):
    """Groups that are not marked `matrices` are left to AdamW."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            # Matrices of one shape move together, or a GPU would wait for each one's launches.
            alike = defaultdict(list)
            for parameter in group["params"] if group["matrices"] else ():
                if parameter.grad is not None:
                    alike[parameter.shape].append(parameter)
            for parameters in alike.values():
                self._move(parameters, group)
        return super().step(closure)

    def _move(self, parameters: list[Any], group: dict[str, Any]) -> None:
        inertia = group["betas"][0]
        ahead = []
        for parameter in parameters:
            state, gradient = self.state[parameter], parameter.grad.flatten(1)
            if not state:  # AdamW looks for a step in every state that it loads
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(gradient))
            ahead.append(gradient.lerp(state["momentum"].lerp_(gradient, 1 - inertia), inertia))
            parameter.grad = None
        directions = orthogonalised(torch.stack(ahead))
        size = group["lr"] * ADAM_STEP * max(directions.shape[1:]) ** 0.5
        for parameter, direction in zip(parameters, directions, strict=True):
            parameter.mul_(1 - group["lr"] * group["weight_decay"])
            parameter.sub_(direction.reshape(parameter.shape), alpha=size)
