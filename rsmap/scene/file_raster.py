"""A raster file, local or remote, read through GDAL."""

import atexit
import os
import threading
import uuid
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.vrt import WarpedVRT
from rasterio.warp import transform
from rasterio.windows import Window

from rsmap.core.errors import SceneError
from rsmap.core.grid import Box, Grid
from rsmap.io import s3, urls
from rsmap.io.gdal import gdal_error, read_with_gdal
from rsmap.io.retries import ReadError
from rsmap.scene.file_tags import PALETTE_BANDS, band_headers, read_palette
from rsmap.scene.raster import Header, Raster, check_size

MAX_BANDS = 1024
OPEN_FILES = 64
# Holds a row of blocks of a Sentinel-2 tile, so that neighbouring blocks decode nothing twice.
DECODED_CACHE_BYTES = 400 << 20
UNREADABLE = {".sid": "MrSID", ".ecw": "ECW"}


class FileRaster(Raster):
    """Opened when first used. Threads share one handle under a lock, and so its decoded tiles."""

    def __init__(self, url: str, expand_palette: bool = True, tolerance: float = 1e-6) -> None:
        self._tolerance = tolerance  # in pixels, when it is warped to another grid
        self._expand_palette = expand_palette
        self.url = urls.absolute(url)
        self.name = urls.printable(urls.shown(url))
        self._token = uuid.uuid4().hex  # a file that is written again gets a new handle

    @cached_property
    def header(self) -> Header:
        return self._use(None, self._read_header)

    @cached_property
    def _palette(self) -> np.ndarray | None:
        return self.colours() if self._expand_palette else None

    def colours(self) -> np.ndarray | None:
        """Red, green, blue and alpha of each value, if the file's one band is a palette."""
        return self._use(None, read_palette)

    def read(self, indexes: Sequence[int], grid: Grid, box: Box, step: int = 1) -> np.ndarray:
        warp, window = self._place(grid, box)
        shape = tuple(-(-side // step) for side in box.shape)
        stored = [index + 1 for index in indexes] if self._palette is None else [1]
        pixels = self._use(warp, lambda file: file.read(stored, window=window, out_shape=shape))
        return pixels if self._palette is None else self._palette[list(indexes)][:, pixels[0]]

    def read_mask(self, grid: Grid, box: Box) -> np.ndarray | None:
        if not self.header.has_mask:
            return None
        if self._palette is not None:
            return self.read([3], grid, box)[0] > 0
        warp, window = self._place(grid, box)
        return self._use(warp, lambda file: file.read_masks(1, window=window)) > 0

    def _place(self, grid: Grid, box: Box) -> tuple[Grid | None, Window]:
        """The grid to warp to, if the file's pixels are not those of `grid`, and the window."""
        offset = self.header.grid.offset_in(grid)
        if offset is not None:
            own = box.shift(-offset[0], -offset[1])
            if own.clip(self.header.grid.box) == own:
                return None, Window(own.left, own.top, *own.shape[::-1])
        return grid, Window(box.left, box.top, *box.shape[::-1])

    def _use[T](self, warp: Grid | None, action: Callable[[Any], T]) -> T:
        """Do something with the open file."""
        opened = False

        def attempt(path: str) -> T:
            nonlocal opened
            handle = _handle(self._token, warp, path)  # a new signature gets a new handle
            with handle.lock:
                try:
                    return action(handle.dataset(path, warp, self._tolerance))
                except (RasterioError, CPLE_BaseError) as error:
                    opened, failure = handle.close(), gdal_error(error)
            raise failure

        try:
            return read_with_gdal(self.url, attempt)
        except ReadError as error:
            cause = str(error)
        raise self._failure(cause, opened)

    def _failure(self, cause: str, opened: bool) -> SceneError:
        path = Path(urls.file_name(self.url))
        if kind := UNREADABLE.get(path.suffix.lower()):
            return SceneError(
                f"{self.name} is {kind}, which rsmap cannot read. Convert it with a GDAL that can, "
                f"such as QGIS's on Windows: gdal_translate -of COG {path} {path.stem}.tif"
            )
        if urls.is_remote(self.url):
            advice = s3.advice(self.url)
            if "not recognized" in cause and not path.suffix:
                advice += " If it is a STAC API, search it with --aoi and --dates."
            return SceneError(f"Cannot read {self.name}: {cause}.{advice}")
        if not self.url.startswith("/vsi") and not Path(self.url).exists():
            return SceneError(f"{self.name} does not exist.")
        if opened or "TIFF" in cause:
            return SceneError(f"{self.name} is damaged or cut short ({cause}). Copy it again.")
        if "Permission denied" in cause:
            return SceneError(f"Cannot read {self.name}: permission denied.")
        return SceneError(f"{self.name} is empty or is not a raster. Give a GeoTIFF or a product.")

    def _read_header(self, file: Any) -> Header:
        if not 0 < file.count <= MAX_BANDS:
            parts = (
                f" Give one of its parts, such as {file.subdatasets[0]}" if file.subdatasets else ""
            )
            if file.driver in ("netCDF", "HDF5", "Zarr") and not urls.is_local(self.url):
                parts = " Download and unpack it, and its variables are read as bands."
            raise SceneError(
                f"{self.name} has {file.count} bands; rsmap reads 1 to {MAX_BANDS}."
                + urls.shown(parts)
            )
        if any(dtype.startswith("complex") for dtype in file.dtypes):
            raise SceneError(f"{self.name} holds complex numbers, as radar does, not colours.")
        if not urls.is_remote(self.url) and file.driver == "GTiff":
            # A file cut short fails now, not at the end of the work.
            file.read(file.count, window=Window(file.width - 1, file.height - 1, 1, 1))
        grid = self._read_grid(file)
        check_size(self.name, grid)
        is_palette = self._expand_palette and file.colorinterp == (ColorInterp.palette,)
        return Header(
            grid,
            PALETTE_BANDS if is_palette else band_headers(file),
            file.tags(),
            has_mask=is_palette or file.mask_flag_enums[0] == [MaskFlags.per_dataset],
            has_overviews=bool(file.overviews(1)),
            striped=file.block_shapes[0][1] == file.width > file.block_shapes[0][0],
            warped=isinstance(file, WarpedVRT),
        )

    def _read_grid(self, file: Any) -> Grid:
        placed = not (file.transform.is_identity or file.transform.is_degenerate)
        if placed and file.crs:
            grid = Grid(file.crs.to_wkt(version="WKT2_2019"), file.transform, *file.shape)
            if grid.is_on_earth:
                return grid
        if placed:
            raise SceneError(
                f"{self.name} has no coordinate reference system on the Earth, so its pixels have "
                "no known size or place. Assign one: gdal_edit -a_srs EPSG:<code>."
            )
        raise SceneError(
            f"{self.name} has no georeference, so a map of it would have no size or place. "
            "Georeference it first, such as with QGIS's Georeferencer."
        )


class _Handle:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._dataset: Any = None

    def dataset(self, path: str, warp: Grid | None, tolerance: float) -> Any:
        if self._dataset is None:
            if "GDAL_CACHEMAX" not in os.environ:
                rasterio.env.set_gdal_config("GDAL_CACHEMAX", DECODED_CACHE_BYTES)
            with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
                file = _rectified(rasterio.DatasetReader(_encodable(path)))
                self._dataset = _warp(file, warp, tolerance) if warp else file
        return self._dataset

    def close(self) -> bool:
        """Drop the file, and say whether it had been opened."""
        opened, self._dataset = self._dataset is not None, None
        return opened


@lru_cache(OPEN_FILES)
def _handle(_token: str, _warp: Grid | None, _path: str) -> _Handle:
    return _Handle()


@atexit.register  # rasterio prints empty errors for files that are open when Python ends
def close_files() -> None:
    """Each file closes as soon as no thread is reading it, and opens again if it is needed."""
    _handle.cache_clear()


def _encodable(path: str) -> str:
    """rasterio takes only UTF-8 names. This file system of GDAL's takes any bytes, quoted."""
    return path if urls.printable(path) == path else f"/vsicached?file={quote(os.fsencode(path))}"


def _warp(file: Any, grid: Grid, tolerance: float) -> WarpedVRT:
    """Nearest neighbour, which keeps nodata values and quality codes as they are."""
    shape = {"height": grid.height, "width": grid.width}
    return WarpedVRT(file, crs=grid.wkt, transform=grid.transform, tolerance=tolerance, **shape)


def _rectified(file: Any) -> Any:
    """The file on a regular grid, if only control points or RPCs place it."""
    if file.crs and not file.transform.is_identity:
        return file
    # Given a grid of our own, rasterio would ignore both, so GDAL chooses it.
    points, points_crs = file.gcps
    if len(points) >= 3 and points_crs:
        [longitude], [latitude] = transform(points_crs, "EPSG:4326", [points[0].x], [points[0].y])
        crs = points_crs if points_crs.is_projected else _utm(longitude, latitude)
        return WarpedVRT(file, src_crs=points_crs, crs=crs, tolerance=1e-6)
    if rpcs := file.rpcs:
        settings = {"SRC_METHOD": "RPC", "RPC_HEIGHT": rpcs.height_off, "tolerance": 1e-6}
        return WarpedVRT(
            file, src_crs="EPSG:4326", crs=_utm(rpcs.long_off, rpcs.lat_off), **settings
        )
    return file


def _utm(longitude: float, latitude: float) -> Any:
    zone = int((longitude + 180) % 360 // 6) + 1
    return rasterio.CRS.from_epsg((32600 if latitude >= 0 else 32700) + zone)
