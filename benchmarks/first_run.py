"""The sample with an empty compile cache, with a warm one, and with new weights of that shape."""

import argparse
import os
import tempfile
from pathlib import Path

from common import RSMAP, SAMPLE, measure

from rsmap.models.weights.backbones import fetch_backbone
from rsmap.models.weights.file import write_weights
from rsmap.models.weights.registry import find_weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", default="landcover")
    parser.add_argument("--model")
    given = parser.parse_args()
    weights = find_weights(given.weights, given.model)
    if weights.info.backbone:
        fetch_backbone(weights.info.backbone)  # downloading is not timed
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RSMAP_CACHE"] = folder
        tensors = {
            name: array * 0.99 for name, array in weights.tensors().items() if array.ndim > 1
        }
        tensors = weights.tensors() | tensors | dict([*weights.int8_tensors().items()][1:])
        write_weights(other := Path(folder, "other.safetensors"), weights.info, tensors)
        cases = {"an empty cache": weights.path, "a warm one": weights.path, "new weights": other}
        runs = {
            name: measure(RSMAP, "classify", SAMPLE, "--weights", path, "-o", Path(folder, name))
            for name, path in cases.items()
        }
    for name, run in runs.items():
        by_clock, by_cpu = (run[at] / runs["a warm one"][at] for at in (0, -1))
        print(f"{name}: {run.seconds:.1f} s, {by_clock:.1f} times;", end=" ")
        print(f"{run.cpu:.1f} s of processor time, {by_cpu:.1f} times")


if __name__ == "__main__":
    main()
