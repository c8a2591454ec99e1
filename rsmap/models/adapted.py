"""A pixel head that was fitted to the features of other weights, whose encoder it keeps."""

from typing import Self

import torch
from torch import Tensor, nn

from rsmap.core.choices import CHIP
from rsmap.models.classifier import DenseHead, Encoder
from rsmap.models.linear_probe import Colours, LinearProbe
from rsmap.models.segmenter import PixelDecoder, Segmenter, encoder_image, resized
from rsmap.models.weights.info import WeightsInfo


class AdaptedSegmenter(Segmenter):
    """Nothing that the new decoder learns changes what the encoder sees, so that training can
    compute the encoder's features once.

    `start` is the head of the weights that it started from, and still finds cloud. If that is a
    pixel decoder it also makes the encoder's image. Otherwise `colours` does, from any bands.
    """

    encoder: Encoder

    def __init__(self, encoder: Encoder, inputs: int, info: WeightsInfo) -> None:
        super().__init__(encoder, inputs, len(info.classes))
        del self.head.colours
        assert info.from_labels
        self.finds_cloud, outputs = info.cloud_output, info.from_labels.start_outputs
        self.start: PixelDecoder | DenseHead | None = None
        if info.from_labels.keeps_decoder:
            self.start = PixelDecoder(inputs, encoder.channels, outputs)
        else:
            self.colours = Colours(inputs, info.from_labels.colours)
            self.start = DenseHead(encoder.channels, outputs) if info.cloud_output else None
        if self.start:
            self.start.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.start:
            self.start.eval()
        return self

    def encode(self, bands: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The encoder's stages, and the details that the start's decoder found, if it has one."""
        if not isinstance(self.start, PixelDecoder):
            return self.encoder(self.colours(resized(bands, CHIP))), []
        details = self.start.details(bands)
        return self.encoder(encoder_image(self.start, bands, details)), details

    def forward(self, bands: Tensor, features: Tensor | None = None) -> Tensor:
        """`features` stand in for the encoder: all its stages, normalised, at a stride of 8."""
        bands = bands.contiguous(memory_format=torch.channels_last)
        if features is not None:
            return self.head.decode(self.head.details(bands), self._projected(features))
        stages, details = self.encode(bands)
        logits = self.head(self.head.details(bands), stages)
        if not (self.finds_cloud and self.start):
            return logits
        cloud = LinearProbe.cloud_odds(
            self.start(details, stages) if details else self.start(stages)
        )
        return torch.cat([logits.log_softmax(1), resized(cloud, logits.shape[-1])], 1)

    def _projected(self, features: Tensor) -> Tensor:
        """Past its normalising each projection is linear, so all are one product, in any order
        with resizing."""
        matrices, biases = [], []
        for norm, linear in map(nn.Module.children, self.head.projections):
            matrices.append(linear.get_parameter("weight") * norm.get_parameter("weight"))
            biases.append(linear(norm.bias))
        product = nn.functional.linear(features, torch.cat(matrices, 1), torch.stack(biases).sum(0))
        return product.permute(0, 3, 1, 2)
