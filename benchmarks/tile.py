"""The whole `rsmap classify` on a Sentinel-2 tile, then TorchGeo's loop on as many chips."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from common import SAMPLE, SENTINEL2_TILE, TILED, measure, mirrored_scene


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=SENTINEL2_TILE, help="pixels along a side")
    side = parser.parse_args().side
    with tempfile.TemporaryDirectory() as folder:
        scene = mirrored_scene(Path(folder, "tile.tif"), side, **TILED)
        classify = "rsmap", "classify", "-o", Path(folder, "out"), "--overwrite", "--json"
        measure(*classify, SAMPLE)  # warms the cache
        print(f"rsmap --help: {measure('rsmap', '--help').seconds:.2f} s")
        print(f"rsmap inspect, tile: {measure('rsmap', 'inspect', scene).seconds:.2f} s")
        print(f"rsmap classify, sample: {measure(*classify, SAMPLE).seconds:.1f} s")

        ours = measure(*classify, scene)
        report = json.loads(ours.printed)
        chips = report["chips"]
        print(
            f"rsmap classify, tile: {chips} chips in {ours.seconds:.1f} s, "
            f"{chips / ours.seconds:.1f} chips/s, {ours.gigabytes:.2f} GB ({report['backend']})",
            flush=True,
        )
        peer = measure(sys.executable, Path(__file__).with_name("peer.py"), scene, chips)
        seconds = float(peer.printed)
        print(f"TorchGeo's loop, Swin-T, fp32: {seconds:.1f} s, {chips / seconds:.1f} chips/s")
        print(f"rsmap is {seconds / ours.seconds:.2f} times as fast")


if __name__ == "__main__":
    main()
