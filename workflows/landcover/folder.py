"""The folder of imagery that these scripts share. docs/landcover.md describes it."""

import warnings
from pathlib import Path

import numpy as np
import rasterio

from rsmap.io.tables import read_table
from rsmap.training.segmentation.imagery import at_top_of_atmosphere

CLASSES = "water trees grass flooded_vegetation crops shrub built bare snow_ice"
CODES = {name: code for code, name in enumerate(CLASSES.split())}
COLUMNS = "file", "level", "place", "weight", "sky", "classes", "europe", "labelled", "source"

Row = dict[str, str]

warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)


def read_rows(folder: Path) -> list[Row]:
    table = read_table(folder / "index.csv", {name: (name,) for name in COLUMNS}, COLUMNS[:2])
    columns = zip(*map(table.column, COLUMNS), strict=True)
    return [dict(zip(COLUMNS, cells, strict=True)) for cells in columns]


def read_bands(path: Path) -> np.ndarray:
    with rasterio.open(path) as file:
        return file.read()


def write_bands(path: Path, bands: np.ndarray) -> None:
    path.parent.mkdir(exist_ok=True)
    count, height, width = bands.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=bands.dtype) as file:
        file.write(bands)


def read_reflectance(folder: Path, row: Row) -> tuple[np.ndarray, np.ndarray]:
    """Level-1C reflectance (rows, columns, bands), and which pixels hold data."""
    stored = read_bands(folder / "images" / row["file"])
    return at_top_of_atmosphere(stored, row["level"].upper()), stored[:3].any(0)


def teachers_path(folder: Path, row: Row) -> Path:
    """Probabilities out of 255: Dynamic World's nine classes, then cloud and shadow."""
    return (folder / "teachers" / row["file"]).with_suffix(".npy")
