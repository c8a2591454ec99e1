"""The networks, and the one factory that builds them."""

from typing import Any

from safetensors.torch import load_file
from timm.models import adapt_input_conv

from rsmap.core.choices import RGB, Head, ModelName, check_choice
from rsmap.models.classifier import Classifier, Encoder
from rsmap.models.csat import Csat
from rsmap.models.fg_swin_kan import FgSwinKan
from rsmap.models.fs_lmffnet import FsLmffNet
from rsmap.models.lace_net import LaceNet
from rsmap.models.rmsenet import RmseNet
from rsmap.models.segmenter import Segmenter
from rsmap.models.weights.backbones import Backbone, fetch_backbone, pinned_backbone

ENCODERS: dict[str, type[Encoder]] = {
    "fg_swin_kan": FgSwinKan,
    "lace_net": LaceNet,
    "fs_lmffnet": FsLmffNet,
    "rmsenet": RmseNet,
    "csat": Csat,
}
FIRST_LAYER = "patch_embed.proj.weight"


def create_model(
    name: str,
    num_classes: int,
    *,
    head: Head = "chip",
    in_channels: int = 3,
    pretrained: bool = False,
    **options: Any,
) -> Classifier | Segmenter:
    """Build a network. `pretrained` starts it from its ImageNet backbone; the rest is untrained.

    With a pixel head, the option `encoder=False` leaves the decoder alone.
    """
    check_choice("model", name, ModelName)
    check_choice("head", head, Head)
    network: Classifier | Segmenter
    if head == "pixel":
        encoder = ENCODERS[name](len(RGB), **options) if options.pop("encoder", True) else None
        network = Segmenter(encoder, in_channels, num_classes)
    else:
        network = Classifier(ENCODERS[name](in_channels, **options), head, num_classes)
    if pretrained and network.encoder and network.encoder.backbone_repo:
        load_backbone(network, pinned_backbone(network.encoder.backbone_repo))
    return network


def load_backbone(network: Any, backbone: Backbone) -> set[str]:
    """Copy a hub backbone into a network, and return the names of the tensors that it set."""
    module = network.encoder.get_submodule("trunk")
    own, offered = (
        module.state_dict(),
        network.encoder.backbone_tensors(load_file(fetch_backbone(backbone))),
    )
    tensors = {name: tensor for name, tensor in offered.items() if name in own}
    if (bands := own[FIRST_LAYER].shape[1]) != tensors[FIRST_LAYER].shape[1]:
        tensors[FIRST_LAYER] = adapt_input_conv(bands, tensors[FIRST_LAYER])
    module.load_state_dict(tensors, strict=False)
    return {f"encoder.trunk.{name}" for name in tensors}
