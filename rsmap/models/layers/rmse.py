"""The modules of RMSENet, with the numbers of the paper's equations."""

import torch
from torch import Tensor, nn

from rsmap.models.layers.attention import conv_norm
from rsmap.models.layers.transforms import Wavelet

HEAD_WIDTH = 32


def _enlarged(x: Tensor, like: Tensor) -> Tensor:
    return nn.functional.interpolate(x, like.shape[2:], mode="bilinear")


class MultiScale(nn.Module):
    """Depthwise kernels of 1, 3, 5 and so on, each on its own part of the channels (1, 11)."""

    def __init__(self, channels: int, parts: int, stride: int) -> None:
        super().__init__()
        self.widths = [(channels + index) // parts for index in range(parts)]
        self.convs = nn.ModuleList(
            nn.Conv2d(width, width, 2 * index + 1, stride, index, groups=width)
            for index, width in enumerate(self.widths)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = zip(self.convs, x.split(self.widths, 1), strict=True)
        return torch.cat([conv(part) for conv, part in parts], 1)


class Attention(nn.Module):
    """Queries from one map, keys and values from another that may be smaller (2, 14)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heads = max(1, channels // HEAD_WIDTH)
        self.query = nn.Linear(channels, channels)
        self.key_value = nn.Linear(channels, 2 * channels)

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        keys_and_values = self.key_value(source.flatten(2).transpose(-1, -2)).chunk(2, -1)
        query, key, value = (
            tokens.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for tokens in (self.query(x.flatten(2).transpose(-1, -2)), *keys_and_values)
        )
        return (
            nn.functional.scaled_dot_product_attention(query, key, value)
            .transpose(-1, -2)
            .reshape(x.shape)
        )


def _high_frequencies(channels: int) -> nn.Module:
    return nn.Sequential(nn.MaxPool2d(3, 1, 1), nn.Conv2d(channels, channels, 1))


class Sie(nn.Module):
    """Semantic information extraction (1, 2)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scales = MultiScale(channels, parts=4, stride=2)
        self.attention = Attention(channels)
        self.project = nn.Conv2d(channels, channels, 1)
        self.high = _high_frequencies(channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.project(self.attention(x, self.scales(x))) + self.high(x)


class Mwsa(nn.Module):
    """Multi-scale wavelet self-attention (11 to 14)."""

    def __init__(self, channels: int, size: int, wavelet: str) -> None:
        super().__init__()
        self.scales = MultiScale(channels, parts=3, stride=1)
        self.wavelet = Wavelet(wavelet, size)
        self.reduce = nn.Conv2d(4 * channels, channels, 1)
        self.attention = Attention(channels)
        self.project = nn.Conv2d(channels + channels // 4, channels, 1)
        self.high = _high_frequencies(channels)

    def forward(self, x: Tensor) -> Tensor:
        small = self.reduce(self.wavelet(self.scales(x)))
        both = torch.cat([self.attention(x, small), self.wavelet.inverse(small)], 1)
        return self.project(both) + self.high(x)


class Mhsa(nn.Module):
    """Plain self-attention, which the ablation puts in MWSA's place."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.attention = Attention(channels)
        self.project = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.project(self.attention(x, x))


class LocalGlobal(nn.Module):
    """LGIE's token mixer: a local and a global branch, each weighted by the other."""

    def __init__(self, channels: int, channel_attention: nn.Module, far: nn.Module) -> None:
        super().__init__()
        depthwise = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.near = nn.Sequential(depthwise, nn.SiLU(), channel_attention)
        self.far = far
        self.project = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        near, far = self.near(x), self.far(x)
        return self.project((near * far.sigmoid()) * (far * near.sigmoid()))


class Lie(nn.Module):
    """Local information extraction (5). The first of a stage halves the size."""

    def __init__(
        self, inputs: int, outputs: int, first: bool, channel_attention: nn.Module
    ) -> None:
        super().__init__()
        wide = 4 * inputs
        self.layers = nn.Sequential(
            conv_norm(inputs, wide),
            nn.GELU(),
            conv_norm(wide, wide, 3, 2 if first else 1, groups=wide),
            nn.GELU(),
            channel_attention,
            conv_norm(wide, outputs),
        )
        self.shortcut = nn.Sequential()
        if first:
            self.shortcut.extend([nn.MaxPool2d(2), nn.Conv2d(inputs, outputs, 1)])

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x) + self.shortcut(x)


class Supplement(nn.Module):
    """The slave encoder's last features weigh a shallow stage's places and channels (3, 4)."""

    def __init__(self, deep: int, shallow: int) -> None:
        super().__init__()
        self.places = nn.Conv2d(2, 1, 7, padding=3)
        self.reduce = nn.Conv2d(deep, shallow, 1)
        self.weigh = nn.Conv2d(shallow, shallow, 1)

    def forward(self, x: Tensor, deep: Tensor) -> Tensor:
        large = _enlarged(deep, like=x)
        places = self.places(torch.stack([large.mean(1), large.amax(1)], 1)).sigmoid()
        channels = self.weigh(self.reduce(deep).mean((2, 3), keepdim=True)).sigmoid()
        return x + x * places * channels


class Mfcf(nn.Module):
    """Multi-scale feature cross-fusion (15)."""

    def __init__(self, shallow: int, deep: int) -> None:
        super().__init__()
        self.near = conv_norm(shallow, 2 * shallow)  # features, then weights
        self.far = conv_norm(deep, 2 * shallow)

    def forward(self, x: Tensor, deep: Tensor) -> Tensor:
        near, near_weight = self.near(x).chunk(2, 1)
        far, far_weight = _enlarged(self.far(deep), like=x).chunk(2, 1)
        return near * far_weight.sigmoid() + far * near_weight.sigmoid()
