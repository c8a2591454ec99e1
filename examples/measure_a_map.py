"""Hectares in two districts, check points to fill in, and change between two maps."""

from pathlib import Path

import geopandas
import rioxarray
import shapely

import rsmap

with rioxarray.open_rasterio(Path(__file__).with_name("virginia.tif")) as file:
    scene = file[:, :416, :416].load()
before = rsmap.classify(scene)

west, south, east, north = scene.rio.bounds()
middle = (south + north) / 2
halves = [shapely.box(west, middle, east, north), shapely.box(west, south, east, middle)]
districts = geopandas.GeoDataFrame({"name": ["north", "south"]}, geometry=halves, crs=scene.rio.crs)
print(rsmap.zone_areas(before, districts).rows())
print("Check points:", rsmap.sample(before, count=50, overwrite=True)[0])

later = scene.copy()
later.values[:, 100:200, 100:200] = scene.values[:, 300:400, 300:400]  # stands in for a later date
after = rsmap.classify(later)
print("Change:", rsmap.change(before, after, overwrite=True)[0][0])
