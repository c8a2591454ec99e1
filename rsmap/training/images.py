"""Reading one image of a class folder. Only TIFF and JPEG 2000 need the geospatial packages."""

import threading
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from rsmap.core.choices import RGB
from rsmap.core.errors import TrainingError

RASTER_SUFFIXES = {".tif", ".tiff", ".jp2"}
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".ppm", ".webp", *RASTER_SUFFIXES}
MAX_SIDE = 4096

_opening = threading.Lock()  # threads share the warning filters


@dataclass(frozen=True)
class Stored:
    """An image as its file holds it."""

    values: np.ndarray
    """(bands, rows, columns)."""
    names: tuple[str, ...] = ()
    """Empty where the file names no band."""
    calibrations: np.ndarray | None = None
    """(bands, 2): the scale and offset to reflectance, where the file states them."""
    nodata: float | None = None
    resolution: float | None = None


def read_image(path: Path) -> Stored:
    try:
        return (
            _read_raster(path)
            if path.suffix.lower() in RASTER_SUFFIXES
            else _read_with_pillow(path)
        )
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        cause = str(error.__cause__ or error).rstrip(".")
        raise TrainingError(f"Cannot read the image {path}: {cause}. Mend or remove it.") from error


def _check_size(path: Path, *sides: int) -> None:
    if max(sides) > MAX_SIDE:
        raise TrainingError(
            f"{path} is {max(sides):,} pixels long. A class folder takes images of up to "
            f"{MAX_SIDE:,}, each of one class."
        )


def _read_with_pillow(path: Path) -> Stored:
    with Image.open(path) as image:
        _check_size(path, *image.size)
        if image.format == "PNG" and ";16" in str(image.tile[0].args):  # Pillow would drop 8 bits
            return _read_raster(path)
        if image.mode.startswith(("I", "F")):  # one band of more than 8 bits
            return Stored(np.asarray(image)[None])
        return Stored(np.asarray(image.convert("RGB")).transpose(2, 0, 1))


def _read_raster(path: Path) -> Stored:
    import rasterio
    from rasterio.errors import NotGeoreferencedWarning

    from rsmap.core.grid import Grid
    from rsmap.scene.file_tags import PALETTE_BANDS, band_headers, read_palette

    with _opening, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        file = rasterio.open(path)
    with file:
        _check_size(path, *file.shape)
        values, bands = file.read(), band_headers(file)
        if (palette := read_palette(file)) is not None:
            values, bands = palette[:3, values[0]], PALETTE_BANDS
        # Near infrared is often tagged as alpha too, and has other values than these.
        if bands[-1].colour == "alpha" and np.isin(values[-1], (0, 255, 65535)).mean() > 0.8:
            values, bands = values[:-1], bands[:-1]
        names, colours = tuple(band.name for band in bands), tuple(band.colour for band in bands)
        if not any(names) and sorted(colours) == sorted(RGB):
            names = colours
        calibrations = None
        if any(band.calibration for band in bands):
            calibrations = np.array([band.calibration or (1, 0) for band in bands], float)
        size = None
        if file.crs and not file.transform.is_identity:
            grid = Grid(file.crs.to_wkt(), file.transform, *file.shape)
            size = float(np.prod(grid.resolution) ** 0.5)
        return Stored(values, names if all(names) else (), calibrations, file.nodata, size)
