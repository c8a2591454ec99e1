"""A weights file as a torch module that maps chips to probabilities."""

from typing import Any

import torch
from torch import Tensor, nn

from rsmap.core.errors import WeightsError
from rsmap.models.adapted import AdaptedSegmenter
from rsmap.models.classifier import Classifier
from rsmap.models.factory import create_model, load_backbone
from rsmap.models.linear_probe import with_linear_probe
from rsmap.models.segmenter import Segmenter
from rsmap.models.standardise import Standardise, StandardiseLevels, StandardiseReflectance
from rsmap.models.weights.file import LORA_DOWN, LORA_UP, Weights
from rsmap.models.weights.info import WeightsInfo

MOST_LOG_ODDS = 30


class ChipScorer(nn.Module):
    """Chips of whole levels in, probabilities (batch, cells, cells, outputs) out."""

    temperature: Tensor

    def __init__(self, network: Any, info: WeightsInfo) -> None:
        super().__init__()
        self.standardise: nn.Module
        if info.scaling.bits == 8:
            self.standardise = Standardise(info.scaling)
        elif info.scaling.white:
            self.standardise = StandardiseReflectance(len(info.bands))
        else:
            self.standardise = StandardiseLevels(info.scaling, len(info.inputs))
        self.network, self.classes = network, len(info.classes)
        self.register_buffer("temperature", torch.tensor(info.temperature), persistent=False)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def logits(self, chips: Tensor) -> Tensor:
        return as_cells(self.network(self.standardise(chips)))

    def forward(self, chips: Tensor) -> Tensor:
        return (self.logits(chips).float().permute(0, 2, 3, 1) / self.temperature).softmax(-1)


class PixelScorer(ChipScorer):
    """Gives (batch, outputs, side, side) bytes, a quarter as much to move as floats.

    They are probabilities out of 255: of each class if the ground is seen, and then of cloud,
    which is 0 for weights that cannot find it.
    """

    def forward(self, chips: Tensor) -> Tensor:
        logits = self.logits(chips).float() / self.temperature
        if logits.shape[1] == self.classes:
            logits = torch.cat([logits, logits[:, :1] - MOST_LOG_ODDS], 1)
        best = logits[:, :-1].amax(1, keepdim=True)
        odds = (logits - best).clamp(max=MOST_LOG_ODDS).exp()
        clear = odds[:, :-1].sum(1, keepdim=True)
        shares = torch.cat([odds[:, :-1] / clear, odds[:, -1:] / (clear + odds[:, -1:])], 1)
        return (255 * shares + 0.5).to(torch.uint8)


def as_cells(logits: Tensor) -> Tensor:
    """(batch, outputs, cells, cells). A chip head is a grid of one cell."""
    return logits[..., None, None] if logits.ndim == 2 else logits


def untrained_network(info: WeightsInfo) -> Classifier | Segmenter:
    flags = len(info.inputs) - len(info.bands)
    outputs, bands = info.outputs, len(info.inputs) + flags
    if info.from_labels and info.head != "pixel":
        outputs, bands = info.from_labels.start_outputs, len(info.from_labels.colours.mean)
    try:
        network = create_model(
            info.model, outputs, head=info.head, in_channels=bands, **info.options
        )
    except (TypeError, LookupError, ValueError) as error:
        raise WeightsError(f"{info.model} cannot take {info.options}: {error!r}.") from error
    if isinstance(network, Classifier):
        return with_linear_probe(network, info)
    if info.from_labels and network.encoder:
        return AdaptedSegmenter(network.encoder, bands, info)
    return network


def scorer_of(network: nn.Module, info: WeightsInfo) -> ChipScorer:
    kind = PixelScorer if info.head == "pixel" else ChipScorer
    return kind(network, info).eval().requires_grad_(False)


def load_scorer(weights: Weights) -> ChipScorer:
    """Build the trained network: its hub backbone, the file's tensors, and LoRA updates merged."""
    network = untrained_network(weights.info)
    trained = load_backbone(network, weights.info.backbone) if weights.info.backbone else set()
    tensors = {name: torch.from_numpy(array) for name, array in weights.tensors().items()}
    state = network.state_dict()
    for name in [name for name in state if name + LORA_UP in tensors and name in trained]:
        update = tensors.pop(name + LORA_UP) @ tensors.pop(name + LORA_DOWN)
        tensors[name] = state[name] + update
    misfits = sorted(
        (state.keys() - tensors.keys() - trained)
        | {name for name, t in tensors.items() if name not in state or state[name].shape != t.shape}
    )
    if misfits:
        raise WeightsError(
            f"{weights.path} does not fit its network, {weights.info.model}: {len(misfits)} "
            f"tensors are missing or wrong, such as {misfits[0]}. Make it again with `rsmap train`."
        )
    network.load_state_dict(tensors, strict=False)
    return scorer_of(network, weights.info)
