"""The block that FS-LMFFNet and RMSENet put their own token mixers in."""

from timm.layers import LayerNorm2d
from torch import Tensor, nn


class MetaFormerBlock(nn.Module):
    """x + mixer(norm(x)), then x + MLP(norm(x)), on (batch, channels, rows, columns)."""

    def __init__(self, channels: int, mixer: nn.Module, mlp_ratio: int = 4) -> None:
        super().__init__()
        self.mixer = nn.Sequential(LayerNorm2d(channels), mixer)
        self.mlp = nn.Sequential(
            nn.LayerNorm(channels),
            nn.Linear(channels, channels * mlp_ratio),
            nn.GELU(),
            nn.Linear(channels * mlp_ratio, channels),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.mixer(x)
        return x + self.mlp(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
