"""Mapping a scene and writing all its files."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import rasterio

from rsmap.core.choices import PolygonFormat, Progress
from rsmap.core.threads import submitting
from rsmap.inference.composite import Composite
from rsmap.inference.pipeline import Pipeline, Summary
from rsmap.io.publish import removed_if_left_empty
from rsmap.io.scratch import staging_folder
from rsmap.products.area_table import write_areas
from rsmap.products.folder import OutputFolder
from rsmap.products.item import write_scene_item
from rsmap.products.rasters import (
    WRITE_CACHE_BYTES,
    Tiles,
    write_confidence,
    write_count,
    write_map,
    write_probabilities,
)
from rsmap.products.report import report, write_page
from rsmap.products.tracing import trace_tile
from rsmap.scene.file_raster import close_files


def save_scene(
    pipeline: Pipeline,
    folder: Path,
    polygon_format: PolygonFormat | None,
    overwrite: bool,
    progress: Progress | None,
    pool: ThreadPoolExecutor | None = None,
    inputs: Collection[Path] = (),
) -> dict[str, Path]:
    """Map the scene and write every file, or none."""
    stem, probabilities = pipeline.job.scene.stem, pipeline.job.options.probabilities
    count = isinstance(pipeline, Composite)
    output = OutputFolder(folder, stem, polygon_format, overwrite, inputs, probabilities, count)
    output.check()
    with removed_if_left_empty(folder), staging_folder(folder) as staging:
        with submitting(pool) as submit:
            if polygon_format:  # half a second, while one core loads the network
                submit(import_module, "pyogrio")
            summary = pipeline.run(trace_tile if polygon_format else None, progress)
        paths = {role: staging / path.name for role, path in output.paths.items()}
        grid, legend = pipeline.job.upright.stored, pipeline.job.legend
        codes, confidence = (_tiles(pipeline, layer) for layer in ("landcover", "confidence"))
        hectares = dict(enumerate(summary.hectares.tolist()))
        with rasterio.Env(GDAL_CACHEMAX=WRITE_CACHE_BYTES), submitting(pool) as submit:
            writes = [
                submit(write_map, paths["landcover"], "landcover", grid, codes, legend, hectares),
                submit(write_confidence, paths["confidence"], grid, confidence),
            ]
            if probabilities:
                writes.append(submit(_write_probabilities, pipeline, paths["probabilities"]))
            if count:
                writes.append(submit(write_count, paths["count"], grid, _tiles(pipeline, "count")))
            writes.append(submit(_write_report, pipeline, summary, paths["report"]))
            if polygon_format:
                from rsmap.products.vectors import write_polygons

                writes.append(submit(write_polygons, pipeline, paths["polygons"], polygon_format))
            for done, write in enumerate(writes):
                if progress:
                    progress("Writing", done, len(writes))
                write.result()
        write_areas(pipeline.job.classes, summary.hectares, paths["areas"])
        write_scene_item(pipeline.job, summary, paths)
        output.publish(staging)
    return output.paths


def _write_probabilities(pipeline: Pipeline, path: Path) -> None:
    tiles = _tiles(pipeline, "probabilities")
    try:
        write_probabilities(path, pipeline.job.upright.stored, tiles, pipeline.legend)
    finally:
        close_files()  # weights that were trained on labels read the scene again


def _write_report(pipeline: Pipeline, summary: Summary, path: Path) -> None:
    write_page(path, report(pipeline, summary))


def _tiles(pipeline: Pipeline, layer: str) -> Tiles:
    for index, tile in pipeline.tiles.items():
        if index not in pipeline.blank:
            yield pipeline.job.upright.stored_box(tile), pipeline.stored_tile(layer, index)
