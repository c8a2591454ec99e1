# /// script
# requires-python = "==3.13.*"
# dependencies = ["numpy<2.4", "rasterio", "tensorflow-cpu", "ukis-csmask[cpu]"]
# ///
"""Run the two teachers on a folder of imagery: `uv run teachers.py FOLDER DYNAMIC_WORLD_MODEL`.

TensorFlow has no build for rsmap's Python, so this has an environment of its own. Images that are
done already are skipped.
"""

import csv
import sys
import warnings
from pathlib import Path

import numpy as np
import rasterio
import tensorflow as tf
from ukis_csmask.mask import CSmask

# Dynamic World's published input scaling: the offset and spread of each band's logarithm.
OFFSETS = np.array([1.74173, 1.72612, 1.67983, 1.77350, 2.28915, 2.38294, 2.38289, 2.19525, 1.55481])
SPREADS = np.array([2.02330, 2.03891, 2.17959, 2.28901, 2.61717, 2.77342, 2.75783, 2.78909, 2.41405])
# It needs Level-1C, which is about GAIN x Level-2A + HAZE.
GAIN = np.array([0.63, 0.68, 0.78, 0.75, 0.80, 0.85, 0.80, 0.90, 0.82])
HAZE = np.array([0.080, 0.052, 0.033, 0.030, 0.031, 0.030, 0.027, 0.004, 0.002])
CLOUD_BANDS = {"blue": 0, "green": 1, "red": 2, "nir": 6, "swir16": 7, "swir22": 8}
CLOUD_SHRINK = 2
"""The cloud network works best on pixels coarser than 10 m."""
CLOUD_TILE = 256
SMALLEST_CLOUDY = 128
"""Smaller images are patches of data sets, which were chosen to be clear."""


def land_cover(network, reflectance: np.ndarray, level: str) -> np.ndarray:
    """(rows, columns, 9) reflectance to the probabilities of Dynamic World's nine classes."""
    at_top = reflectance * GAIN + HAZE if level == "L2A" else reflectance
    scaled = 5 * (np.log1p(50 * at_top) - OFFSETS) / SPREADS - 1
    return tf.nn.softmax(network(tf.sigmoid(scaled.astype(np.float32))[None]))[0].numpy()


class Clouds:
    """UKIS-CSMASK's network for one level. Its own interface gives no probabilities."""

    def __init__(self, level: str) -> None:
        blank = np.zeros((CLOUD_TILE, CLOUD_TILE, len(CLOUD_BANDS)), np.float32)
        self.model = CSmask(blank, list(CLOUD_BANDS), level)

    def probabilities(self, reflectance: np.ndarray) -> np.ndarray:
        """Of cloud and of shadow."""
        size = reflectance.shape[:2]
        small = tf.image.resize(reflectance, [n // CLOUD_SHRINK for n in size], "area").numpy()
        small = (small[..., list(CLOUD_BANDS.values())] - self.model.band_mean) / self.model.band_std
        rows, columns = small.shape[:2]
        margins = (0, -rows % CLOUD_TILE), (0, -columns % CLOUD_TILE), (0, 0)
        padded = np.pad(small, margins, "symmetric").astype(np.float32).transpose(2, 0, 1)
        logits = np.empty((3, *padded.shape[1:]), np.float32)
        for top in range(0, rows, CLOUD_TILE):
            for left in range(0, columns, CLOUD_TILE):
                tile = np.s_[:, top : top + CLOUD_TILE, left : left + CLOUD_TILE]
                inputs = {self.model.input_names: padded[tile][None]}
                logits[tile] = self.model.session.run(None, inputs)[0][0]
        found = tf.nn.softmax(logits[:, :rows, :columns].transpose(1, 2, 0))
        return tf.image.resize(found[..., 1:], size).numpy()


def main(folder: Path, model: str) -> None:
    warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
    network = tf.function(tf.saved_model.load(model).__call__)
    clouds = {level: Clouds(level) for level in ("L1C", "L2A")}
    (folder / "teachers").mkdir(exist_ok=True)
    for row in csv.DictReader((folder / "index.csv").read_text("utf-8-sig").splitlines()):
        output = (folder / "teachers" / row["file"]).with_suffix(".npy")
        if output.exists():
            continue
        with rasterio.open(folder / "images" / row["file"]) as image:
            if image.count < len(GAIN):
                continue
            reflectance = image.read().transpose(1, 2, 0) / np.float32(10000)
        found = np.zeros((*reflectance.shape[:2], 11), np.float32)
        found[..., :9] = land_cover(network, reflectance, row["level"])
        if min(reflectance.shape[:2]) >= SMALLEST_CLOUDY:
            found[..., 9:] = clouds[row["level"]].probabilities(reflectance)
        np.save(output, np.rint(255 * found).astype(np.uint8).transpose(2, 0, 1))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
