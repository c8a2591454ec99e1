"""Pretrained backbones: fetched from the model hub once, and checked against their checksum."""

import os
from pathlib import Path

from pydantic import BaseModel

from rsmap.core.errors import WeightsError
from rsmap.io.content import sha256_of

CHECKSUMS = {
    "timm/swin_tiny_patch4_window7_224.ms_in22k_ft_in1k": (
        "ccf222293c0b68831517657388e1adbb58094d6cf7c65938abd37f7bf782aa1f"
    ),
    "microsoft/swin-base-patch4-window7-224": (
        "e2fef3925119a5bf28d0e7cf5319a6c4a6c724ad36d30bd512688607259ac2f1"
    ),
    "timm/vit_base_patch16_224.augreg2_in21k_ft_in1k": (
        "32aa17d6e17b43500f531d5f6dc9bc93e56ed8841b8a75682e1bb295d722405b"
    ),
}
HUB_FILE = "model.safetensors"


class Backbone(BaseModel, frozen=True):
    repo: str
    sha256: str


def pinned_backbone(repo: str) -> Backbone:
    return Backbone(repo=repo, sha256=CHECKSUMS[repo])


def fetch_backbone(backbone: Backbone) -> Path:
    """The backbone's file: from the `RSMAP_TRUNKS` folder, else the hub's cache, else the hub."""
    name = f"{backbone.repo.rpartition('/')[2]}.safetensors"
    folder = os.environ.get("RSMAP_TRUNKS")
    path = (
        Path(folder, name) if folder and Path(folder, name).is_file() else _from_hub(backbone, name)
    )
    if sha256_of(path) != backbone.sha256:
        raise WeightsError(
            f"{path} is not the {backbone.repo} that these weights were trained on: its checksum "
            "differs. Delete it, and rsmap fetches it again."
        )
    return path


def _from_hub(backbone: Backbone, offline_name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(backbone.repo, HUB_FILE)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hf_hub_download(backbone.repo, HUB_FILE))
    except Exception as error:  # the hub's client lets its transport's errors through
        raise WeightsError(
            f"The backbone {backbone.repo} cannot be downloaded ({type(error).__name__}). To "
            f"work offline, save https://huggingface.co/{backbone.repo}/resolve/main/{HUB_FILE} as "
            f"{offline_name}, and set RSMAP_TRUNKS to its folder."
        ) from error
