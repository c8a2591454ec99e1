"""`rsmap train` on images and masks, beside a U-Net that is given as long.

    pip install --constraint constraints.txt segmentation-models-pytorch
    python benchmarks/from_masks.py preligens LandCover_Preligens/sample_dataset/train
    python benchmarks/from_masks.py dubai "satellite-imagery/Semantic segmentation dataset"

The folders are in the GitHub repositories DeftEye/LandCover_Preligens and
Kaarti22/satellite-imagery. Pairs whose number leaves 3 when divided by 5 are held out.
"""

import argparse
import json
import math
import re
import shutil
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import tifffile
import torch
from common import RSMAP, measure
from PIL import Image

import rsmap
from rsmap.analysis.confusion import Confusion
from rsmap.training import steps
from rsmap.training.pixels.pairs import find_pairs

CROP, BATCH, RATE = 128, 8, 1e-3


class DataSet(NamedTuple):
    legend: dict[str, str]
    """The class of each code or colour."""
    scored: int
    """How many of the first classes are in the mean."""
    options: dict


SETS = {
    "preligens": DataSet(
        {
            "2": "artificial",
            "3": "cultivated",
            "4": "broadleaf",
            "5": "conifer",
            "6": "herbaceous",
            "7": "natural",
            "8": "snow",
            "9": "water",
        },
        5,
        {"ground_size": 10, "bands": "blue=1,green=2,red=3,nir=4", "scale": 1e-4, "ignore": "1"},
    ),
    "dubai": DataSet(
        {
            "#3c1098": "building",
            "#8429f6": "land",
            "#6ec1e4": "road",
            "#fedd3a": "vegetation",
            "#e2a929": "water",
        },
        5,
        {"ground_size": 1, "ignore": "#9b9b9b"},
    ),
}


def split(source, folder):
    for number, (image, mask, _) in enumerate(find_pairs(source)):
        part = "val" if int(re.findall(r"\d+", image.stem)[-1]) % 5 == 3 else "train"
        for kind, path in (("images", image), ("masks", mask)):
            (folder / part / kind).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, folder / part / kind / f"{number}{path.suffix}")


def with_rsmap(folder, data, minutes, seed):
    """`val` sets the temperature of its confidence, which changes no class."""
    legend, weights = folder / "legend.csv", folder / "trained.safetensors"
    column = "colour" if "#" in min(data.legend) else "code"
    rows = [(column, "name"), *data.legend.items()]
    legend.write_text("".join(f"{value},{name}\n" for value, name in rows))
    rsmap.train(folder, weights, legend=legend, minutes=minutes, seed=seed, **data.options)
    words = folder, "--weights", weights, "--output", folder / "scores", "--json"
    scores = json.loads(measure(RSMAP, "evaluate", *words).printed)
    return Confusion(tuple(row["name"] for row in scores["classes"]), np.array(scores["confusion"]))


def read_pairs(folder, data):
    """(rows, columns, bands) images, and masks in which -1 is no class."""
    for image, mask, _ in find_pairs(folder):
        if image.suffix == ".tif":
            pixels, values = tifffile.imread(image), tifffile.imread(mask).squeeze()
        else:
            pixels, colours = (np.array(Image.open(x).convert("RGB")) for x in (image, mask))
            values = colours @ [1 << 16, 1 << 8, 1]
        codes = np.full(values.shape, -1, np.int8)
        for code, value in enumerate(data.legend):
            codes[values == int(value.replace("#", "0x"), 0)] = code
        yield pixels, codes


def with_u_net(folder, data, minutes, seed):
    """On a ResNet-18 from ImageNet, with flips, turns, Dice loss, AdamW and a cosine in time."""
    import segmentation_models_pytorch as smp

    rng, pairs = np.random.default_rng(seed), list(read_pairs(folder / "train", data))
    sample = np.concatenate([x[::8, ::8].reshape(-1, x.shape[2]) for x, _ in pairs])
    mean, std, names = sample.mean(0), sample.std(0), tuple(data.legend.values())
    areas = np.array([codes.size for _, codes in pairs])
    torch.manual_seed(seed)
    network = smp.Unet(
        "tu-resnet18", encoder_weights=True, in_channels=len(mean), classes=len(names)
    )
    network.to(memory_format=torch.channels_last)
    dice = smp.losses.DiceLoss("multiclass", ignore_index=-1)
    optimiser = torch.optim.AdamW(network.parameters(), RATE, fused=True)

    def logits(images):
        bands = torch.from_numpy(((images - mean) / std).astype(np.float32)).permute(0, 3, 1, 2)
        with torch.autocast("cpu", torch.bfloat16, torch.cpu._is_avx512_bf16_supported()):
            return network(bands).float()

    def crop():
        pair = pairs[rng.choice(len(pairs), p=areas / areas.sum())]
        top, left = (rng.integers(side - CROP + 1) for side in pair[1].shape)
        turns, flip = rng.integers(4), rng.choice([1, -1])
        return [np.rot90(x[top : top + CROP, left : left + CROP], turns)[::flip] for x in pair]

    began = steps.time.monotonic()
    while (done := (steps.time.monotonic() - began) / (60 * minutes)) < 1:
        share = min(done / 0.03, (1 + math.cos(math.pi * done)) / 2)
        optimiser.param_groups[0]["lr"] = RATE * share
        images, codes = map(np.stack, zip(*(crop() for _ in range(BATCH)), strict=True))
        target = torch.from_numpy(codes).long()
        scores = logits(images).contiguous()
        loss = torch.nn.functional.cross_entropy(scores, target, ignore_index=-1)
        loss += dice(scores, target)  # without it, a rare class is never mapped
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    network.eval()
    counts = np.zeros((len(names),) * 2, int)
    for image, codes in read_pairs(folder / "val", data):
        padded = np.pad(image, [*((0, -side % 32) for side in codes.shape), (0, 0)], "symmetric")
        with torch.no_grad():
            found = logits(padded[None])[0].numpy().argmax(0)[: len(codes), : codes.shape[1]]
        counts += Confusion.of(names, codes[codes >= 0].astype(int), found[codes >= 0]).counts
    return Confusion(names, counts)


def main():
    trainers = {"rsmap": with_rsmap, "u-net": with_u_net}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=SETS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=trainers)
    parser.add_argument(
        "--busy", action="store_true", help="one thread, timed by its CPU time and not the clock"
    )
    given = parser.parse_args()
    if given.busy:
        torch.set_num_threads(1)
        steps.time = SimpleNamespace(monotonic=time.process_time)
    data = SETS[given.name]
    scored = list(data.legend.values())[: data.scored]
    with tempfile.TemporaryDirectory() as folder:
        split(given.folder, Path(folder))
        for name in [given.only] if given.only else trainers:
            confusion = trainers[name](Path(folder), data, given.minutes, given.seed)
            ious = dict(zip(confusion.names, confusion.by_class()["iou"], strict=True))
            each = ", ".join(f"{land} {ious[land]:.3f}" for land in scored)
            mean = np.mean([ious[land] for land in scored])
            print(f"{name}: mean IoU {mean:.3f} on {confusion.counts.sum():,} pixels ({each})")


if __name__ == "__main__":
    main()
