"""The Swin backbone that FG-Swin KANsformer and LACE-Net share."""

import re
from collections.abc import Sequence

import torch
from timm.models.swin_transformer import SwinTransformer
from torch import Tensor

# From the names of Microsoft's files to timm's, applied in turn.
RENAMES = (
    (r"^swin\.(encoder\.)?", ""),
    (r"embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"embeddings\.norm", "patch_embed.norm"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"^layernorm", "norm"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"attention\.self", "attn"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
)


def swin_backbone(
    in_channels: int, width: int, depths: Sequence[int], mlp_ratio: float = 4.0
) -> SwinTransformer:
    return SwinTransformer(
        in_chans=in_channels,
        num_classes=0,
        embed_dim=width,
        depths=tuple(depths),
        num_heads=tuple(max(1, (width << stage) // 32) for stage in range(len(depths))),
        mlp_ratio=mlp_ratio,
        drop_path_rate=0.0,
    )


def with_timm_names(microsoft: dict[str, Tensor]) -> dict[str, Tensor]:
    tensors = {}
    for name, tensor in microsoft.items():
        for pattern, replacement in RENAMES:
            name = re.sub(pattern, replacement, name)
        # timm merges patches at the start of the next stage, not at the end of this one.
        name = re.sub(r"(\d)(?=\.downsample)", lambda stage: str(int(stage[1]) + 1), name)
        tensors[name] = tensor
    for name in [name for name in tensors if ".query." in name]:
        parts = [tensors.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        tensors[name.replace("query", "qkv")] = torch.cat(parts)
    return tensors
