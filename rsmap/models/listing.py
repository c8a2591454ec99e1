"""The networks' sizes and their shipped weights, as `rsmap models` lists them."""

from typing import Any

import torch

from rsmap.models.factory import ENCODERS, create_model
from rsmap.models.weights.registry import shipped_weights

PAPER_CLASSES = 21
"""UC Merced's. The head is too small a part of any network for the count to matter."""


def count_parameters(name: str, **options: Any) -> int:
    with torch.device("meta"):
        network = create_model(name, PAPER_CLASSES, **options)
    return sum(parameter.numel() for parameter in network.parameters())


def list_models() -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "title": encoder.title,
            "parameters": count_parameters(name),
            "paper_parameters": count_parameters(name, **encoder.paper_options),
            "weights": {label: w.info.scores for label, w in shipped_weights(name).items()},
        }
        for name, encoder in ENCODERS.items()
    ]
