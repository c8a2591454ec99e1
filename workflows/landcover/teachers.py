"""Run the two teachers on a folder of imagery: `python teachers.py FOLDER DYNAMIC_WORLD.npz`.

Images that are done already are skipped. One that has a cloud mask in `masks/` (CloudSEN12's codes)
needs no cloud network.
"""

import sys
from functools import cache
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from dynamic_world import DynamicWorld
from folder import Row, read_bands, read_reflectance, read_rows, teachers_path
from scipy import ndimage
from scipy.special import softmax
from ukis_csmask.mask import CSmask

from rsmap.core.scaling import STEPS_16_BIT

CLOUD_BANDS = {"blue": 0, "green": 1, "red": 2, "nir": 6, "swir16": 7, "swir22": 8}
CLOUD_TILE = 256
MASK_CLOUD, MASK_SHADOW = (1, 2), 3


@cache
def cloud_network(level: str) -> CSmask:
    blank = np.zeros((CLOUD_TILE, CLOUD_TILE, len(CLOUD_BANDS)), np.float32)
    return CSmask(blank, list(CLOUD_BANDS), level)


def cloud_and_shadow(folder: Path, row: Row) -> np.ndarray | float:
    """Their probabilities by UKIS-CSMASK, whose own interface gives none. It is best at 20 m."""
    if (folder / "masks" / row["file"]).exists():
        [codes] = read_bands(folder / "masks" / row["file"])
        return np.array([np.isin(codes, MASK_CLOUD), codes == MASK_SHADOW])
    if row.get("sky") in ("clear", "overcast"):
        return 0
    model = cloud_network(row["level"])
    bands = read_bands(folder / "images" / row["file"])[list(CLOUD_BANDS.values())]
    small = np.dstack([cv2.resize(x, None, fx=0.5, fy=0.5) for x in bands]) / STEPS_16_BIT
    rows, columns, _ = small.shape
    margins = (0, -rows % CLOUD_TILE), (0, -columns % CLOUD_TILE), (0, 0)
    padded = np.pad((small - model.band_mean) / model.band_std, margins, "symmetric")
    logits = np.empty((3, *padded.shape[:2]), np.float32)
    for top, left in product(range(0, rows, CLOUD_TILE), range(0, columns, CLOUD_TILE)):
        tile = np.s_[top : top + CLOUD_TILE, left : left + CLOUD_TILE]
        inputs = {model.input_names: padded[tile].transpose(2, 0, 1)[None].astype(np.float32)}
        logits[:, *tile] = model.session.run(None, inputs)[0][0]
    found = softmax(logits[:, :rows, :columns], axis=0)[1:]
    return np.array([cv2.resize(plane, bands.shape[:0:-1]) for plane in found])


def main(folder: Path, weights: Path) -> None:
    teacher = DynamicWorld(weights)
    (folder / "teachers").mkdir(exist_ok=True)
    for row in read_rows(folder):
        if row.get("labelled") == "yes" or teachers_path(folder, row).exists():
            continue
        reflectance, valid = read_reflectance(folder, row)
        if not valid.all():  # black would be taken for water along its edge
            _, nearest = ndimage.distance_transform_edt(~valid, return_indices=True)
            reflectance = reflectance[*nearest]
        found = np.empty((11, *valid.shape), np.float32)
        found[:9], found[9:] = teacher.probabilities(reflectance), cloud_and_shadow(folder, row)
        np.save(teachers_path(folder, row), np.rint(255 * found).astype(np.uint8))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
