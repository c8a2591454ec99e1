"""TorchGeo's documented loop: `peer.py SCENE CHIPS MODEL fp32|bf16`. Prints its chips a second."""

import itertools
import sys
import time

import timm
import torch
from torch.utils.data import DataLoader
from torchgeo.datasets import RasterDataset, stack_samples
from torchgeo.samplers import GriddedPatchSampler

import rsmap

BATCH = 16


def network_for(model: str) -> torch.nn.Module:
    if model == "fg_swin_kan":  # its splines in eager torch would be an easy mark
        return timm.create_model("swin_tiny_patch4_window7_224", num_classes=10)
    return rsmap.create_model(model, 10)


def main(scene: str, chips: int, model: str, half: bool) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    has_bf16 = any(has for name, has in torch.cpu.get_capabilities().items() if "bf16" in name)
    emulated = half and device == "cpu" and not has_bf16
    chips, batch_size = (2, 2) if emulated else (chips, BATCH)  # the whole would take hours
    dataset = RasterDataset(scene)
    sampler = list(itertools.islice(GriddedPatchSampler(dataset, size=224, stride=192), chips))
    if len(sampler) < chips:
        sys.exit(f"TorchGeo cuts only {len(sampler)} chips, not {chips}")
    loader = DataLoader(dataset, batch_size=batch_size, sampler=sampler, collate_fn=stack_samples)
    network = network_for(model).eval().to(device)
    with torch.inference_mode(), torch.autocast(device, torch.bfloat16, enabled=half):
        network(torch.zeros(1 if emulated else BATCH, 3, 224, 224, device=device))
        start = time.perf_counter()
        for batch in loader:
            network(batch["image"][:, :3].to(device) / 2750).argmax(1).cpu()
    print(chips / (time.perf_counter() - start), "emulated" * emulated)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3], sys.argv[4] == "bf16")
