"""Draw, train, map, check: six classes of one's own on the sample, and a figure, mine.png."""

from pathlib import Path

import geopandas
import matplotlib.pyplot as plt
import rioxarray

import rsmap

here = Path(__file__).parent
scene, labels = here / "virginia.tif", here / "virginia_labels.geojson"

held_out = rsmap.teach(scene, labels, "mine.safetensors", field="class", overwrite=True)
print(f"Right on held-out labelled ground: {held_out.overall:.1%}")

result = rsmap.classify(scene, weights="mine.safetensors")
files = result.save("my_map", overwrite=True)

checked = rsmap.assess(files["landcover"], here / "virginia_check.csv")
print(f"Right at the check points: {checked.overall_accuracy:.1%}")
# For figures to publish, draw random points, fill them in in QGIS, and assess against those.
print(rsmap.sample(files["landcover"], "my_map/sample.gpkg", count=300, overwrite=True))

figure, (left, right) = plt.subplots(1, 2, figsize=(12, 5.3), layout="constrained")
with rioxarray.open_rasterio(scene) as file:
    pixels = file.load()
west, south, east, north = pixels.rio.bounds()
true_colour = pixels.sel(band=[3, 2, 1]).transpose("y", "x", "band")
shown = ((true_colour - [350.0, 550.0, 850.0]) / 1300).clip(0, 1) ** 0.8
left.imshow(shown, extent=(west, east, south, north))
drawn = geopandas.read_file(labels).to_crs(pixels.rio.crs)
drawn.plot(ax=left, color=drawn["colour"], edgecolor="white")
result.plot(right)
left.set_title(f"{len(drawn)} polygons (contains Copernicus Sentinel data)")
right.set_title("The map from these labels")
for ax in (left, right):
    ax.set_axis_off()
figure.savefig("mine.png", dpi=100, bbox_inches="tight")
