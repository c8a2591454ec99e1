"""FG-Swin KANsformer: a DCT module and GSFE before a Swin Transformer whose MLPs are KANs."""

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from rsmap.core.choices import CHIP
from rsmap.models.classifier import Encoder
from rsmap.models.layers.dct import DctFusion
from rsmap.models.layers.gsfe import Gsfe
from rsmap.models.layers.kan import Kan
from rsmap.models.swin import swin_backbone

# Half-width of each stage's spline grid: it holds 98% of the pretrained backbone's activations.
SPLINE_REACH = (6.0, 6.0, 6.0, 24.0)


class FgSwinKan(Encoder):
    """The defaults are the shipped variant: Swin-T with low-rank splines."""

    title = "FG-Swin KANsformer"
    paper_options: ClassVar = {"mlp_ratio": 1.5, "spline_rank": 0}
    backbone_repo = "timm/swin_tiny_patch4_window7_224.ms_in22k_ft_in1k"

    def __init__(
        self,
        in_channels: int = 3,
        *,
        dct: bool = True,
        gsfe: bool = True,
        kan: bool = True,
        dct_cutoff: float = 0.25,
        gsfe_width: int = 2,
        spline_grid: int = 5,
        spline_rank: int = 8,
        mlp_ratio: float = 4.0,
        width: int = 96,
        depths: Sequence[int] = (2, 2, 6, 2),
    ) -> None:
        super().__init__()
        self.channels = [width << stage for stage in range(len(depths))]
        self.dct = DctFusion(in_channels, CHIP, dct_cutoff) if dct else nn.Identity()
        self.gsfe = Gsfe(in_channels, gsfe_width) if gsfe else nn.Identity()
        self.trunk = swin_backbone(in_channels, width, depths, mlp_ratio)
        self.kan = kan
        if kan:
            for stage, reach in zip(self.trunk.layers, SPLINE_REACH, strict=False):
                for block in stage.get_submodule("blocks").children():
                    mlp: Any = block.mlp
                    block.mlp = Kan(mlp.fc1, mlp.fc2, spline_grid, spline_rank, reach)

    def forward(self, image: Tensor) -> list[Tensor]:
        x = self.trunk.patch_embed(self.gsfe(self.dct(image)))
        stages = []
        for stage in self.trunk.layers:
            x = stage(x)
            stages.append(x)
        stages[-1] = self.trunk.norm(x)
        return [features.permute(0, 3, 1, 2) for features in stages]

    def backbone_tensors(self, pretrained: dict[str, Tensor]) -> dict[str, Tensor]:
        own, tensors = self.trunk.state_dict(), {}
        for name, tensor in pretrained.items():
            if ".mlp." in name:
                name = ".base.".join(name.rsplit(".", 1)) if self.kan else name
                # A narrower KAN starts from the MLP's first hidden units.
                tensor = tensor[tuple(map(slice, own[name].shape))]
            tensors[name] = tensor
        return tensors
