"""RMSENet: a slave encoder whose last features supplement a master encoder's first stages."""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from rsmap.core.choices import CHIP
from rsmap.models.classifier import Encoder
from rsmap.models.layers.attention import Mfca, SqueezeExcite, conv_norm
from rsmap.models.layers.metaformer import MapNorm, MetaFormerBlock
from rsmap.models.layers.rmse import Lie, LocalGlobal, Mfcf, Mhsa, Mwsa, Sie, Supplement

SIZES = tuple(CHIP // stride for stride in (4, 8, 16, 32))
CHANNEL_ATTENTION: dict[str, Callable[[int, int], nn.Module]] = {
    "mfca": Mfca,
    "se": lambda channels, _size: SqueezeExcite(channels),
    "none": nn.Identity,
}


class TwoHeads(nn.Module):
    """The mean of the deep features' scores and the fused stages' (equation 16)."""

    def __init__(self, channels: Sequence[int], num_classes: int) -> None:
        super().__init__()
        self.fused = nn.Linear(sum(channels[:-1]), num_classes)
        self.deep = nn.Linear(channels[-1], num_classes)

    def forward(self, stages: Sequence[Tensor]) -> Tensor:
        *fused, deep = (features.mean((2, 3)) for features in stages)
        return (self.fused(torch.cat(fused, 1)) + self.deep(deep)) / 2


class RmseNet(Encoder):
    title = "RMSENet"
    chip_head = TwoHeads

    def __init__(
        self,
        in_channels: int = 3,
        *,
        channel_attention: Literal["mfca", "se", "none"] = "mfca",
        mwsa: bool = True,
        wavelet: str = "haar",
        slave: bool = True,
        mfcf: bool = True,
        width: int = 64,
        depths: Sequence[int] = (2, 3, 6, 3),
        slave_depths: Sequence[int] = (2, 2, 2, 2),
    ) -> None:
        super().__init__()
        widths = [width * stage for stage in (1, 2, 3, 4)]
        inputs = [width, *widths]
        attend = CHANNEL_ATTENTION[channel_attention]
        self.channels = [widths[0] + widths[1], *widths[2:]]

        def lie(stage: int, first: bool) -> nn.Module:
            given = inputs[stage] if first else widths[stage]
            return Lie(given, widths[stage], first, attend(4 * given, SIZES[stage]))

        def lgie(channels: int, size: int) -> nn.Module:
            far = Mwsa(channels, size, wavelet) if mwsa else Mhsa(channels)
            return MetaFormerBlock(channels, LocalGlobal(channels, attend(channels, size), far))

        def sie(channels: int, _size: int) -> nn.Module:
            return MetaFormerBlock(channels, Sie(channels))

        def embedded(stage: int, depth: int, block: Callable[[int, int], nn.Module]) -> nn.Module:
            blocks = (block(widths[stage], SIZES[stage]) for _ in range(depth))
            return nn.Sequential(conv_norm(inputs[stage], widths[stage], 3, 2), *blocks)

        self.stem = conv_norm(in_channels, width, 3, 2).append(nn.GELU())
        self.shallow = nn.ModuleList(
            nn.Sequential(*(lie(stage, first=index == 0) for index in range(depths[stage])))
            for stage in (0, 1)
        )
        self.deep = nn.ModuleList(embedded(stage, depths[stage], lgie) for stage in (2, 3))
        self.norm = MapNorm(widths[3])
        self.slave = nn.Sequential()
        self.supplements, self.fusions = nn.ModuleList(), nn.ModuleList()
        if slave:
            self.slave.extend(embedded(*stage, sie) for stage in enumerate(slave_depths))
            self.supplements.extend(Supplement(widths[3], shallow) for shallow in widths[:2])
        if mfcf:
            self.fusions.extend(Mfcf(shallow, widths[3]) for shallow in widths[:3])

    def forward(self, image: Tensor) -> list[Tensor]:
        x, stages = self.stem(image), []
        semantics = self.slave(x)
        for number, stage in enumerate([*self.shallow, *self.deep]):
            x = stage(x)
            if number < len(self.supplements):
                x = self.supplements[number](x, semantics)
            stages.append(x)
        deep = self.norm(x)
        for number, fuse in enumerate(self.fusions):
            stages[number] = fuse(stages[number], deep)
        # The first two stages share a map, so that the dense head's three take in all four.
        return [torch.cat([nn.functional.avg_pool2d(stages[0], 2), stages[1]], 1), stages[2], deep]
