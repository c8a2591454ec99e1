"""Map the sample from Python, and draw the map beside its scene as virginia.png."""

from pathlib import Path

import matplotlib.pyplot as plt
import rioxarray

import rsmap

with rioxarray.open_rasterio(Path(__file__).with_name("virginia.tif")) as file:
    scene = file.load()
result = rsmap.classify(scene, model="fg_swin_kan")
print(result.areas().to_string(index=False))
print(result.polygons().nlargest(3, "area_ha"))

figure, (left, right) = plt.subplots(1, 2, figsize=(12, 5.3), layout="constrained")
true_colour = scene.sel(band=[3, 2, 1]).transpose("y", "x", "band")
left.imshow(((true_colour - [350.0, 550.0, 850.0]) / 1300).clip(0, 1) ** 0.8)
result.plot(right)
left.set_title("Virginia (contains Copernicus Sentinel data)")
right.set_title("rsmap classify virginia.tif")
for ax in (left, right):
    ax.set_axis_off()
figure.savefig("virginia.png", dpi=100)
