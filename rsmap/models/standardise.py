"""What happens to a chip's grey levels before a network sees them, in training and mapping."""

import torch
from torch import Tensor, nn

from rsmap.core.scaling import STEPS_16_BIT, ZERO_16_BIT, Scaling, widened

LUMA = (0.299, 0.587, 0.114)
BINOMIAL = torch.tensor([1.0, 4, 6, 4, 1]) / 16


DARKEST = 0.01
"""Added to reflectance, so that the noise of the darkest water is not magnified."""
ROOT_MEAN, ROOT_SPREAD = 0.58, 0.08


class Standardise(nn.Module):
    """8-bit chips (batch, bands, 224, 224) to floats of about zero mean and unit spread."""

    mean: Tensor
    std: Tensor
    luma: Tensor
    blur: Tensor

    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        self.smooth_chroma = scaling.smooth_chroma
        buffers = {
            "mean": torch.tensor(scaling.mean)[:, None, None],
            "std": torch.tensor(scaling.std)[:, None, None],
            "luma": torch.tensor(LUMA)[:, None, None],
            "blur": torch.outer(BINOMIAL, BINOMIAL).repeat(3, 1, 1, 1),
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor, persistent=False)

    def forward(self, chips: Tensor) -> Tensor:
        x = chips.to(self.mean.dtype)
        if self.smooth_chroma:
            # JPEG training images have blurred colour and real scenes do not. Blurring both
            # leaves the network no way to tell them apart by colour noise.
            grey = (x * self.luma).sum(1, keepdim=True)
            chroma = nn.functional.pad(x - grey, (2, 2, 2, 2), mode="reflect")
            x = grey + nn.functional.conv2d(chroma, self.blur, groups=3)
        return (x - self.mean) / self.std


class StandardiseLevels(nn.Module):
    """16-bit chips of other values than reflectance, in proportion; then a flag for each optional
    band. Those have the others' mean and spread."""

    mean: Tensor
    std: Tensor

    def __init__(self, scaling: Scaling, inputs: int) -> None:
        super().__init__()
        self.needed_bands = len(scaling.mean)
        for name in ("mean", "std"):
            shares = torch.tensor(getattr(widened(scaling, inputs), name)) / 255
            self.register_buffer(name, shares[:, None, None], persistent=False)

    def forward(self, chips: Tensor) -> Tensor:
        levels = chips.float()
        values = (((levels - ZERO_16_BIT) / STEPS_16_BIT).clamp(0, 1) - self.mean) / self.std
        needed, present = self.needed_bands, levels[:, self.needed_bands :].clamp(max=1)
        if not present.shape[1]:
            return values
        return torch.cat([values[:, :needed], values[:, needed:] * present, present], 1)


class StandardiseReflectance(nn.Module):
    """16-bit chips to the fourth root of each band, then a flag for each optional band.

    Like a logarithm the root spreads dark ground and leaves room for snow, and it is quicker.
    """

    def __init__(self, needed_bands: int) -> None:
        super().__init__()
        self.needed_bands = needed_bands

    def forward(self, chips: Tensor) -> Tensor:
        levels = chips.float()
        present = levels.clamp(max=1)
        reflectance = (levels - ZERO_16_BIT).clamp(min=0) / STEPS_16_BIT
        roots = ((reflectance + DARKEST).sqrt().sqrt() - ROOT_MEAN) / ROOT_SPREAD
        return torch.cat([roots * present, present[:, self.needed_bands :]], 1)
