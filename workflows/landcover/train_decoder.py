"""Train the decoder alone, on a CPU: `python train_decoder.py FOLDER RECIPE START OUTPUT`.

The encoder stays as START has it, so its features are computed once for each chip, and the decoder
sees many crops of that chip. With a GPU, `rsmap train` trains the whole network, and does better.
"""

import logging
import sys
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset, default_collate

from rsmap.core.choices import CHIP, RGB
from rsmap.core.scaling import ZERO_16_BIT
from rsmap.models.layers.metaformer import on_tokens
from rsmap.models.segmenter import PixelDecoder, resized
from rsmap.models.weights.registry import find_weights
from rsmap.training.labelled_chip import Batch
from rsmap.training.loop import validated, write_trained
from rsmap.training.recipe import read_recipe
from rsmap.training.run import Run
from rsmap.training.segmentation.plan import SegmentationPlan, plan_segmentation
from rsmap.training.steps import take_steps

CROP, STRIDE = 128, 8
CROPS_PER_CHIP, FIRST_CHIPS, HELD_CHIPS = 64, 48, 800
KEPT_BANDS = {3: 0.27, 4: 0.03, 6: 0.05, 9: 0.65}
"""The encoder sees the first three alone, so a crop can lose any others."""
GAIN_SPREAD, BAND_GAIN_SPREAD = 0.04, 0.015


class Crops(Dataset[tuple[Tensor, ...]]):
    """Levels, labels, the crop's corner on the decoder's coarsest grid, and its chip's features."""

    def __init__(self, plan: SegmentationPlan, run: Run) -> None:
        self.plan, self.scorer, self.layouts = plan, run.scorer, plan.training_chips()
        self.chips: deque[tuple[Tensor, ...]] = deque(maxlen=HELD_CHIPS)
        self.made, self.rng = 0, np.random.default_rng(plan.recipe.seed)

    @torch.no_grad()
    def add_chip(self) -> None:
        layout = default_collate([self.layouts[self.made]])
        levels, shares, *_ = self.plan.on_device(layout, self.scorer.device, training=True)
        image = resized(self.scorer.standardise(levels)[:, : len(RGB)], CHIP)
        stages = (x[0].half() for x in self.scorer.network.encoder.eval()(image))
        self.chips.append((levels[0], (255 * shares[0]).round().byte(), *stages))
        self.made += 1

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        while self.made < FIRST_CHIPS + index // CROPS_PER_CHIP:
            self.add_chip()
        levels, labels, *stages = self.chips[self.rng.integers(len(self.chips))]
        corner = self.rng.integers((levels.shape[-1] - CROP) // STRIDE + 1, size=2)
        crop = np.s_[:, *(slice(start, start + CROP) for start in STRIDE * corner)]
        spreads = BAND_GAIN_SPREAD * torch.randn(len(levels), 1, 1) + GAIN_SPREAD * torch.randn(())
        varied = ((levels[crop] - ZERO_16_BIT) * spreads.exp() + ZERO_16_BIT).clamp(min=1)
        varied *= levels[crop] > 0
        varied[self.rng.choice([*KEPT_BANDS], p=[*KEPT_BANDS.values()]) :] = 0
        return varied, labels[crop] / 255, torch.from_numpy(corner), *stages


class FromFeatures(nn.Module):
    def __init__(self, decoder: PixelDecoder) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, bands: Tensor, corners: Tensor, *stages: Tensor) -> Tensor:
        pairs, side = zip(self.decoder.projections, stages, strict=True), CROP // STRIDE
        whole = sum(resized(on_tokens(own, x.float()), 2 * CHIP // STRIDE) for own, x in pairs)
        crops = [x[:, y : y + side, z : z + side] for x, (y, z) in zip(whole, corners, strict=True)]
        details = self.decoder.details(bands.contiguous(memory_format=torch.channels_last))
        return self.decoder.decode(details, torch.stack(crops))


class CropPlan:
    """A plan whose training batches are ready, and that validates on whole chips as before."""

    def __init__(self, plan: SegmentationPlan, crops: Crops) -> None:
        self.whole, self.crops = plan, crops

    def __getattr__(self, name: str) -> object:
        return getattr(self.whole, name)

    def training_chips(self) -> Crops:
        return self.crops

    def on_device(self, batch: Sequence[Tensor], device: torch.device, training: bool) -> Batch:
        if not training:
            return self.whole.on_device(batch, device, training)
        levels, shares, *features = batch
        return levels, shares, torch.empty(len(levels), 0, 4), *features


def main(folder: str, recipe_path: str, start_name: str, output: str) -> None:
    recipe = read_recipe(Path(recipe_path))
    start = find_weights(start_name, recipe.model)
    plan = plan_segmentation(Path(folder), recipe, start)
    run = Run(plan, "cpu", "auto")
    run.start_from(start)
    if run.scorer.network.head.colours.weight.any():
        sys.exit(f"The encoder of {start_name} sees more than three bands. Use `rsmap train`.")
    run.scorer.network.encoder.requires_grad_(False)
    run.plan, run.stepped = CropPlan(plan, Crops(plan, run)), FromFeatures(run.scorer.network.head)
    take_steps(run, None, lambda done, steps: print(f"Step {done} of {steps}", end="\r"))
    print(write_trained(run, plan, validated(plan.info, run.history[-1]), Path(output)).scores)


if __name__ == "__main__":
    logging.basicConfig(level="INFO", format="%(message)s")
    main(*sys.argv[1:])
