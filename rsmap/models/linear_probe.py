"""A trained network with a new legend: any bands in, and a new head on its features."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rsmap.core.choices import CELLS
from rsmap.core.scaling import Scaling
from rsmap.models.classifier import Classifier, DenseHead
from rsmap.models.layers.metaformer import on_tokens
from rsmap.models.standardise import Standardise
from rsmap.models.weights.info import WeightsInfo


class Colours(nn.Module):
    """Mixes any number of standardised bands into the colours that the network knows."""

    def __init__(self, bands: int, scaling: Scaling) -> None:
        super().__init__()
        self.mix = nn.Conv2d(bands, len(scaling.mean), 1)
        self.standardise = Standardise(scaling)

    def forward(self, bands: Tensor) -> Tensor:
        return self.standardise(255 * self.mix(bands).clamp(0, 1))


class LinearProbe(nn.Module):
    """A linear layer over every feature map. The head that it replaces still finds cloud."""

    def __init__(self, channels: Sequence[int], classes: int, cloud: DenseHead | None) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv2d(size, classes, 1) for size in channels)
        self.cloud = cloud

    @staticmethod
    def normalised(features: Tensor) -> Tensor:
        return on_tokens(lambda x: nn.functional.layer_norm(x, x.shape[-1:]), features)

    @staticmethod
    def on_cells(maps: Tensor) -> Tensor:
        if maps.shape[-1] > CELLS:
            return nn.functional.avg_pool2d(maps, maps.shape[-1] // CELLS)
        return nn.functional.interpolate(maps, (CELLS, CELLS), mode="bilinear")

    def forward(self, stages: Sequence[Tensor]) -> Tensor:
        pairs = zip(self.layers, stages, strict=True)
        by_stage = [self.on_cells(layer(self.normalised(x))) for layer, x in pairs]
        logits = torch.stack(by_stage).sum(0)
        if self.cloud is None:
            return logits
        return torch.cat([logits.log_softmax(1), self.cloud_odds(self.cloud(stages))], 1)

    @staticmethod
    def cloud_odds(logits: Tensor) -> Tensor:
        return logits[:, -1:] - logits[:, :-1].logsumexp(1, keepdim=True)


def with_linear_probe(network: Classifier, info: WeightsInfo) -> Classifier:
    """Refit, in place, the dense network that weights trained on labels started from."""
    if info.from_labels:
        cloud = network.head if info.cloud_output and isinstance(network.head, DenseHead) else None
        network.colours = Colours(len(info.bands), info.from_labels.colours)
        network.head = LinearProbe(network.encoder.channels, len(info.classes), cloud)
    return network
