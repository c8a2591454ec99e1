"""Dynamic World's network (Brown and others, 2022) on OpenVINO, many times faster than TensorFlow.

Its weights are produced for the Dynamic World Project by Google in partnership with National
Geographic and the World Resources Institute, under the Apache License 2.0.
"""

from itertools import count
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, interpolate, pad

from rsmap.runtime.intel import ov
from rsmap.training.segmentation.imagery import BANDS, STORED_BANDS

# The published input scaling: the offset and spread of each band's logarithm.
OFFSETS = 1.741727, 1.726120, 1.679835, 1.773497, 2.289154, 2.382940, 2.382894, 2.195248, 1.554813
SPREADS = 2.023299, 2.038905, 2.179593, 2.289007, 2.617167, 2.773419, 2.757833, 2.789092, 2.414053
HALVING = torch.tensor([1.0, 3, 3, 1]) / 8


class Network(nn.Module):
    """Its layers are made in the order in which Keras numbered them."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        super().__init__()
        numbers = {kind: count() for kind in ("conv2d", "depthwise_conv2d", "batch_normalization")}

        def tensors(kind: str) -> dict[str, Tensor]:
            prefix = f"{kind}_{next(numbers[kind])}/".replace("_0/", "/")
            own = (name for name in arrays if name.startswith(prefix))
            return {name.removeprefix(prefix): torch.from_numpy(arrays[name]) for name in own}

        def layer(kind: str = "conv2d") -> nn.Conv2d:
            own = tensors(kind)
            if kind == "conv2d":
                weight, groups = own["kernel"].permute(3, 2, 0, 1), 1
            else:
                weight, groups = own["depthwise_kernel"].permute(2, 3, 0, 1), len(own["bias"])
            outputs, inputs, size, _ = weight.shape
            made = nn.Conv2d(inputs * groups, outputs, size, padding=size // 2, groups=groups)
            made.load_state_dict({"weight": weight, "bias": own["bias"]})
            return made

        def unit(kind: str = "conv2d") -> nn.Module:
            made, own = layer(kind), tensors("batch_normalization")
            norm = nn.BatchNorm2d(made.out_channels, eps=1e-3)
            norm.weight.data, norm.bias.data = own["gamma"], own["beta"]
            norm.running_mean, norm.running_var = own["moving_mean"], own["moving_variance"]
            return nn.Sequential(made, norm, nn.Mish())

        def separable(pairs: int) -> nn.Module:
            return nn.Sequential(*map(unit, ("conv2d", "depthwise_conv2d") * pairs))

        self.stem, self.side = unit(), separable(1)
        self.blocks = nn.ModuleList(nn.ModuleList([separable(3), unit()]) for _ in range(3))
        self.score = layer()

    def forward(self, image: Tensor) -> Tensor:
        x = pad(self.stem(image), (1, 1, 1, 1), "replicate")
        kernel = torch.outer(HALVING, HALVING).expand(x.shape[1], 1, 4, 4)
        x = half = conv2d(x, kernel, stride=2, groups=len(kernel))
        for number, (deep, shortcut) in enumerate(self.blocks):
            x = torch.cat([x, self.side(half)], 1) if number == 2 else x
            x = deep(x) + shortcut(x)
        x = interpolate(x, scale_factor=2, mode="bilinear")
        return self.score(x * x.square().sum(1, keepdim=True).clamp(min=1e-12).rsqrt()).softmax(1)


class DynamicWorld:
    def __init__(self, weights: Path) -> None:
        network, sides = Network(dict(np.load(weights))).eval(), torch.export.Dim.AUTO
        example = torch.zeros(1, len(BANDS), 64, 96)
        program = torch.export.export(network, (example,), dynamic_shapes=({2: sides, 3: sides},))
        converted = ov.convert_model(program, input=[1, len(BANDS), -1, -1])
        settings = {"INFERENCE_PRECISION_HINT": "f32"}
        self.model = ov.compile_model(converted, "CPU", settings)

    def probabilities(self, reflectance: np.ndarray) -> np.ndarray:
        """(rows, columns, BANDS) of Level-1C reflectance to (classes, rows, columns)."""
        ordered = reflectance[..., [BANDS.index(band) for band in STORED_BANDS]]
        scaled = 5 * (np.log1p(50 * ordered) - np.float32(OFFSETS)) / np.float32(SPREADS) - 1
        rows, columns, _ = scaled.shape
        even = np.pad(scaled, ((0, rows % 2), (0, columns % 2), (0, 0)), "edge")
        return self.model(1 / (1 + np.exp(-even.transpose(2, 0, 1)[None])))[0][
            0, :, :rows, :columns
        ]
