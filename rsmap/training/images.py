"""Reading one training image. Only TIFF and JPEG 2000 need the geospatial packages."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from rsmap.core.choices import RGB
from rsmap.core.errors import TrainingError

if TYPE_CHECKING:
    from rsmap.core.grid import Grid

Window = tuple[int, int, int, int]
"""Top, left, bottom and right."""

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


def read_image(path: Path, window: Window | None = None) -> Stored:
    """With a window, the image may be of any size."""
    with reading(path):
        is_raster = path.suffix.lower() in RASTER_SUFFIXES
        return (_read_raster if is_raster else _read_with_pillow)(path, window)


def read_place(path: Path) -> tuple[tuple[int, int], Grid | None]:
    """An image's rows and columns, and its grid if it is georeferenced."""
    with reading(path):
        if path.suffix.lower() in RASTER_SUFFIXES:
            with open_raster(path) as file:
                return file.shape, _grid(file)
        with Image.open(path) as image:
            return image.size[::-1], None


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        cause = str(error.__cause__ or error).rstrip(".")
        raise TrainingError(f"Cannot read the image {path}: {cause}. Mend or remove it.") from error


def _check_size(path: Path, *sides: int) -> None:
    if max(sides) > MAX_SIDE:
        raise TrainingError(
            f"{path} is {max(sides):,} pixels long. A class folder takes images of up to "
            f"{MAX_SIDE:,}, each of one class."
        )


def _read_with_pillow(path: Path, window: Window | None) -> Stored:
    with Image.open(path) as file:
        if not window:
            _check_size(path, *file.size)
        if file.format == "PNG" and ";16" in str(file.tile[0].args):  # Pillow would drop 8 bits
            return _read_raster(path, window)
        image = file.crop((window[1], window[0], window[3], window[2])) if window else file
        if image.mode.startswith(("I", "F")):  # one band of more than 8 bits
            return Stored(np.asarray(image)[None])
        return Stored(np.asarray(image.convert("RGB")).transpose(2, 0, 1))


def open_raster(path: Path) -> Any:
    import rasterio
    from rasterio.errors import NotGeoreferencedWarning

    with _opening, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return rasterio.open(path)


def _grid(file: Any) -> Grid | None:
    from rsmap.core.grid import Grid

    is_placed = file.crs and not file.transform.is_identity
    return Grid(file.crs.to_wkt(), file.transform, *file.shape) if is_placed else None


def _is_transparency(file: Any) -> bool:
    """Near infrared is often tagged as alpha too, and has other values than these."""
    middle = tuple((max(side // 2 - 128, 0), min(side // 2 + 128, side)) for side in file.shape)
    return bool(np.isin(file.read(file.count, window=middle), (0, 255, 65535)).mean() > 0.8)


def _read_raster(path: Path, window: Window | None) -> Stored:
    from rsmap.scene.file_tags import PALETTE_BANDS, band_headers, read_palette

    with open_raster(path) as file:
        if not window:
            _check_size(path, *file.shape)
        values = file.read(window=window and (window[::2], window[1::2]))
        bands = band_headers(file)
        if (palette := read_palette(file)) is not None:
            values, bands = palette[:3, values[0]], PALETTE_BANDS
        if bands[-1].colour == "alpha" and _is_transparency(file):
            values, bands = values[:-1], bands[:-1]
        names, colours = tuple(band.name for band in bands), tuple(band.colour for band in bands)
        if not any(names) and sorted(colours) == sorted(RGB):
            names = colours
        calibrations = None
        if any(band.calibration for band in bands):
            calibrations = np.array([band.calibration or (1, 0) for band in bands], float)
        size = float(np.prod(grid.resolution) ** 0.5) if (grid := _grid(file)) else None
        return Stored(values, names if all(names) else (), calibrations, file.nodata, size)
