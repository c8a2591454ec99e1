"""What the bands and values of a set of images mean, and their grey levels for a network."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from rsmap.core.choices import CHIP, RGB, unnamed_bands
from rsmap.core.errors import TrainingError
from rsmap.core.scaling import Scaling, Units, fitted_scaling, grey_levels
from rsmap.models.weights.info import ReadWith, Storage
from rsmap.training.images import Stored, Window, read_image
from rsmap.training.recipe import Data, Reading

IMAGENET = Scaling(mean=(123.68, 116.28, 103.53), std=(58.4, 57.12, 57.38))
SAMPLE_PIXELS = 500_000
SAME_SIZE = 0.02


class Bands(NamedTuple):
    names: tuple[str, ...]
    units: Units
    values: np.ndarray
    """(bands, rows, columns) of float32, and NaN where there is no data."""
    resolution: float | None

    def __str__(self) -> str:
        return f"the bands {', '.join(self.names)} ({self.units})"


def read_bands(path: Path, data: Reading, window: Window | None = None) -> Bands:
    stored = read_image(path, window)
    places = _places(path, stored, data)
    chosen = list(places.values())
    values = stored.values[chosen].astype(np.float32)
    is_8_bit = stored.values.dtype == np.uint8
    if stored.nodata is not None:
        fill = stored.values[chosen] == stored.nodata
        values[:, fill.all(0) if is_8_bit else fill.any(0)] = np.nan
    values[np.isinf(values)] = np.nan
    units: Units = "reflectance" if set(RGB) <= set(places) else "numbers"
    if data.scale or stored.calibrations is not None:
        stated = np.array([[1, 0]]) if stored.calibrations is None else stored.calibrations[chosen]
        if units == "reflectance":  # as in mapping, a band with no tags takes red's
            stated[(stated == (1, 0)).all(1)] = stated[0]
        values *= data.scale or stated[:, :1, None]
        values += stated[:, 1:, None] if data.offset is None else data.offset
    elif is_8_bit and set(RGB) <= set(places) <= {*RGB, "nir"}:
        values /= 255
        units = "8-bit"
    else:
        values += data.offset or 0
        units = "numbers"
    return Bands(tuple(places), units, values, data.ground_size or stored.resolution)


def options_to_remember(path: Path, data: Reading) -> ReadWith | None:
    """How an image is read, for mapping scenes that are stored like it."""
    if (data.bands, data.sensor, data.scale, data.offset) == (None,) * 4:
        return None
    stored = read_image(path, (0, 0, 1, 1))
    tags = () if stored.calibrations is None else map(tuple, stored.calibrations.tolist())
    storage = Storage(
        band_names=stored.names or ("",) * len(stored.values),
        dtype=stored.values.dtype.name,
        calibration=next((pair for pair in tags if pair != (1, 0)), None),
    )
    places: dict[str, int | str] = {n: at + 1 for n, at in _places(path, stored, data).items()}
    return ReadWith(
        storage=storage,
        bands=places if data.bands else None,
        sensor=data.sensor,
        scale=data.scale,
        offset=data.offset,
    )


def _places(path: Path, stored: Stored, data: Reading) -> dict[str, int]:
    """Each band to use, by name: red, green and blue first."""
    count = len(stored.values)
    if data.sensor and not (data.bands or stored.names):
        raise TrainingError(
            f"{path} does not name its bands, and data sets order a sensor's in their own ways. "
            "Name them, as in --bands B04=4,B03=3,B02=2,B08=8."
        )
    if data.bands or (stored.names and stored.names != RGB):
        from rsmap.scene.bands import Listing, named_places

        listing = Listing(str(path), stored.names or ("",) * count)
        if places := named_places(listing, data.bands, data.sensor):
            return {name: places[name] for name in (*RGB, *places) if name in places}
    is_rgb_image = stored.names == RGB or (stored.values.dtype == np.uint8 and count in (3, 4))
    return dict(
        zip((*RGB, "nir") if is_rgb_image else unnamed_bands(count), range(count), strict=False)
    )


@dataclass(frozen=True)
class Reader:
    bands: tuple[str, ...]
    scaling: Scaling
    data: Data
    resolution: float
    """Metres in a pixel of what is returned."""
    unstated_size: float
    """Metres in a pixel of an image that says nothing of its own."""

    def read(self, path: Path) -> np.ndarray:
        """(rows, columns, bands) grey levels, resized by the kernels that mapping uses."""
        found = read_bands(path, self.data)
        scaling = self.scaling
        if found.units == "8-bit" and scaling.white:  # grey levels already, as EuroSAT's are
            scaling = scaling.model_copy(update={"white": None})
        if found.units != scaling.units or not set(self.bands) <= set(found.names):
            raise TrainingError(
                f"{path} has {found}, and the weights take {', '.join(self.bands)} "
                f"({scaling.units})."
            )
        zoom = (found.resolution or self.unstated_size) / self.resolution
        size = [max(1, round(side * zoom)) for side in found.values.shape[:0:-1]]
        planes = []
        for band, name in enumerate(self.bands):
            low, high = scaling.span(band)
            usual = low + (high - low) * scaling.mean[band] / 255
            plane = np.nan_to_num(found.values[found.names.index(name)], nan=usual)
            if abs(zoom - 1) > SAME_SIZE:
                kernel = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
                plane = cv2.resize(plane, size, interpolation=kernel)
            planes.append(plane)
        return grey_levels(planes, scaling).transpose(1, 2, 0)


def middle_chip(image: np.ndarray) -> np.ndarray:
    """(bands, 224, 224) from the middle of an image, which is mirrored where it is too small."""
    short = np.maximum(CHIP - np.array(image.shape[:2]), 0)
    image = np.pad(image, [*((n // 2, n - n // 2) for n in short), (0, 0)], "symmetric")
    top, left = (np.array(image.shape[:2]) - CHIP) // 2
    return np.ascontiguousarray(image[top : top + CHIP, left : left + CHIP].transpose(2, 0, 1))


@dataclass(frozen=True)
class Survey:
    """What a set of images has in common. Making one reads them all, so a corrupt one is named."""

    bands: tuple[str, ...]
    units: Units
    side: float
    """Of the median image, in pixels."""
    resolution: float | None
    extent: float | None
    """The side of the median image, in metres."""
    pixels: np.ndarray
    """(bands, pixels): a sample of the values."""

    @classmethod
    def of(cls, paths: Sequence[Path], data: Data) -> Survey:
        first = read_bands(paths[0], data)

        def measure(path: Path) -> tuple[float, float, np.ndarray]:
            found = read_bands(path, data)
            if (set(found.names), found.units) != (set(first.names), first.units):
                raise TrainingError(f"{path} has {found}, but {paths[0]} has {first}.")
            pixels = found.values.reshape(len(found.names), -1)
            step = max(1, pixels.shape[1] * len(paths) // SAMPLE_PIXELS) | 1
            sample = pixels[:, ::step][[found.names.index(name) for name in first.names]]
            return pixels.shape[1] ** 0.5, found.resolution or np.nan, sample

        with ThreadPoolExecutor() as pool:
            sides, sizes, samples = zip(*pool.map(measure, paths), strict=True)
        known = np.isfinite(sizes).all()
        pixels = np.concatenate(samples, axis=1)
        return cls(
            first.names,
            first.units,
            float(np.median(sides)),
            float(np.median(sizes)) if known else None,
            float(np.median(np.multiply(sides, sizes))) if known else None,
            pixels[:, np.isfinite(pixels).all(0)],
        )

    def scaling(self) -> Scaling:
        if (self.bands, self.units) == (RGB, "8-bit"):
            return IMAGENET
        check_values(self.pixels, self.units)
        return fitted_scaling(self.pixels, self.units)


def check_values(pixels: np.ndarray, units: Units) -> None:
    if not pixels.size:
        raise TrainingError("The training images hold only nodata.")
    if units == "reflectance":
        darkest, brightest = np.percentile(pixels[:3], (2, 90))
        if darkest < -0.03 or not 0.002 < brightest < 1.2:
            raise TrainingError(
                f"The images have reflectances of {darkest:.3g} to {brightest:.3g}, where land "
                "has 0.02 to 0.4. Mend their tags, or pass --scale and --offset."
            )
