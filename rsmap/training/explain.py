"""Where a network looks (Grad-CAM), and how it arranges images (t-SNE of its features)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rsmap.core.choices import CHIP
from rsmap.models.scorer import ChipScorer, as_cells


class Explained(NamedTuple):
    heat: np.ndarray
    """(224, 224), from 0 to 1."""
    label: int
    probability: float


def grad_cam(
    scorer: ChipScorer, chip: np.ndarray, classes: int, label: int | None = None
) -> Explained:
    """Selvaraju and others (2017), for the likeliest class unless one is given.

    It weighs each feature map that the head takes. A head that takes only a class token has none,
    and then the map is of the tokens that the last block attends to.
    """
    encoder, device = scorer.network.encoder, scorer.device
    image = scorer.standardise(torch.from_numpy(chip[None]).to(device))
    watched: list[Tensor] = []

    def watch(features: Tensor) -> Tensor:
        watched.append(features.detach().requires_grad_())
        return watched[-1]

    if layer := encoder.last_tokens():
        with layer.register_forward_hook(lambda _layer, _inputs, tokens: watch(tokens)):
            logits = scorer.network(image)
    else:
        logits = scorer.network.head([watch(stage) for stage in scorer.network.stages(image)])
    cells = as_cells(logits)[0, :classes]
    probabilities = (cells.detach() / scorer.temperature).softmax(0).mean((1, 2))
    label = int(probabilities.argmax()) if label is None else label
    # Raising every class alike changes no probability, so only the lead over the rest counts.
    (cells[label].mean() - cells.mean()).backward()
    heat = image.new_zeros(CHIP, CHIP)
    for features in watched:
        if features.grad is not None:
            heat += _weighed(_as_map(features.detach()), _as_map(features.grad))
    heat = heat.relu() / heat.max().clamp(min=1e-20)
    return Explained(heat.cpu().numpy(), label, float(probabilities[label]))


def _as_map(features: Tensor) -> Tensor:
    if features.ndim == 4:
        return features
    side = round((features.shape[1] - 1) ** 0.5)
    return features[:, 1:].transpose(1, 2).unflatten(2, (side, side))


def _weighed(features: Tensor, gradients: Tensor) -> Tensor:
    # A sum of the gradients, not their mean, so that maps of different sizes add fairly.
    weighed = (features * gradients.sum((2, 3), keepdim=True)).sum(1, keepdim=True)
    return torch.nn.functional.interpolate(weighed, (CHIP, CHIP), mode="bilinear")[0, 0]


@torch.no_grad()
def final_features(scorer: ChipScorer, chips: Sequence[np.ndarray]) -> np.ndarray:
    batch = torch.from_numpy(np.stack(chips)).to(scorer.device)
    return scorer.network.stages(scorer.standardise(batch))[-1].mean((2, 3)).cpu().numpy()


def embed(features: np.ndarray) -> np.ndarray:
    """(images, 2), and the same every time."""
    from sklearn.manifold import TSNE

    perplexity = min(30, (len(features) - 1) / 3)
    return TSNE(perplexity=perplexity, random_state=0).fit_transform(features)
