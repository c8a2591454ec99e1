"""Images and partial masks for pixel.toml, from three open sets.

    python workflows/aerial/pairs.py UCMERCED DUBAI TREES OUTPUT

UCMERCED holds UC Merced's class folders. DUBAI is "Semantic segmentation dataset" in the GitHub
repository Kaarti22/satellite-imagery, and TREES a clone of
jonathanventura/urban-tree-detection-data, of which only the training split is read.
"""

import argparse
import csv
import shutil
import tomllib
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image
from scipy import ndimage

from rsmap.training.patches import Patch
from rsmap.training.shores import calm_water

RECIPE = tomllib.loads(Path(__file__).with_name("pixel.toml").read_text())
CODES = {name: int(code) for code, name in RECIPE["data"]["legend"].items()}
GREEN, BUILT = "forest|grass|shrub|cropland", "buildings|paved|bare"
SUBURB = "forest|grass|buildings|paved"
FOLDERS = {
    "agricultural": "cropland",
    "chaparral": "shrub|bare",
    "forest": "forest",
    "golfcourse": "forest|grass",
    "parkinglot": "paved",
    "runway": "grass|bare|paved",
    "buildings": "buildings|paved",
    "intersection": SUBURB,
    "denseresidential": SUBURB,
    "mediumresidential": SUBURB,
}
"""What nearly all of an image may be. Their colour casts are too strong for a rule on greenness."""
SHORES = "river", "harbor"
SHADE = 60
"""A grey level."""
LEAFY, LEAFLESS, POOL = 0.25, 0.05, -0.3
"""NDVI. What lies between the first two, or below the last, gets no label."""
CROWN, OPEN_GROUND = 4, 15
"""Pixels of 0.6 m from a tree's point: surely within its crown, and surely outside."""


def add(folder: Path, image: Path, *areas: tuple[str, np.ndarray]) -> None:
    mask = np.zeros(areas[0][1].shape, np.uint8)
    for name, area in areas:
        mask[area] = CODES[name]
    for kind in ("images", "masks"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    shutil.copy(image, folder / "images")
    Image.fromarray(mask).save(folder / "masks" / f"{image.stem}.png")


def add_ucmerced(source: Path, folder: Path) -> None:
    for path in sorted(source.glob("*/*.*")):
        image, kind = Image.open(path).convert("RGB"), path.parent.name
        if kind in FOLDERS:
            add(folder, path, (FOLDERS[kind], np.ones(image.size[::-1], bool)))
        elif kind in SHORES and (found := calm_water(Patch(np.array(image.reduce(3)), 1))):
            water = Image.fromarray(found[1].labels == 1).resize(image.size)
            add(folder, path, ("water", np.array(water)))


def add_trees(source: Path, folder: Path) -> None:
    for name in (source / "train.txt").read_text().split():
        with rasterio.open(path := source / "images" / f"{name}.tif") as file:
            red, green, _, nir = file.read().astype(float) + 1
        no_tree = np.ones(red.shape, bool)
        if (points := source / "csv" / f"{name}.csv").exists():
            for point in csv.DictReader(points.read_text().splitlines()):
                no_tree[*np.clip([int(point["y"]), int(point["x"])], 0, len(red) - 1)] = False
        ndvi, distance = (nir - red) / (nir + red), ndimage.distance_transform_edt(no_tree)
        is_leafy, is_open = ndvi > LEAFY, (distance > OPEN_GROUND) | no_tree.all()
        add(
            folder,
            path,
            (BUILT, (ndvi < LEAFLESS) & (ndvi > POOL)),
            ("not water", green < SHADE),
            (GREEN, is_leafy),
            ("grass|shrub|cropland", is_leafy & is_open),
            ("forest", is_leafy & ~is_open & (distance <= CROWN)),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("ucmerced", "dubai", "trees", "output"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    shutil.copytree(given.dubai, given.output / "dubai")
    add_ucmerced(given.ucmerced, given.output / "ucmerced")
    add_trees(given.trees, given.output / "trees")


if __name__ == "__main__":
    main()
