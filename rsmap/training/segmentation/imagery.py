"""A folder of labelled imagery, held as one long list of pixels that chips are gathered from."""

import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np

from rsmap.core.choices import RGB
from rsmap.core.errors import LabelError, TrainingError
from rsmap.core.scaling import STEPS_16_BIT, levels_16_bit
from rsmap.io.tables import read_table
from rsmap.training.images import read_image

STORED_BANDS = "blue", "green", "red", "rededge1", "rededge2", "rededge3", "nir", "swir16", "swir22"
"""As an image's file has them: Sentinel-2's B02 to B08, B11 and B12."""
BANDS = "red", "green", "blue", "nir", "swir16", "swir22", "rededge1", "rededge2", "rededge3"
"""As the network takes them, so that the usual sets are the first three, four and six."""
# Level-1C reflectance is about GAIN x Level-2A + HAZE, by five pairs of both.
GAIN = np.array([0.78, 0.68, 0.63, 0.80, 0.90, 0.82, 0.75, 0.80, 0.85], np.float32)
HAZE = np.array([0.033, 0.052, 0.080, 0.027, 0.004, 0.002, 0.030, 0.031, 0.030], np.float32)
LEVELS = "L1C", "L2A"
ANCHOR_SPACING, ANCHOR_SHARE = 4, 0.6


class Entry(NamedTuple):
    """A row of `index.csv`. Images of one place are held out together."""

    file: str
    level: str
    place: str
    weight: float
    """How often its pixels are drawn, beside those of other images."""

    def is_held_out(self, share: float, seed: int) -> bool:
        return zlib.crc32(f"{seed} {self.place}".encode()) < share * 2**32


def read_index(folder: Path) -> list[Entry]:
    path = folder / "index.csv"
    if not path.is_file():
        raise TrainingError(
            f"A pixel head trains on a folder with index.csv, images/ and labels/, and {folder} "
            "has no index.csv. workflows/landcover/ makes such a folder."
        )
    try:
        table = read_table(path, {name: (name,) for name in Entry._fields}, ("file", "level"))
    except LabelError as error:
        raise TrainingError(str(error)) from error
    entries = []
    for line, (file, level, place, weight) in zip(
        table.lines, zip(*map(table.column, Entry._fields), strict=True), strict=True
    ):
        if level.upper() not in LEVELS:
            raise TrainingError(f"Line {line} of {path} has the level '{level}', not L1C or L2A.")
        try:
            number = float(weight.replace(",", ".") or 1)
        except ValueError:
            number = np.nan
        if not 0 < number < np.inf:
            raise TrainingError(f"Line {line} of {path} needs a weight over 0, not '{weight}'.")
        entries.append(Entry(file, level.upper(), place or file, number))
    return entries


def at_top_of_atmosphere(stored: np.ndarray, level: str) -> np.ndarray:
    """A file's bands as (rows, columns, BANDS) of Level-1C reflectance, NaN if it lacks one."""
    reflectance = np.full((*stored.shape[1:], len(BANDS)), np.nan, np.float32)
    for band, plane in zip(STORED_BANDS, stored, strict=False):
        reflectance[..., BANDS.index(band)] = plane / np.float32(STEPS_16_BIT)
    return reflectance * GAIN + HAZE if level == "L2A" else reflectance


@dataclass(frozen=True)
class Imagery:
    levels: np.ndarray
    """(pixels, bands) of 16-bit Level-1C reflectance, so that pieces of any images fit together."""
    labels: np.ndarray
    """(pixels, outputs): probabilities out of 255, and all 0 where there is no label."""
    images: np.ndarray
    """(images, 3): the first pixel, the rows and the columns of each."""
    weights: np.ndarray
    anchors: np.ndarray
    """(anchors, 4): the image, row, column and class of some pixels that are well inside it."""

    @property
    def has_all_bands(self) -> np.ndarray:
        return self.levels[self.images[:, 0], -1] > 0

    @classmethod
    def read(cls, folder: Path, entries: Sequence[Entry], outputs: int) -> Self:
        with ThreadPoolExecutor() as pool:
            pairs = list(pool.map(lambda entry: _read_pair(folder, entry, outputs), entries))
        shapes = np.array([labels.shape[:2] for _, labels in pairs])
        firsts = np.cumsum(shapes.prod(1)) - shapes.prod(1)
        return cls(
            np.concatenate([levels for levels, _ in pairs]),
            np.concatenate([labels.reshape(-1, outputs) for _, labels in pairs]),
            np.column_stack([firsts, shapes]),
            np.array([entry.weight for entry in entries]),
            np.concatenate([_anchors(number, pair[1]) for number, pair in enumerate(pairs)]),
        )


def _read_pair(folder: Path, entry: Entry, outputs: int) -> tuple[np.ndarray, np.ndarray]:
    image, labels = (read_image(folder / kind / entry.file).values for kind in ("images", "labels"))
    if len(image) not in (len(RGB), len(BANDS)) or image.dtype.itemsize != 2:
        raise TrainingError(
            f"{folder / 'images' / entry.file} must have Sentinel-2's B02 to B08, B11 and B12, "
            "or the first three alone, as reflectance x 10000 in 16 bits."
        )
    if labels.shape != (outputs, *image.shape[1:]) or labels.dtype != np.uint8:
        raise TrainingError(
            f"{folder / 'labels' / entry.file} must be of its image's size, with {outputs} bands "
            "of 8 bits: the probability of each class out of 255, and then of cloud."
        )
    reflectance = at_top_of_atmosphere(image, entry.level).reshape(-1, len(BANDS))
    return levels_16_bit(reflectance), labels.transpose(1, 2, 0)


def _anchors(image: int, labels: np.ndarray) -> np.ndarray:
    size = -(-labels.shape[1] // ANCHOR_SPACING), -(-labels.shape[0] // ANCHOR_SPACING)
    planes = [cv2.resize(p, size, interpolation=cv2.INTER_AREA) for p in np.moveaxis(labels, 2, 0)]
    codes, rows, columns = np.nonzero(np.array(planes) > 255 * ANCHOR_SHARE)
    places = np.array([rows, columns]) * ANCHOR_SPACING + ANCHOR_SPACING // 2
    return np.column_stack([np.full(len(codes), image), *places, codes]).astype(np.int32)
