"""The land-cover and confidence rasters, as Cloud Optimized GeoTIFFs."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError
from rasterio.windows import Window

from rsmap.export.folder import LEGEND_TAG
from rsmap.export.styles import attribute_table, raster_style
from rsmap.pipeline import Pipeline, Summary


def write_landcover(pipeline: Pipeline, summary: Summary, path: Path) -> None:
    classes = pipeline.job.info.classes

    def describe(raster: Any) -> None:
        colours = {code: (*land.rgb, 255) for code, land in enumerate(classes, 1)}
        raster.write_colormap(1, {0: (0, 0, 0, 0), **colours})
        legend = [{"code": code, **land.model_dump()} for code, land in enumerate(classes, 1)]
        raster.update_tags(**{LEGEND_TAG: json.dumps(legend)})

    _write_cog(pipeline, "landcover", path, describe, resampling="nearest", level=6)
    Path(f"{path}.aux.xml").write_text(attribute_table(classes, summary.hectares.tolist()), "utf-8")
    path.with_suffix(".qml").write_text(raster_style(classes), "utf-8")


def write_confidence(pipeline: Pipeline, path: Path) -> None:
    def describe(raster: Any) -> None:
        raster.units = ("percent",)

    _write_cog(pipeline, "confidence", path, describe, resampling="average", level=1, predictor=2)


def _write_cog(
    pipeline: Pipeline, layer: str, path: Path, describe: Callable[[Any], None], **options: Any
) -> None:
    """GDAL makes a COG only as a copy, so the tiles go to a plain GeoTIFF first."""
    grid, draft = pipeline.job.upright.stored, path.with_suffix(".draft.tif")
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "sparse_ok": True}
    layout |= {"compress": "zstd", "zstd_level": 1, "bigtiff": "if_safer"}  # type: ignore[dict-item]
    profile = "GTiff", grid.width, grid.height, 1, grid.wkt, grid.transform, "uint8", 0
    windows = {}
    try:
        with rasterio.Env(GDAL_NUM_THREADS="ALL_CPUS"):
            with rasterio.open(draft, "w", *profile, **layout) as raster:
                raster.descriptions = (layer,)
                describe(raster)
                for index, tile in pipeline.tiles.items():
                    if (pixels := pipeline.stored_tile(layer, index)).any():
                        box = pipeline.job.upright.stored_box(tile)
                        window = Window(box.left, box.top, *box.shape[::-1])
                        raster.write(pixels, 1, window=window)
                        windows[window] = np.count_nonzero(pixels)
            options["sparse_ok"] = len(windows) < len(pipeline.tiles) / 2  # not all readers take it
            rasterio.shutil.copy(
                draft, path, "COG", compress="deflate", bigtiff="if_safer", **options
            )
            draft.unlink()
            # GDAL does not report a write that fails while it closes a file.
            with rasterio.open(path) as raster:
                found = [np.count_nonzero(raster.read(1, window=window)) for window in windows]
    except (RasterioError, CPLE_BaseError) as error:
        raise OSError(f"{path.name} failed, perhaps on a full disk ({error})") from error
    if found != list(windows.values()):
        raise OSError(f"{path.name} came out incomplete, perhaps on a full disk")
