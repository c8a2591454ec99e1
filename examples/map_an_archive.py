"""Map two overlapping scenes as a batch, then run it again to see that nothing is done twice."""

from pathlib import Path

import rioxarray

import rsmap

with rioxarray.open_rasterio(Path(__file__).with_name("virginia.tif")) as file:
    sample = file.load()
Path("scenes").mkdir(exist_ok=True)
sample[:, :224, :416].rio.to_raster("scenes/west.tif")
sample[:, :224, 300:716].rio.to_raster("scenes/east.tif")

archive = rsmap.batch("scenes", "scenes_rsmap", weights="sentinel2")
print(archive.summary()[["scene", "status", "forest_ha"]].to_string(index=False))
print(archive.areas().to_string(index=False))  # from the mosaic, where the overlap counts once
print("Open", archive.maps[0], "in QGIS.")

again = rsmap.batch("scenes", "scenes_rsmap", weights="sentinel2")
print(sum(row.is_new for row in again.rows), "scenes were mapped again.")
