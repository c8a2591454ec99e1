"""`rsmap train --labels` beside a smoothed random forest, outside the training polygons.

    python benchmarks/from_labels.py SCENE LABELS REFERENCE --field id

The labels' field holds the reference raster's codes. With --every 3, only every third polygon of
each class is trained on, for a layer that covers the whole scene.
"""

import argparse
import tempfile
import time
from pathlib import Path

import geopandas
import numpy as np
import rasterio
from rasterio.features import rasterize
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier

import rsmap


def forest_map(scene, burnt):
    values, valid = scene.read(), scene.read_masks().all(0)
    known = valid & (burnt > 0)
    forest = RandomForestClassifier(200, random_state=0, n_jobs=-1).fit(
        values[:, known].T, burnt[known]
    )
    shares = forest.predict_proba(values.reshape(len(values), -1).T).reshape(*burnt.shape, -1)
    return forest.classes_[ndimage.uniform_filter(shares * valid[..., None], (5, 5, 1)).argmax(-1)]


def rsmap_map(path, labels, field):
    with tempfile.TemporaryDirectory() as folder:
        weights, started = Path(folder, "trained.safetensors"), time.perf_counter()
        rsmap.teach(path, labels, weights, field=field, weights="sentinel2")
        print(f"trained in {time.perf_counter() - started:.0f} s")
        result = rsmap.classify(path, weights=weights)
        codes = np.array([0, *(int(land.name) for land in result.legend.values())])
        return codes[result.landcover.to_numpy()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("scene", "labels", "reference"):
        parser.add_argument(name)
    parser.add_argument("--field", required=True)
    parser.add_argument("--every", type=int, default=1)
    given = parser.parse_args()
    labels = geopandas.read_file(given.labels)
    labels = labels[
        (labels[given.field] > 0) & (labels.groupby(given.field).cumcount() % given.every == 0)
    ]
    with rasterio.open(given.scene) as scene, rasterio.open(given.reference) as reference:
        shapes = zip(labels.to_crs(scene.crs).geometry, labels[given.field], strict=True)
        burnt, truth = rasterize(shapes, scene.shape, transform=scene.transform), reference.read(1)
        maps = {
            "rsmap": rsmap_map(given.scene, labels, given.field),
            "forest": forest_map(scene, burnt),
        }
    scored = (truth > 0) & (burnt == 0) & (maps["rsmap"] > 0)
    print(f"{len(labels)} polygons, {scored.sum():,} pixels scored")
    for name, found in maps.items():
        right, true = (found == truth)[scored], truth[scored]
        recall = np.mean([right[true == code].mean() for code in np.unique(true)])
        print(f"{name}: agreement {right.mean():.3f}, mean recall {recall:.3f}")


if __name__ == "__main__":
    main()
