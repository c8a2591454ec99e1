"""The whole `rsmap classify`, then TorchGeo's loop on the same scene and as many chips."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import get_args

from common import RSMAP, SAMPLE, SENTINEL2_TILE, TILED, measure, mirrored_scene, script

from rsmap.core.choices import DEFAULT_MODEL, ModelName


def compare(model: str, scene: Path) -> None:
    classify = RSMAP, "classify", "--model", model, "-o", scene.with_name(model), "--json"
    measure(*classify, SAMPLE)  # warms the cache
    ours = measure(*classify, scene)
    report = json.loads(ours.printed)
    chips = report["chips"]
    rate = chips / ours.seconds
    bare, share, peak = map(float, measure(*script("bare"), model).printed.split())
    print(f"{model}, {report['backend']}, {chips:,} chips")
    print(f"  rsmap: {ours.seconds:.1f} s, {rate:.1f} chips/s, {ours.gigabytes:.2f} GB")
    print(f"  bare network: {bare:.1f} chips/s, {share:.0%} of a peak of {peak / 1e9:,.0f} Gop/s")
    print(f"  all the rest: {ours.seconds - chips / bare:.1f} s", flush=True)
    for precision in ("fp32", "bf16"):
        theirs, *how = measure(*script("peer"), scene, chips, model, precision).printed.split()
        name = " ".join(["TorchGeo", precision, *how])
        print(f"  {name}: {float(theirs):.2f} chips/s, so {rate / float(theirs):.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="default: all five")
    parser.add_argument("--side", type=int, help="default: a tile for fg_swin_kan, else a quarter")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for model in given.models or get_args(ModelName):
            side = given.side or SENTINEL2_TILE // (1 if model == DEFAULT_MODEL else 2)
            if not (scene := Path(folder, f"{side}.tif")).exists():
                mirrored_scene(scene, side, **TILED)
            compare(model, scene)


if __name__ == "__main__":
    main()
