"""FS-LMFFNet: three stages of frequency and spatial MLPs, and a light fusion of all three."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from rsmap.core.choices import CHIP
from rsmap.models.classifier import Encoder
from rsmap.models.layers.attention import CoordinateAttention, conv_norm
from rsmap.models.layers.metaformer import MapNorm, MetaFormerBlock
from rsmap.models.layers.transforms import GlobalFilter

BRANCHES = ("spatial", "frequency", "identity")
FUSED_SIZE = CHIP // 32


class Fstm(nn.Module):
    """The frequency and spatial token mixer (equations 3 to 7)."""

    def __init__(
        self, channels: int, size: int, branches: Sequence[str], kernel: int, weighted: bool
    ) -> None:
        super().__init__()
        half, count = channels // 2, len(branches)
        makers: dict[str, Callable[[], nn.Module]] = {
            "spatial": partial(nn.Conv2d, half, half, kernel, padding=kernel // 2, groups=half),
            "frequency": partial(GlobalFilter, half, size),
            "identity": nn.Identity,
        }
        self.split = nn.Conv2d(channels, half * count, 1)
        self.branches = nn.ModuleList(makers[branch]() for branch in branches)
        weigh = nn.Linear(half, half // 4), nn.GELU(), nn.Linear(half // 4, half * count)
        self.weigh = nn.Sequential(*weigh) if weighted else None
        self.join = nn.Conv2d(half, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        # Cutting the matrix costs nothing once compiled, and cutting its product is slow. The
        # layer is then never called, so it stays out of int8.
        matrices = (own.chunk(len(self.branches)) for own in self.split.parameters())
        parts = [nn.functional.conv2d(x, *own) for own in zip(*matrices, strict=True)]
        features = [branch(part) for branch, part in zip(self.branches, parts, strict=True)]
        if self.weigh:
            pooled = torch.stack([part.mean((2, 3)) for part in features]).sum(0)
            weights = self.weigh(pooled).unflatten(1, (len(features), -1, 1, 1)).softmax(1)
            features = [part * weights[:, index] for index, part in enumerate(features)]
        return self.join(sum(features[1:], features[0]))


class Sandglass(nn.Module):
    """Depthwise convolutions at full width around a narrow middle, with coordinate attention."""

    def __init__(self, channels: int, attention: bool) -> None:
        super().__init__()
        narrow = channels // 4
        self.layers = nn.Sequential(
            conv_norm(channels, channels, 3, groups=channels),
            nn.ReLU6(),
            CoordinateAttention(channels) if attention else nn.Identity(),
            conv_norm(channels, narrow),
            conv_norm(narrow, channels),
            nn.ReLU6(),
            conv_norm(channels, channels, 3, groups=channels),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)


class FsLmffNet(Encoder):
    title = "FS-LMFFNet"

    def __init__(
        self,
        in_channels: int = 3,
        *,
        branches: Sequence[str] = BRANCHES,
        kernel: int = 7,
        weighted: bool = True,
        pooling: Literal["whole", "two", "last_stage"] = "whole",
        fusion: Literal["sandglass_ca", "sandglass", "fs_mlp"] = "sandglass_ca",
        widths: Sequence[int] = (64, 96, 128),
        depths: Sequence[int] = (3, 4, 11),
    ) -> None:
        super().__init__()
        fused = sum(widths)
        self.channels = [*widths, fused]

        def fs_mlp(channels: int, size: int) -> nn.Module:
            return MetaFormerBlock(channels, Fstm(channels, size, branches, kernel, weighted))

        tokenizer = conv_norm(in_channels, widths[0], 3, 2).extend(
            [nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
        )
        shrinks = [tokenizer, *(nn.Conv2d(widths[i], widths[i + 1], 3, 2, 1) for i in (0, 1))]
        self.stages = nn.ModuleList(
            nn.Sequential(shrink, *(fs_mlp(width, CHIP // stride) for _ in range(depth)))
            for shrink, width, depth, stride in zip(
                shrinks, widths, depths, (4, 8, 16), strict=True
            )
        )
        windows = {"whole": (8, 4, 2), "two": (2, 2, 2), "last_stage": ()}[pooling]
        self.pools = nn.ModuleList(map(nn.MaxPool2d, windows, (8, 4, 2), strict=False))
        gather = nn.Conv2d(fused, fused, 1) if windows else nn.Conv2d(widths[-1], fused, 3, 2, 1)
        blocks: dict[str, Callable[[], nn.Module]] = {
            "sandglass_ca": partial(Sandglass, fused, True),
            "sandglass": partial(Sandglass, fused, False),
            "fs_mlp": partial(fs_mlp, fused, FUSED_SIZE),
        }
        self.lmff = nn.Sequential(gather, blocks[fusion](), blocks[fusion](), MapNorm(fused))

    def forward(self, image: Tensor) -> list[Tensor]:
        x, stages = image, []
        for stage in self.stages:
            x = stage(x)
            stages.append(x)
        pooled = [pool(features) for pool, features in zip(self.pools, stages, strict=False)]
        return [*stages, self.lmff(torch.cat(pooled, 1) if pooled else x)]  # equations 8 to 11
