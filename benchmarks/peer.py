"""TorchGeo's documented loop with timm's Swin-T: `peer.py SCENE CHIPS`. Prints its seconds."""

import itertools
import sys
import time

import timm
import torch
from torch.utils.data import DataLoader
from torchgeo.datasets import RasterDataset, stack_samples
from torchgeo.samplers import GridGeoSampler


def main(scene: str, chips: int) -> None:
    dataset = RasterDataset(scene)
    sampler = list(itertools.islice(GridGeoSampler(dataset, size=224, stride=192), chips))
    if len(sampler) < chips:
        sys.exit(f"TorchGeo cuts only {len(sampler)} chips, not {chips}")
    loader = DataLoader(dataset, batch_size=16, sampler=sampler, collate_fn=stack_samples)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = timm.create_model("swin_tiny_patch4_window7_224", num_classes=10).eval().to(device)
    with torch.inference_mode():
        network(torch.zeros(16, 3, 224, 224, device=device))
        start = time.perf_counter()
        for batch in loader:
            network(batch["image"][:, :3].to(device) / 2750).argmax(1).cpu()
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
