"""Which layers can run in int8 without changing the map, and the ranges of their inputs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from rsmap.models.int8 import Int8Product, is_product
from rsmap.models.trained import ChipScorer

RANGE_CHIPS, TRIAL_CHIPS = 72, 6
"""The trial chips are kept out of the ranges, so that their error includes clipping."""
FEWEST_TOKENS = 49
"""A layer that sees fewer in a chip costs nothing, and too few chips would not show its range."""

Layers = Mapping[str, nn.Module]


def int8_ranges(scorer: ChipScorer, chips: np.ndarray, allowed: float) -> dict[str, np.ndarray]:
    """For the layers that save the most work for their error, until `allowed` is spent.

    The error is in the log-odds of a cell's best two classes where they are close: a root mean
    square.
    """
    layers = {name: layer for name, layer in scorer.network.named_modules() if is_product(layer)}
    images = torch.from_numpy(chips)
    ranges, work = _measure(scorer, layers, images[TRIAL_CHIPS:])
    errors = _errors(scorer, {name: layers[name] for name in ranges}, ranges, images[:TRIAL_CHIPS])
    names = sorted(ranges, key=lambda name: errors[name] / work[name])
    spent = np.cumsum([errors[name] for name in names])
    return {name: ranges[name].numpy() for name in names[: (spent <= allowed**2).sum()]}


@torch.no_grad()
def _measure(
    scorer: ChipScorer, layers: Layers, images: Tensor
) -> tuple[dict[str, Tensor], dict[str, int]]:
    """Each layer's ranges, and its multiply-adds."""
    ranges: dict[str, Tensor] = {}
    work = {}

    def note(name: str, layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        x = inputs[0].movedim(1, -1) if isinstance(layer, nn.Conv2d) else inputs[0]
        if len(tokens := x.flatten(0, -2)) >= FEWEST_TOKENS:
            seen = torch.cat([tokens, ranges.get(name, tokens[:1])])
            ranges[name] = torch.stack([seen.amin(0), seen.amax(0)])
            work[name] = output.numel() * layer.get_parameter("weight")[0].numel()

    with _watching(layers, note):
        for image in images:
            scorer(image[None])
    return ranges, work


def _errors(
    scorer: ChipScorer, layers: Layers, ranges: Mapping[str, Tensor], images: Tensor
) -> Mapping[str, float]:
    """The mean square error that each layer adds to the log-odds, to first order.

    With a random sign on each cell, one backward pass gives it for every layer.
    """
    errors: dict[str, float] = dict.fromkeys(layers, 0.0)
    rounded = {name: Int8Product(layer, ranges[name]) for name, layer in layers.items()}

    def note(name: str, layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        error = rounded[name](inputs[0].detach()) - output.detach()
        channels = 1 if isinstance(layer, nn.Conv2d) else -1

        def add(gradient: Tensor) -> None:
            errors[name] += (gradient * error).sum(channels).square().sum().item() / len(images)

        output.register_hook(add)

    random = torch.Generator().manual_seed(0)
    with _watching(layers, note):
        for image in images:
            logits = scorer.logits(image[None].float().requires_grad_()) / scorer.temperature
            best, second = logits[0].flatten(1).topk(2, 0).values
            odds = best - second
            closeness = (odds.sigmoid() * (-odds).sigmoid()).detach().clamp(min=1e-9)
            signs = torch.randn(len(odds), generator=random).sign()
            (odds @ (signs * closeness / closeness.norm())).backward()
    return errors


@contextmanager
def _watching(layers: Layers, note: Callable[..., None]) -> Iterator[None]:
    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_hook(partial(note, name)))
        yield
