"""CSAT: channel and spatial attention on each patch, then a Vision Transformer."""

from itertools import product
from typing import Any, Literal

import torch
from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn
from torch import Tensor, nn

from rsmap.core.choices import CHIP
from rsmap.models.classifier import Encoder

REDUCTION = 16


class Context(nn.Conv2d):
    """A 3 x 3 convolution. OpenVINO's own is dozens of times slower for one channel."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        if self.in_channels > 1:
            return super().forward(x)
        padded, (rows, columns) = nn.functional.pad(x, (1, 1, 1, 1)), x.shape[2:]
        total: Any = self.bias
        for i, j in product(range(3), repeat=2):
            total = total + self.weight[0, 0, i, j] * padded[..., i : i + rows, j : j + columns]
        return total


class Bam(nn.Module):
    """The bottleneck attention module's weights (equations 1 and 2)."""

    def __init__(self, channels: int, channel: bool = True, spatial: bool = True) -> None:
        super().__init__()
        hidden = max(1, channels // REDUCTION)
        self.maps = nn.ModuleList()
        if channel:
            layers = nn.Conv2d(channels, hidden, 1), nn.Conv2d(hidden, channels, 1)
            self.maps.append(
                nn.Sequential(nn.AdaptiveAvgPool2d(1), *layers, nn.BatchNorm2d(channels))
            )
        if spatial:
            context = (Context(hidden) for _ in range(2))
            ends = nn.Conv2d(channels, hidden, 1), nn.Conv2d(hidden, 1, 1)
            self.maps.append(nn.Sequential(ends[0], *context, ends[1], nn.BatchNorm2d(1)))

    def forward(self, x: Tensor) -> Tensor:
        maps = [attention(x) for attention in self.maps]
        return sum(maps[1:], maps[0]).sigmoid()


class Cbam(nn.Module):
    """The weights of the module that the ablation puts in BAM's place."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(1, channels // REDUCTION)
        self.channel = nn.Sequential(
            nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels)
        )
        self.spatial = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, x: Tensor) -> Tensor:
        pooled = self.channel(x.mean((2, 3))) + self.channel(x.amax((2, 3)))
        weights = pooled.sigmoid()[..., None, None]
        x = x * weights
        return weights * self.spatial(torch.stack([x.mean(1), x.amax(1)], 1)).sigmoid()


class Csat(Encoder):
    """Its features are the patches halfway and at the end, then the class token as a 1 x 1 map."""

    title = "CSAT"
    backbone_repo = "timm/vit_base_patch16_224.augreg2_in21k_ft_in1k"

    def __init__(
        self,
        in_channels: int = 3,
        *,
        attention: Literal["bam", "channel", "spatial", "cbam", "none"] = "bam",
        patch: int = 16,
        width: int = 768,
        depth: int = 12,
    ) -> None:
        super().__init__()
        self.channels = [width] * 3
        self.patch, self.side = patch, CHIP // patch
        self.attention = {
            "bam": lambda: Bam(in_channels),
            "channel": lambda: Bam(in_channels, spatial=False),
            "spatial": lambda: Bam(in_channels, channel=False),
            "cbam": lambda: Cbam(in_channels),
            "none": lambda: None,
        }[attention]()
        if self.attention:
            self.gain = nn.Parameter(torch.zeros(()))  # so that it starts as the identity
        self.trunk = VisionTransformer(
            patch_size=patch,
            in_chans=in_channels,
            num_classes=0,
            embed_dim=width,
            depth=depth,
            num_heads=max(1, width // 64),
        )

    def attend(self, image: Tensor) -> Tensor:
        """Refine each patch alone."""
        if not self.attention:
            return image
        cut = (
            image.unflatten(3, (self.side, -1))
            .unflatten(2, (self.side, -1))
            .permute(0, 2, 4, 1, 3, 5)
        )
        patches = cut.flatten(0, 2)
        refined = patches + self.gain * patches * self.attention(patches)
        return refined.reshape(cut.shape).permute(0, 3, 1, 4, 2, 5).reshape(image.shape)

    def forward(self, image: Tensor) -> list[Tensor]:
        halfway = (len(self.trunk.blocks) - 1) // 2
        outputs: Any = self.trunk.forward_intermediates(self.attend(image), [halfway])
        tokens, (middle,) = outputs
        patches = tokens[:, 1:].transpose(-1, -2).unflatten(2, (self.side, self.side))
        return [middle, patches, tokens[:, 0, :, None, None]]

    def last_tokens(self) -> nn.Module:
        return self.trunk.blocks[-1].get_submodule("norm1")

    def backbone_tensors(self, pretrained: dict[str, Tensor]) -> dict[str, Tensor]:
        return checkpoint_filter_fn(pretrained, self.trunk)  # resamples for another patch size
