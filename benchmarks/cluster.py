"""The client's share of the processor time, with a scheduler and two workers on this machine."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
from archive import small_scenes
from common import RSMAP, SAMPLE, SENTINEL2_TILE, TILED, measure, mirrored_scene

LOOPBACK = "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"


@contextmanager
def two_workers(folder: Path) -> Iterator[tuple[str, list[psutil.Process]]]:
    file = folder / "scheduler.json"
    worker = "worker", "--no-nanny", "--nthreads=1"
    with ExitStack() as stack:
        processes = []
        for words in (("scheduler", "--port=0"), worker, worker):
            command = [sys.executable, "-m", "dask", *words, *LOOPBACK, f"--scheduler-file={file}"]
            processes.append(psutil.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(processes[-1].kill)
        while not (file.exists() and file.read_text().endswith("}")):
            time.sleep(0.1)
        yield json.loads(file.read_text())["address"], processes[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="batch, mosaic, tile")
    parser.add_argument("--weights", default="landcover")
    parser.add_argument("--tile", type=int, default=SENTINEL2_TILE, help="its pixels")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, two_workers(folder := Path(name)) as (url, workers):

        def run(title: str, *words: object) -> None:
            before = sum(sum(worker.cpu_times()[:2]) for worker in workers)
            client = measure(RSMAP, *words, "--scheduler", url, "--weights", given.weights).cpu
            theirs = sum(sum(worker.cpu_times()[:2]) for worker in workers) - before
            share = client / (client + theirs)
            print(
                f"{title}: client {client:.1f} s, workers {theirs:.1f} s: {share:.0%}", flush=True
            )

        run("loading the network", "classify", SAMPLE, "-o", folder / "warm", "--block-size", 1)
        cases = given.cases or ("batch", "mosaic", "tile")
        batch = "batch", small_scenes(folder / "scenes", 24, 896), "-o", folder / "maps"
        if {"batch", "mosaic"} & set(cases):
            run("24 scenes", *batch, "--no-merge")
        if "mosaic" in cases:
            run("their mosaic", *batch)
        if "tile" in cases:
            large = mirrored_scene(folder / "large.tif", given.tile, **TILED)
            run("classify, a tile", "classify", large, "-o", folder / "tile")


if __name__ == "__main__":
    main()
