"""The block that FS-LMFFNet and RMSENet put their own token mixers in."""

from collections.abc import Callable

from torch import Tensor, nn


def on_tokens(layer: Callable[[Tensor], Tensor], maps: Tensor) -> Tensor:
    """Apply a layer to the channels of each place. As a list of tokens, OpenVINO copies nothing."""
    last = maps.permute(0, 2, 3, 1)
    return layer(last.flatten(1, 2)).unflatten(1, last.shape[1:3]).permute(0, 3, 1, 2)


class MapNorm(nn.LayerNorm):
    def __init__(self, channels: int) -> None:
        super().__init__(channels, eps=1e-6)

    def forward(self, maps: Tensor) -> Tensor:
        return on_tokens(super().forward, maps)


class MetaFormerBlock(nn.Module):
    """x + mixer(norm(x)), then x + MLP(norm(x)), on (batch, channels, rows, columns)."""

    def __init__(self, channels: int, mixer: nn.Module) -> None:
        super().__init__()
        self.mixer = nn.Sequential(MapNorm(channels), mixer)
        self.mlp = nn.Sequential(
            nn.LayerNorm(channels),
            nn.Linear(channels, 4 * channels),
            nn.GELU(),
            nn.Linear(4 * channels, channels),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.mixer(x)
        return x + on_tokens(self.mlp, x)
