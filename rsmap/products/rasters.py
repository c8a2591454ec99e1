"""Maps, their confidence and their probabilities, as Cloud Optimized GeoTIFFs."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError
from rasterio.windows import Window

from rsmap.core.choices import LEGEND_TAG, NO_PROBABILITY, PROBABILITIES_TAG
from rsmap.core.grid import Box, Grid
from rsmap.core.legend import Legend, legend_tag
from rsmap.products.styles import attribute_table, raster_style

WRITE_CACHE_BYTES = 64 << 20
"""Tiles are written in order, so GDAL's larger cache for reading would only hold memory."""
WORTH_THREADS = 1 << 22
"""Pixels."""

Tiles = Iterable[tuple[Box, np.ndarray]]
"""Those that are left out, or all nodata, take no space."""


def write_map(
    path: Path, name: str, grid: Grid, tiles: Tiles, legend: Legend, hectares: Mapping[int, float]
) -> None:
    """A raster of codes, with its attribute table and its style beside it."""

    def describe(raster: Any) -> None:
        raster.descriptions = (name,)
        colours = {code: (*land.rgb, 255) for code, land in legend.items()}
        raster.write_colormap(1, {0: (0, 0, 0, 0), **colours})
        raster.update_tags(**{LEGEND_TAG: legend_tag(legend)})

    dtype = np.min_scalar_type(max(legend)).name
    _write_cog(path, grid, dtype, tiles, describe, resampling="nearest", level=3)
    Path(f"{path}.aux.xml").write_text(attribute_table(legend, hectares), "utf-8")
    path.with_suffix(".qml").write_text(raster_style(legend), "utf-8")


def write_count(path: Path, grid: Grid, tiles: Tiles) -> None:
    def describe(raster: Any) -> None:
        raster.descriptions = ("count",)

    _write_cog(path, grid, "uint16", tiles, describe, resampling="nearest", level=1)


def write_codes(path: Path, grid: Grid, tiles: Tiles) -> None:
    """Bytes for rsmap's own use."""
    _write_cog(path, grid, "uint8", tiles, lambda _: None, overviews="none", level=1)


def write_planes(path: Path, grid: Grid, tiles: Tiles, count: int) -> None:
    """Planes of bytes for rsmap's own use, as quickly as can be. They have no nodata value."""
    profile = "GTiff", grid.width, grid.height, count, grid.wkt, grid.transform, "uint8"
    layout: dict[str, Any] = {"tiled": True, "interleave": "band", "photometric": "minisblack"}
    layout |= {"compress": "zstd", "zstd_level": 1, "predictor": 2, "bigtiff": "if_safer"}
    try:
        with rasterio.open(path, "w", *profile, **layout) as raster:
            for box, planes in tiles:
                window = Window(box.left, box.top, *box.shape[::-1])
                raster.write(planes, window=window)
        with rasterio.open(path) as raster:  # a write that fails while it closes is not reported
            if not np.array_equal(raster.read(window=window), planes):
                raise RasterioError("it came out incomplete")
    except (RasterioError, CPLE_BaseError) as error:
        raise OSError(f"{path.name} failed, perhaps on a full disk ({error})") from error


def write_confidence(path: Path, grid: Grid, tiles: Tiles) -> None:
    def describe(raster: Any) -> None:
        raster.descriptions, raster.units = ("confidence",), ("percent",)

    # Confidence is noisy: its draft would take long to compress, and shrink little.
    options: dict[str, Any] = {"resampling": "average", "level": 1, "predictor": 2}
    _write_cog(path, grid, "uint8", tiles, describe, compress_draft=False, **options)


def write_probabilities(path: Path, grid: Grid, tiles: Tiles, legend: Legend) -> None:
    """A band for each class. Tiles are (classes, rows, columns)."""

    def describe(raster: Any) -> None:
        raster.descriptions = [land.name for land in legend.values()]
        raster.units = ["percent"] * len(legend)
        raster.update_tags(**{PROBABILITIES_TAG: ",".join(map(str, legend))})

    options: dict[str, Any] = {"resampling": "average", "level": 1, "predictor": 2}
    options |= {"bands": len(legend), "nodata": NO_PROBABILITY, "interleave": "band"}
    _write_cog(path, grid, "uint8", tiles, describe, **options)


def _write_cog(
    path: Path,
    grid: Grid,
    dtype: str,
    tiles: Tiles,
    describe: Callable[[Any], None],
    compress_draft: bool = True,
    bands: int = 1,
    nodata: int = 0,
    **options: Any,
) -> None:
    """GDAL makes a COG only as a copy, so the tiles go to a plain GeoTIFF first."""
    draft = path.with_suffix(".draft.tif")
    layout: dict[str, Any] = {"tiled": True, "blockxsize": 512, "blockysize": 512}
    layout |= {"sparse_ok": True, "bigtiff": "if_safer"}
    if bands > 1:  # three or four would be taken for colours
        layout |= {"photometric": "minisblack", "interleave": "band"}
    if compress_draft:
        layout |= {"compress": "zstd", "zstd_level": 1}
    profile = "GTiff", grid.width, grid.height, bands, grid.wkt, grid.transform, dtype, nodata
    threads = "ALL_CPUS" if grid.width * grid.height > WORTH_THREADS else "1"
    windows = {}
    try:
        with rasterio.Env(GDAL_NUM_THREADS=threads):
            with rasterio.open(draft, "w", *profile, **layout) as raster:
                describe(raster)
                for box, pixels in tiles:
                    if count := np.count_nonzero(pixels != nodata):
                        window = Window(box.left, box.top, *box.shape[::-1])
                        planes = pixels.astype(dtype, copy=False).reshape(bands, *box.shape)
                        raster.write(planes, window=window)
                        windows[window] = count
            written = sum(window.width * window.height for window in windows)
            is_sparse = written < grid.width * grid.height / 2
            options |= {"compress": "deflate", "bigtiff": "if_safer"}
            with rasterio.Env(COG_TMP_COMPRESSION="ZSTD" if is_sparse else "NONE"):
                # Not all readers take a sparse file.
                rasterio.shutil.copy(draft, path, "COG", sparse_ok=is_sparse, **options)
            draft.unlink()
            # GDAL does not report a write that fails while it closes a file.
            with rasterio.open(path) as raster:
                found = [np.count_nonzero(raster.read(window=own) != nodata) for own in windows]
    except (RasterioError, CPLE_BaseError) as error:
        raise OSError(f"{path.name} failed, perhaps on a full disk ({error})") from error
    if found != list(windows.values()):
        raise OSError(f"{path.name} came out incomplete, perhaps on a full disk")
