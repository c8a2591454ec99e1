"""Time the other commands, on the sample's size and on a Sentinel-2 tile's."""

import contextlib
import tempfile
import time
from pathlib import Path

import cv2
import geopandas
import numpy as np
import pandas
import rasterio
import shapely
from affine import Affine
from common import RSMAP, SAMPLE, SENTINEL2_TILE, TILED, measure, mirrored_scene
from free_network import ByRedness
from pyproj import CRS

import rsmap
from rsmap.core.grid import Grid
from rsmap.models.weights.registry import find_weights
from rsmap.products.rasters import write_confidence, write_map
from rsmap.products.report import report
from rsmap.runtime import Network

PARCEL = 48
"""Pixels along the side of a zone."""


def write_result(folder, side, seed):
    """Fields of about 25 pixels, of which a tenth differ with the seed."""
    grid = Grid(CRS(32632).to_wkt(), Affine(10, 0, 500_000, 0, -10, 5_500_000), side, side)
    shape, own = (side // 25,) * 2, np.random.default_rng(seed)
    fields = np.random.default_rng(0).integers(1, 11, shape, np.uint8)
    fields = np.where(own.random(shape) < 0.1, own.integers(1, 11, shape, np.uint8), fields)
    codes = cv2.resize(fields, (side, side), interpolation=cv2.INTER_NEAREST)
    legend = find_weights("sentinel2", None).info.legend
    folder.mkdir()
    path = folder / f"{folder.name}_landcover.tif"
    write_map(path, "landcover", grid, [(grid.box, codes)], legend, dict.fromkeys(legend, 0))
    write_confidence(folder / f"{folder.name}_confidence.tif", grid, [(grid.box, 50 + 5 * codes)])


def write_zones(path, side):
    x, y = (np.mgrid[0:side:PARCEL, 0:side:PARCEL].reshape(2, -1) + PARCEL / 2) * 10
    circles = shapely.buffer(shapely.points(500_000 + x, 5_500_000 - y), PARCEL * 5, quad_segs=4)
    geopandas.GeoDataFrame(geometry=circles, crs=32632).to_crs(4326).to_file(path)
    return len(circles)


def write_labels(path, side):
    """The sample's polygons, in up to 36 of its unmirrored copies."""
    with rasterio.open(SAMPLE) as sample:
        labels = geopandas.read_file(SAMPLE.with_name("virginia_labels.geojson")).to_crs(sample.crs)
        steps = 10 * np.arange(0, side - sample.width + 1, 2 * sample.width)
    copies = [labels.set_geometry(labels.translate(x, -y)) for x in steps for y in steps]
    pandas.concat(copies).to_file(path)
    return len(copies) * len(labels)


def time_report():
    Network.load = lambda _: ByRedness()
    result = rsmap.classify("scene.tif", weights="sentinel2")
    summary, start = result.summary, time.perf_counter()
    report(result._pipeline, summary)
    print(f"  the report: {time.perf_counter() - start:.2f} s")


def time_commands(*commands):
    for words in commands:
        print(f"  {words}: {measure(RSMAP, *words.split()).seconds:.2f} s", flush=True)


def main():
    for side in (896, SENTINEL2_TILE):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            mirrored_scene(Path("scene.tif"), side, **TILED)
            write_result(Path("a"), side, 1)
            write_result(Path("b"), side, 2)
            zones, labels = write_zones("zones.gpkg", side), write_labels("labels.gpkg", side)
            print(f"{side:,} pixels a side, {zones:,} zones, {labels:,} labelled polygons")
            if side < SENTINEL2_TILE:
                measure(RSMAP, "classify", "scene.tif")  # warms the cache
                time_commands("--help", "classify scene.tif --overwrite")
            time_commands(
                "inspect scene.tif",
                "sample a",
                "assess a b",
                "areas a --zones zones.gpkg",
                "change a b",
                "train scene.tif --labels labels.gpkg -o mine.safetensors",
            )
            time_report()


if __name__ == "__main__":
    main()
