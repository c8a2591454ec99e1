"""`rsmap batch` and the Python API against `classify`; a batch's growth, rerun and sheets."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

import rasterio
from affine import Affine
from common import RSMAP, SAMPLE, SENTINEL2_TILE, TILED, Run, measure, mirrored_scene, script

REAL, FREE = (RSMAP,), script("free_network")
API = "import rsmap, sys; rsmap.classify(sys.argv[1], weights=sys.argv[3]).save(sys.argv[2])"
FOUR_CHIPS = {"landcover": 832, "sentinel2": 416}


def small_scenes(folder: Path, count: int, side: int, step: int = 0, per_row: int = 32) -> Path:
    """Each is a corner of the sample. They are adjacent, or start `step` pixels apart."""
    folder.mkdir()
    step = step or side
    with rasterio.open(SAMPLE) as sample:
        pixels = sample.read(window=((0, side), (0, side)))
        for number in range(count):
            row, column = divmod(number, per_row)
            place = sample.transform @ Affine.translation(column * step, row * step)
            profile = sample.meta | {"width": side, "height": side, "transform": place}
            with rasterio.open(
                folder / f"{number}.tif", "w", **profile, compress="deflate"
            ) as scene:
                scene.descriptions, scene.scales = sample.descriptions, sample.scales
                scene.write(pixels)
    return folder


def batch(program: tuple, scenes: Path, *options: str, again: bool = False) -> tuple[Run, int]:
    if not again:
        shutil.rmtree(f"{scenes}_maps", ignore_errors=True)
    run = measure(*program, "batch", scenes, "-o", f"{scenes}_maps", "--json", *options)
    return run, sum(scene["chips"] for scene in json.loads(run.printed)["scenes"])


def rate(folder: Path, given: argparse.Namespace) -> None:
    count, side = given.count or 200, given.side or FOUR_CHIPS[given.weights]
    weights = "--weights", given.weights
    measure(*REAL, "classify", SAMPLE, "-o", folder / "warm", *weights)
    large = mirrored_scene(folder / "large.tif", given.tile, **TILED)
    one = measure(*REAL, "classify", large, "-o", folder / "one", "--json", *weights)
    chips = json.loads(one.printed)["chips"]
    print(f"classify, a tile: {chips / one.seconds:.1f} chips a second", flush=True)

    def compare(name: str, run: Run, own: int) -> None:
        by_clock, by_cpu = own / chips * one.seconds / run.seconds, own / chips * one.cpu / run.cpu
        print(f"{name}: {by_clock:.0%} of that rate; {by_cpu:.0%} by processor time", flush=True)

    small = small_scenes(folder / "small", count, side)
    compare(f"batch, {count} scenes of {side} pixels", *batch(REAL, small, *weights))
    compare("the same without a mosaic", *batch(REAL, small, *weights, "--no-merge"))
    if not given.small_only:
        compare("batch, that tile", *batch(REAL, large, *weights))
        api = measure(sys.executable, "-c", API, large, folder / "api", given.weights)
        compare("the Python API, that tile", api, chips)


def sheets(folder: Path, given: argparse.Namespace) -> None:
    """Scenes that lie a sheet apart, with a network that costs nothing."""
    count, side = given.count or 24, given.side or 896
    scenes = small_scenes(folder / "scenes", count + 1, side, step=20_000, per_row=5)
    last = (scenes / f"{count}.tif").rename(folder / "last.tif")
    batch(FREE, scenes, "--no-merge", again=True)
    print(f"the mosaic of {count} scenes: {batch(FREE, scenes, again=True)[0].cpu:.1f} s")
    last.rename(scenes / last.name)
    print(f"one more, and the mosaic: {batch(FREE, scenes, again=True)[0].cpu:.1f} s")


def growth(folder: Path, given: argparse.Namespace) -> None:
    """With a network that costs nothing, which would hide what grows."""
    count, side = given.count or 1000, given.side or 100
    for number in (count // 10, count):
        run, _ = batch(FREE, scenes := small_scenes(folder / str(number), number, side))
        print(f"{number} scenes: {run.seconds:.1f} s, {run.gigabytes:.2f} GB", flush=True)
    print(f"a rerun over {count}: {batch(FREE, scenes, again=True)[0].seconds:.1f} s")


def main() -> None:
    cases = {"rate": rate, "growth": growth, "sheets": sheets}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--count", type=int, help="of small scenes")
    parser.add_argument("--side", type=int, help="their pixels, up to 896")
    parser.add_argument("--weights", choices=FOUR_CHIPS, default="landcover")
    parser.add_argument("--tile", type=int, default=SENTINEL2_TILE, help="pixels of the large one")
    parser.add_argument("--small-only", action="store_true", help="map the large one only once")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        cases[given.case](Path(folder), given)


if __name__ == "__main__":
    main()
