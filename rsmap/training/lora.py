"""Fine-tuning a backbone by LoRA updates, so that a weights file holds only the difference."""

import numpy as np
import torch
from torch import Tensor, nn

from rsmap.models.weights.file import LORA_DOWN, LORA_UP


class UpdatedLinear(nn.Module):
    """A linear layer whose matrix is frozen, plus `up @ down`."""

    def __init__(self, linear: nn.Linear, rank: int) -> None:
        super().__init__()
        self.weight = linear.weight.requires_grad_(False)
        self.bias = linear.bias
        self.down = nn.Parameter(torch.randn(rank, linear.in_features) / linear.in_features**0.5)
        self.up = nn.Parameter(torch.zeros(linear.out_features, rank))

    def forward(self, x: Tensor) -> Tensor:
        # Multiplying the factors out would cost the whole matrix's gradient.
        return nn.functional.linear(x, self.weight, self.bias) + x @ self.down.T @ self.up.T


def add_updates(network: nn.Module, pretrained: set[str], rank: int) -> None:
    """Freeze each linear layer whose matrix is named in `pretrained`, and give it an update."""
    for name, module in list(network.named_modules()):
        if isinstance(module, nn.Linear) and f"{name}.weight" in pretrained:
            network.set_submodule(name, UpdatedLinear(module, rank))


def trained_tensors(network: nn.Module) -> dict[str, np.ndarray]:
    """Everything that training may change, under the names of the weights format."""
    tensors = network.state_dict()
    for name, module in network.named_modules():
        if isinstance(module, UpdatedLinear):
            del tensors[f"{name}.weight"]
            tensors[f"{name}.weight{LORA_UP}"] = tensors.pop(f"{name}.up")
            tensors[f"{name}.weight{LORA_DOWN}"] = tensors.pop(f"{name}.down")
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}


def load_trained(network: nn.Module, tensors: dict[str, np.ndarray]) -> None:
    """The reverse of `trained_tensors`."""
    state = {}
    for name, array in tensors.items():
        own = name.replace(f"weight{LORA_UP}", "up").replace(f"weight{LORA_DOWN}", "down")
        state[own] = torch.from_numpy(array)
    network.load_state_dict(state, strict=False)
