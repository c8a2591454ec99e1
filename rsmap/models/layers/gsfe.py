"""Gradient-spatial feature enhancement of FG-Swin KANsformer (equations 10 to 14)."""

import torch
from torch import Tensor, nn

SOBEL_X = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]])


class Gsfe(nn.Module):
    """Weigh 1, 3 and 5 pixel convolutions and Sobel features, and add them to the image."""

    sobel: Tensor

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.scales = nn.ModuleList(
            nn.Conv2d(channels, width, size, padding=size // 2) for size in (1, 3, 5)
        )
        sobel = torch.stack([SOBEL_X, SOBEL_X.T]).repeat(channels, 1, 1)[:, None]
        self.register_buffer("sobel", sobel, persistent=False)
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

    def gradients(self, x: Tensor) -> Tensor:
        """The x and y gradient of each channel in turn."""
        return nn.functional.conv2d(x, self.sobel, padding=1, groups=len(self.sobel) // 2)

    def forward(self, x: Tensor) -> Tensor:
        branches = [*(scale(x) for scale in self.scales), self.edges(self.gradients(x))]
        features = torch.cat(branches, dim=1)
        return x + self.fuse(self.weighting(features) * features)
