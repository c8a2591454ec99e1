"""`rsmap batch` and the Python API against `classify`; a batch's growth, and its rerun."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import rasterio
from affine import Affine
from common import RSMAP, SAMPLE, SENTINEL2_TILE, TILED, Run, measure, mirrored_scene, script

REAL, FREE = (RSMAP,), script("free_network")
API = "import rsmap, sys; rsmap.classify(sys.argv[1]).save(sys.argv[2])"
PER_ROW = 32


def small_scenes(folder: Path, count: int, side: int) -> Path:
    """Adjacent scenes, each a corner of the sample."""
    folder.mkdir()
    with rasterio.open(SAMPLE) as sample:
        pixels = sample.read(window=((0, side), (0, side)))
        for number in range(count):
            row, column = divmod(number, PER_ROW)
            place = sample.transform @ Affine.translation(column * side, row * side)
            profile = sample.meta | {"width": side, "height": side, "transform": place}
            with rasterio.open(
                folder / f"{number}.tif", "w", **profile, compress="deflate"
            ) as scene:
                scene.descriptions, scene.scales = sample.descriptions, sample.scales
                scene.write(pixels)
    return folder


def batch(program: tuple, scenes: Path, *options: str) -> tuple[Run, int]:
    run = measure(*program, "batch", scenes, "-o", f"{scenes}_maps", "--json", *options)
    return run, sum(scene["chips"] for scene in json.loads(run.printed)["scenes"])


def rate(folder: Path, count: int, side: int) -> None:
    measure(*REAL, "classify", SAMPLE, "-o", folder / "warm")
    large = mirrored_scene(folder / "large.tif", SENTINEL2_TILE, **TILED)
    one = measure(*REAL, "classify", large, "-o", folder / "one", "--json")
    alone = json.loads(one.printed)["chips"] / one.seconds
    print(f"classify, a tile: {alone:.1f} chips a second")
    share = one.seconds / measure(sys.executable, "-c", API, large, folder / "api").seconds
    print(f"the Python API, that tile: {share * alone:.1f}, or {share:.0%}")
    small = small_scenes(folder / "small", count, side)
    for name, scenes in (("that tile", large), (f"{count} of {side} pixels", small)):
        run, chips = batch(REAL, scenes)
        print(f"batch, {name}: {chips / run.seconds:.1f}, or {chips / run.seconds / alone:.0%}")


def growth(folder: Path, count: int, side: int) -> None:
    """With a network that costs nothing, which would hide what grows."""
    for number in (count // 10, count):
        run, _ = batch(FREE, scenes := small_scenes(folder / str(number), number, side))
        print(f"{number} scenes: {run.seconds:.1f} s, {run.gigabytes:.2f} GB", flush=True)
    print(f"a rerun over {count}: {batch(FREE, scenes)[0].seconds:.1f} s")


def main() -> None:
    cases = {"rate": (rate, 200, 416), "growth": (growth, 1000, 100)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--count", type=int, help="of small scenes")
    parser.add_argument("--side", type=int, help="their pixels, up to 896")
    given = parser.parse_args()
    case, count, side = cases[given.case]
    with tempfile.TemporaryDirectory() as folder:
        case(Path(folder), given.count or count, given.side or side)


if __name__ == "__main__":
    main()
