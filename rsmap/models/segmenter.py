"""Semantic segmentation: a paper's network as the encoder, and a light decoder for each pixel."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate

from rsmap.core.choices import CHIP, RGB
from rsmap.models.classifier import Encoder
from rsmap.models.layers.metaformer import on_tokens

WIDTHS = 16, 32, 48, 64
"""Channels at strides 1, 2, 4 and 8. Few at full resolution, where each costs the most."""


def convolution(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def resized(maps: Tensor, side: int) -> Tensor:
    if maps.shape[-1] > side:
        return avg_pool2d(maps, maps.shape[-1] // side)
    return maps if maps.shape[-1] == side else interpolate(maps, (side, side), mode="bilinear")


class PixelDecoder(nn.Module):
    """A small U-Net on the scene's own bands, whose bottom takes in the encoder's features."""

    def __init__(self, inputs: int, channels: Sequence[int], outputs: int) -> None:
        super().__init__()
        full, half, quarter, eighth = WIDTHS
        self.down = nn.ModuleList(
            [
                nn.Sequential(convolution(inputs, half), convolution(half, full)),
                nn.Sequential(convolution(full, half, 2, 2), convolution(half, half)),
                convolution(half, quarter, 3, 2),
                convolution(quarter, eighth, 3, 2),
            ]
        )
        self.colours = nn.Conv2d(half, len(RGB), 1)
        """Lets the encoder, whose backbone takes three channels, see the other bands too."""
        for parameter in self.colours.parameters():
            nn.init.zeros_(parameter)
        self.projections = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(size), nn.Linear(size, eighth)) for size in channels
        )
        self.bottom = convolution(eighth, eighth, 3)
        self.narrow = nn.ModuleList(
            nn.Conv2d(wide, narrow, 1)
            for wide, narrow in ((eighth, quarter), (quarter, half), (half, full))
        )
        self.up = nn.ModuleList(
            [convolution(quarter, quarter, 3), convolution(half, half, 3), convolution(full, half)]
        )
        self.score = nn.Conv2d(half, outputs, 1)

    def details(self, bands: Tensor) -> list[Tensor]:
        """Features of the bands at each stride."""
        levels = [bands]
        for layer in self.down:
            levels.append(layer(levels[-1]))
        return levels[1:]

    def forward(self, details: Sequence[Tensor], stages: Sequence[Tensor]) -> Tensor:
        pairs, side = zip(self.projections, stages, strict=True), details[-1].shape[-1]
        return self.decode(details, *(resized(on_tokens(*pair), side) for pair in pairs))

    def decode(self, details: Sequence[Tensor], *projected: Tensor) -> Tensor:
        *finer, x = details
        x = self.bottom(sum(projected, x))
        for narrow, up, own in zip(self.narrow, self.up, reversed(finer), strict=True):
            x = up(resized(narrow(x), own.shape[-1]) + own)
        return self.score(x)


def encoder_image(decoder: PixelDecoder, bands: Tensor, details: Sequence[Tensor]) -> Tensor:
    return resized(bands[:, : len(RGB)], CHIP) + resized(decoder.colours(details[1]), CHIP)


class Segmenter(nn.Module):
    """Standardised bands (batch, inputs, side, side) in, logits for each pixel out.

    The first three inputs are red, green and blue. A chip of 448 pixels is halved for the encoder,
    which then covers four times the ground for the same work. Without an encoder it is the
    ablation that shows what one adds.
    """

    def __init__(self, encoder: Encoder | None, inputs: int, outputs: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = PixelDecoder(inputs, encoder.channels if encoder else (), outputs)

    def class_tensors(self) -> list[str]:
        """Names of the tensors that score the classes, which other classes cannot reuse."""
        return [name for name, _ in self.head.score.named_parameters("head.score")]

    def forward(self, bands: Tensor) -> Tensor:
        details = self.head.details(bands.contiguous(memory_format=torch.channels_last))
        if self.encoder is None:
            return self.head(details, ())
        return self.head(details, self.encoder(encoder_image(self.head, bands, details)))
