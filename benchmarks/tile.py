"""The whole `rsmap classify`, then TorchGeo's loop over the same ground."""

import argparse
import json
import math
import tempfile
from pathlib import Path
from typing import get_args

from common import RSMAP, SAMPLE, SENTINEL2_TILE, TILED, measure, mirrored_scene, script

from rsmap.core.choices import CHIP, DEFAULT_MODEL, ModelName
from rsmap.models.weights.registry import suited_to

OVERLAP = 32


def compare(model: str, weights: str, scene: Path, side: int) -> None:
    classify = RSMAP, "classify", "--model", model, "-o", scene.with_name(model), "--json"
    classify += "--weights", weights
    measure(*classify, SAMPLE)  # warms the cache
    ours = measure(*classify, scene)
    report = json.loads(ours.printed)
    chips = report["chips"]
    bare, share, peak = map(float, measure(*script("bare"), model, weights).printed.split())
    print(f"{model}, {weights}, {report['backend']}, {chips:,} chips")
    print(f"  rsmap: {ours.seconds:.1f} s, {ours.gigabytes:.2f} GB")
    print(f"  bare network: {bare:.1f} chips/s, {share:.0%} of a peak of {peak / 1e9:,.0f} Gop/s")
    print(f"  all the rest: {ours.seconds - chips / bare:.1f} s", flush=True)
    their_chips = math.ceil((side - OVERLAP) / (CHIP - OVERLAP)) ** 2
    for precision in ("fp32", "bf16"):
        peer = *script("peer"), scene, their_chips, model, precision
        rate, *how = measure(*peer).printed.split()
        name, seconds = " ".join(["TorchGeo", precision, *how]), their_chips / float(rate)
        print(f"  {name}: {seconds:.1f} s, so {seconds / ours.seconds:.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="default: all five")
    parser.add_argument("--side", type=int, help="default: a tile for fg_swin_kan, else a quarter")
    parser.add_argument("--weights", help="default: each network's own")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for model in given.models or get_args(ModelName):
            side = given.side or SENTINEL2_TILE // (1 if model == DEFAULT_MODEL else 2)
            weights = given.weights or suited_to(10, False, model)[0]
            if not (scene := Path(folder, f"{side}_{weights}.tif")).exists():
                mirrored_scene(scene, side, nine_bands=weights == "landcover", **TILED)
            compare(model, weights, scene, side)


if __name__ == "__main__":
    main()
