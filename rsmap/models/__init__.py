"""The networks, and the one factory that builds them."""

from typing import Any

from safetensors.torch import load_file

from rsmap.choices import Head, ModelName, check_choice
from rsmap.models.classifier import Classifier, Encoder
from rsmap.models.fg_swin_kan import FgSwinKan
from rsmap.weights.trunks import Trunk, fetch_trunk, pinned_trunk

ENCODERS: dict[str, type[Encoder]] = {"fg_swin_kan": FgSwinKan}


def create_model(
    name: str,
    num_classes: int,
    *,
    head: Head = "chip",
    in_channels: int = 3,
    pretrained: bool = False,
    **options: Any,
) -> Classifier:
    """Build a network. `pretrained` starts it from its ImageNet trunk; the rest is untrained."""
    check_choice("model", name, ModelName)
    check_choice("head", head, Head)
    network = Classifier(ENCODERS[name](in_channels, **options), head, num_classes)
    if pretrained and network.encoder.trunk_repo:
        load_trunk(network, pinned_trunk(network.encoder.trunk_repo))
    return network


def load_trunk(network: Classifier, trunk: Trunk) -> set[str]:
    """Copy a hub trunk into a network, and return the names of the tensors that it set."""
    tensors = network.encoder.adapt_trunk(load_file(fetch_trunk(trunk)))
    network.encoder.load_state_dict(tensors, strict=False)
    return {f"encoder.{name}" for name in tensors}
