"""Time composites of more and more dates, and `change` between two ragged maps of a whole tile."""

import contextlib
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import rasterio
from common import RSMAP, SAMPLE, SENTINEL2_TILE, TILED, measure, mirrored_scene

import rsmap
from rsmap.core.grid import Grid
from rsmap.products.rasters import write_confidence, write_map

SIDE = 1024


def write_large_result(folder, scene):
    """The map of a small scene, mirrored out to a tile."""
    result = rsmap.classify(scene)
    place = result.landcover.rio
    grid = Grid(place.crs.to_wkt(), place.transform(), SENTINEL2_TILE, SENTINEL2_TILE)
    places = np.pad(np.arange(place.width), (0, SENTINEL2_TILE), "symmetric")

    def tiles(layer):
        pixels = layer.to_numpy()
        for box in grid.box.split(1024, 1024):
            yield box, pixels[np.ix_(places[box.top : box.bottom], places[box.left : box.right])]

    folder.mkdir()
    path, hectares = folder / f"{folder.name}_landcover.tif", dict.fromkeys(result.legend, 0)
    write_map(path, "landcover", grid, tiles(result.landcover), result.legend, hectares)
    write_confidence(folder / f"{folder.name}_confidence.tif", grid, tiles(result.confidence))


def write_later(path):
    """The sample a pixel out of place, with a tenth of its rows from other ground."""
    with rasterio.open(SAMPLE) as sample, rasterio.open(path, "w", **sample.meta) as later:
        pixels = np.roll(sample.read(), 1, 2)
        pixels[:, ::-1][:, : sample.height // 10] = pixels[:, : sample.height // 10]
        later.write(pixels)
        later.descriptions, later.scales = sample.descriptions, sample.scales
    return path


def show(title, *words):
    run = measure(RSMAP, *words, "--overwrite")
    print(f"{title}: {run.cpu:.1f} CPU seconds, {run.gigabytes:.2f} GB", flush=True)


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        measure(RSMAP, "classify", SAMPLE)  # warms the cache
        scene = mirrored_scene(Path("scene.tif"), SIDE, nine_bands=True, **TILED)
        dates = [scene.copy(f"date_{number}.tif") for number in range(12)]
        for count in (3, 12):
            show(f"{count} x {SIDE:,} pixels a side", "classify", *dates[:count])
        with ProcessPoolExecutor(1) as apart:  # a command inherits this process's peak memory
            scenes = SAMPLE, write_later("later.tif")
            list(apart.map(write_large_result, (Path("a"), Path("b")), scenes))
        show("change on a tile", "change", "a", "b")


if __name__ == "__main__":
    main()
