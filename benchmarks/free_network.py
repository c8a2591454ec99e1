"""The `rsmap` command with a network that costs next to nothing, so that all else shows."""

import sys

import cv2
import numpy as np

from rsmap.cli import main
from rsmap.core.choices import CELLS
from rsmap.runtime import Network


class ByRedness:
    """Forest, pasture or crop by each cell's red: vast, ragged regions with many holes."""

    description = "no network"

    def score(self, chips: np.ndarray) -> np.ndarray:
        shape = CELLS, len(chips) * CELLS
        red = cv2.resize(np.concatenate(chips[:, 0]), shape, interpolation=cv2.INTER_AREA)
        scores = np.full((len(chips), CELLS, CELLS, 11), 1e-4, np.float32)
        for output, level in ((1, 50), (5, 75), (0, 110)):
            scores[..., output] += np.exp(-np.abs(red.reshape(-1, CELLS, CELLS) - float(level)) / 8)
        return scores / scores.sum(-1, keepdims=True)


if __name__ == "__main__":
    Network.load = lambda _: ByRedness()
    sys.argv += ["--weights", "sentinel2"]  # whose outputs these are
    main()
