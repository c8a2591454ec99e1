"""LACE-Net: Swin-B with one LACE block between two of its stages."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from rsmap.models.classifier import Encoder
from rsmap.models.layers.lace import LaceBlock
from rsmap.models.swin import swin_backbone, with_timm_names


class LaceNet(Encoder):
    """`after_stage` runs from 0, before the first stage, to 4. Other options are the block's."""

    title = "LACE-Net"
    backbone_repo = "microsoft/swin-base-patch4-window7-224"

    def __init__(
        self,
        in_channels: int = 3,
        *,
        after_stage: int = 2,
        width: int = 128,
        depths: Sequence[int] = (2, 2, 18, 2),
        **block: Any,
    ) -> None:
        super().__init__()
        self.channels = [width << stage for stage in range(len(depths))]
        self.trunk = swin_backbone(in_channels, width, depths)
        self.after_stage = after_stage
        self.lace = LaceBlock([width, *self.channels][after_stage], **block)

    def forward(self, image: Tensor) -> list[Tensor]:
        x, stages = image, []
        for number, stage in enumerate([self.trunk.patch_embed, *self.trunk.layers]):
            x = stage(x)
            if number == self.after_stage:
                x = self.lace(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
            stages.append(x)
        stages[-1] = self.trunk.norm(x)
        return [features.permute(0, 3, 1, 2) for features in stages[1:]]

    def backbone_tensors(self, pretrained: dict[str, Tensor]) -> dict[str, Tensor]:
        return with_timm_names(pretrained)
