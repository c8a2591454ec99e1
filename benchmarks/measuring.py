"""Time `sample`, `assess`, `areas` and `change` on generated maps of a small and a large scene."""

import contextlib
import sys
import tempfile
from pathlib import Path

import cv2
import geopandas
import numpy as np
import shapely
from affine import Affine
from common import SENTINEL2_TILE, measure
from pyproj import CRS

from rsmap.export.rasters import write_confidence, write_map
from rsmap.grid import Grid
from rsmap.weights.registry import find_weights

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


def main():
    for side in (900, SENTINEL2_TILE):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            write_result(Path("a"), side, 1)
            write_result(Path("b"), side, 2)
            print(f"{side:,} pixels a side, {write_zones('z.gpkg', side):,} zones")
            for words in ("sample a", "assess a b", "areas a --zones z.gpkg", "change a b"):
                run = measure(Path(sys.executable).with_name("rsmap"), *words.split())
                print(f"  {words}: {run.seconds:.1f} s, {run.gigabytes:.2f} GB")


if __name__ == "__main__":
    main()
