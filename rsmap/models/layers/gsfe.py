"""Gradient-spatial feature enhancement of FG-Swin KANsformer (equations 10 to 14)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad

SOBEL_X = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]])


class Gsfe(nn.Module):
    """Weigh 1, 3 and 5 pixel convolutions and Sobel features, and add them to the image."""

    sobel: Tensor

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.scales = nn.ModuleList(
            nn.Conv2d(channels, width, size, padding=size // 2) for size in (1, 3, 5)
        )
        self.register_buffer("sobel", torch.stack([SOBEL_X, SOBEL_X.T]), persistent=False)
        self.edges = nn.Sequential(
            nn.Conv2d(2 * channels, 4 * width, 1),
            nn.ReLU(),
            nn.Conv2d(4 * width, width, 1),
            nn.ReLU(),
        )
        self.weighting = nn.Sequential(
            nn.Conv2d(4 * width, 4 * width, 1),
            nn.ReLU(),
            nn.Conv2d(4 * width, 4 * width, 1),
            nn.Sigmoid(),
        )
        self.fuse = nn.Conv2d(4 * width, channels, 1, bias=False)
        nn.init.zeros_(self.fuse.weight)

    def edge_kernel(self) -> Tensor:
        """Each channel's x and y gradient, then the first layer of `edges`, as one convolution."""
        first: Any = self.edges[0]
        mix = first.weight.unflatten(1, (-1, 2))
        return (mix * self.sobel).sum(2)

    def forward(self, x: Tensor) -> Tensor:
        # At full resolution each pass costs more than its arithmetic, so they are merged.
        convs: Any = self.scales
        kernels = [pad(conv.weight, [2 - conv.padding[0]] * 4) for conv in convs]
        scales = conv2d(x, torch.cat(kernels), torch.cat([conv.bias for conv in convs]), padding=2)
        layers: Any = list(self.edges)
        edges = conv2d(x, self.edge_kernel(), layers[0].bias, padding=1)
        for layer in layers[1:]:
            edges = layer(edges)
        features = torch.cat([scales, edges], dim=1)
        return x + self.fuse(self.weighting(features) * features)
