"""Pretrained trunks: fetched from the model hub once, and checked against their checksum."""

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


class Trunk(BaseModel, frozen=True):
    repo: str
    sha256: str


def pinned_trunk(repo: str) -> Trunk:
    return Trunk(repo=repo, sha256=CHECKSUMS[repo])


def fetch_trunk(trunk: Trunk) -> Path:
    """The trunk's file: from the `RSMAP_TRUNKS` folder, else the hub's cache, else the hub."""
    name = f"{trunk.repo.rpartition('/')[2]}.safetensors"
    folder = os.environ.get("RSMAP_TRUNKS")
    path = Path(folder, name) if folder and Path(folder, name).is_file() else _from_hub(trunk, name)
    if sha256_of(path) != trunk.sha256:
        raise WeightsError(
            f"{path} is not the {trunk.repo} that these weights were trained on: its checksum "
            "differs. Delete it, and rsmap fetches it again."
        )
    return path


def _from_hub(trunk: Trunk, offline_name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(trunk.repo, HUB_FILE)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hf_hub_download(trunk.repo, HUB_FILE))
    except Exception as error:  # the hub's client lets its transport's errors through
        raise WeightsError(
            f"The pretrained trunk {trunk.repo} cannot be downloaded ({type(error).__name__}). To "
            f"work offline, save https://huggingface.co/{trunk.repo}/resolve/main/{HUB_FILE} as "
            f"{offline_name}, and set RSMAP_TRUNKS to its folder."
        ) from error
