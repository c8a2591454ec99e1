"""Which layers can run in int8 without changing the map, and in which form."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from rsmap.models.int8 import PRODUCTS, is_product
from rsmap.models.scorer import ChipScorer
from rsmap.models.weights.file import RANGES, SPREADS

RANGE_CHIPS, TRIAL_CHIPS = 72, 6
"""The trial chips are kept out of the ranges, so that their error includes clipping."""
FEWEST_TOKENS = 49
"""A layer that sees fewer in a chip costs nothing, and too few chips would not show its range."""

Layers = Mapping[str, nn.Module]


def int8_tensors(
    scorer: ChipScorer, chips: np.ndarray, allowed: float, device: torch.device | str = "cpu"
) -> dict[str, np.ndarray]:
    """The ranges or spreads of each layer that is to run in int8, by their names in a file.

    `allowed` is an error in the log-odds of a cell's best two classes where they are close: a root
    mean square.
    """
    layers = {name: layer for name, layer in scorer.network.named_modules() if is_product(layer)}
    images = torch.from_numpy(chips).to(device)
    scorer.to(device)
    tensors, work = _measure(scorer, layers, images[TRIAL_CHIPS:])
    errors = _errors(scorer, {name: layers[name] for name in work}, tensors, images[:TRIAL_CHIPS])
    return {name: tensors[name].cpu().numpy() for name in _chosen(errors, work, allowed**2)}


def _chosen(errors: Mapping[str, float], work: Mapping[str, int], budget: float) -> list[str]:
    """First the layers that save most work for their error, each in its most exact form.

    What is left of the budget then buys fixed ranges, which are a little quicker than spreads.
    """

    def affordable(costs: dict[str, float]) -> list[str]:
        layers = sorted(costs, key=lambda layer: costs[layer] / work[layer])
        return layers[: (np.cumsum([costs[layer] for layer in layers]) <= budget).sum()]

    kinds = {layer: SPREADS if SPREADS + layer in errors else RANGES for layer in work}
    least = {layer: errors[kind + layer] for layer, kind in kinds.items()}
    taken = affordable(least)
    budget -= sum(least[layer] for layer in taken)
    fixed = affordable({layer: errors[RANGES + layer] - least[layer] for layer in taken})
    return [(RANGES if layer in fixed else kinds[layer]) + layer for layer in taken]


@torch.no_grad()
def _measure(
    scorer: ChipScorer, layers: Layers, images: Tensor
) -> tuple[dict[str, Tensor], dict[str, int]]:
    """Each layer's ranges and spreads, and its multiply-adds."""
    seen: dict[str, list[Tensor]] = defaultdict(list)
    tensors, work = {}, {}

    def note(name: str, layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        x = inputs[0].movedim(1, -1) if isinstance(layer, nn.Conv2d) else inputs[0]
        if len(tokens := x.flatten(0, -2)) >= FEWEST_TOKENS:
            seen[name].append(torch.stack([tokens.amin(0), tokens.amax(0), tokens.mean(0)]))
            work[name] = output.numel() * layer.get_parameter("weight")[0].numel()

    with _watching(layers, note):
        for image in images:
            scorer(image[None])
    for name, by_image in seen.items():
        lows, highs, means = torch.stack(by_image, 1)
        tensors[RANGES + name] = torch.stack([low := lows.amin(0), high := highs.amax(0)])
        if isinstance(layers[name], nn.Linear):
            tensors[SPREADS + name] = torch.stack([high - low, means.mean(0)])
    return tensors, work


def _errors(
    scorer: ChipScorer, layers: Layers, tensors: Mapping[str, Tensor], images: Tensor
) -> Mapping[str, float]:
    """The mean square error that each form of each layer adds to the log-odds, to first order.

    With a random sign on each cell, one backward pass gives it for them all.
    """
    errors: dict[str, float] = dict.fromkeys(tensors, 0.0)

    def note(name: str, layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        x, exact = inputs[0].detach(), output.detach().clone()
        channels = 1 if isinstance(layer, nn.Conv2d) else -1

        def add(gradient: Tensor) -> None:
            for kind, product in PRODUCTS.items():
                if (key := kind + name) in tensors:
                    moved = (gradient * (product(layer, tensors[key])(x) - exact)).sum(channels)
                    errors[key] += moved.square().sum().item() / len(images)

        output.register_hook(add)

    random = torch.Generator().manual_seed(0)
    with _watching(layers, note):
        for image in images:
            logits = scorer.logits(image[None].float().requires_grad_()) / scorer.temperature
            best, second = logits[0].flatten(1).topk(2, 0).values
            odds = best - second
            closeness = (odds.sigmoid() * (-odds).sigmoid()).detach().clamp(min=1e-9)
            signs = torch.randn(len(odds), generator=random).sign().to(odds.device)
            (odds @ (signs * closeness / closeness.norm())).backward()
    return errors


@contextmanager
def _watching(layers: Layers, note: Callable[..., None]) -> Iterator[None]:
    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_hook(partial(note, name)))
        yield
