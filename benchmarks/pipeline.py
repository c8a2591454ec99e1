"""Time and memory of everything but the network, by the scene's layout and size."""

import argparse
import tempfile
from pathlib import Path

from common import SENTINEL2_TILE, TILED, measure, mirrored_scene, script

CASES = {
    "tiled": {"side": SENTINEL2_TILE, **TILED},
    "striped": {"side": SENTINEL2_TILE, "blockysize": 1},
    "ten-tiles": {"side": round(SENTINEL2_TILE * 10**0.5), **TILED},
    "sparse-20k": {"side": 20_000, "filled": 4096, **TILED},
    "sparse-100k": {"side": 100_000, "filled": 4096, **TILED},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    for name in parser.parse_args().cases or CASES:
        with tempfile.TemporaryDirectory() as folder:
            scene = mirrored_scene(Path(folder, "scene.tif"), **CASES[name])
            run = measure(*script("free_network"), "classify", scene, "-o", Path(folder, "out"))
            print(f"{name:12} {run.seconds:6.1f} s  {run.gigabytes:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
