"""Weights remember how their training data was read, and check each scene against it."""

from pathlib import Path

import numpy as np
import pytest
from helpers import (
    RGBN,
    class_folders,
    counts,
    finding,
    landscape,
    random_weights,
    rgb_image,
    tiny_recipe,
    write_raster,
)

import rsmap
from rsmap.core.errors import SceneError
from rsmap.runtime import Network
from rsmap.runtime.gpu import TorchBackend
from rsmap.training import loop
from rsmap.training.recipe import read_recipe

TRUTH = landscape(200, 200, size=40)
NOISE = np.random.default_rng(0).integers(0, 50, (4, *TRUTH.shape), np.uint16)
VALUES = counts(TRUTH, 4) + NOISE


@pytest.fixture(autouse=True)
def _uncompiled(monkeypatch):
    monkeypatch.setattr(Network, "load", lambda own: TorchBackend(own.weights, "cpu", batch_size=1))


def train(scene, **options):
    labels = write_raster("labels.tif", TRUTH)
    rsmap.teach(scene, labels, "w", weights=random_weights(Path("start")), **options)


def mapped(scene, **options):
    result = rsmap.classify(scene, weights="w", **options)
    return result.landcover.to_numpy(), result.warnings


def is_right(scene):
    found, warnings = mapped(scene)
    return (found == TRUTH).mean() > 0.97 and not warnings


@pytest.mark.parametrize("scale", [1e-4, None])
def test_an_offset_is_remembered_for_the_scenes_that_need_it(scale):
    shifted = write_raster("shifted.tif", VALUES + 1000, names=RGBN, scale=scale)
    train(shifted, offset=-0.1, scale=None if scale else 1e-4)
    assert is_right(shifted)
    assert "--offset -0.1" in finding(rsmap.inspect(shifted, weights="w"), "options")
    assert is_right(write_raster("alike.tif", VALUES, names=RGBN, scale=scale))
    assert is_right(write_raster("own.tif", VALUES + 2000, names=RGBN, scale=1e-4, offset=-0.2))
    assert is_right(write_raster("floats.tif", VALUES / np.float32(1e4), names=RGBN))
    assert "unlike anything" in mapped(shifted, offset=0.05)[1][0]  # the user's option wins


def test_bands_are_remembered_for_scenes_that_are_stored_alike():
    train(scene := write_raster("bgr.tif", rgb_image(TRUTH)[::-1]), bands="red=3,green=2,blue=1")
    assert is_right(scene)
    assert is_right(write_raster("rgb.tif", rgb_image(TRUTH)))
    with_alpha = np.concatenate([rgb_image(TRUTH)[::-1], np.full((1, *TRUTH.shape), 255, np.uint8)])
    with pytest.raises(SceneError, match="trained with --bands red=3"):
        mapped(write_raster("bgra.tif", with_alpha))


def test_the_sensor_and_nodata_are_remembered():
    values = VALUES[[2, 1, 0, 3]]
    values[:, :10] = 9999
    scene = write_raster("scene.tif", values, names=["B1", "B2", "B3", "B4"], scale=1e-4)
    train(scene, sensor="landsat7", nodata=9999)
    found, warnings = mapped(scene)
    assert not found[:10].any()
    assert (found == TRUTH)[10:].mean() > 0.97
    assert not warnings


@pytest.mark.parametrize("names", [RGBN, ("a", "b", "c", "d")], ids=["reflectance", "raw"])
def test_weights_from_labels_report_cloud_that_they_cannot_mask(names):
    train(write_raster("clear.tif", VALUES, names=names, scale=1e-4))
    assert is_right("clear.tif")
    cloudy = VALUES.copy()
    cloudy[:, :64, :64] = 6000
    (warning,) = mapped(write_raster("cloudy.tif", cloudy, names=names, scale=1e-4))[1]
    assert warning.startswith("11% of the scene is as bright as cloud")


def test_weights_from_class_folders_remember_and_check_too():
    def write(path, values):
        return write_raster(path, (values[::-1] * 1e4 + 1000).astype(np.uint16))

    data = {"bands": "red=4,green=3,blue=2", "scale": 1e-4, "offset": -0.1}
    recipe = read_recipe(tiny_recipe(epochs=1), {"data": data})
    loop.train(class_folders("data", suffix=".tif", write=write), Path("w"), recipe)
    stated = write_raster("stated.tif", VALUES[:3], names=RGBN[:3], scale=1e-4)
    found, warnings = mapped(write_raster("scene.tif", VALUES[::-1] + 1000))
    assert np.array_equal(found, mapped(stated)[0])
    assert not warnings
    false_colour = write_raster("false.tif", VALUES[[3, 0, 1]], names=RGBN[:3], scale=1e-4)
    assert "unlike anything" in mapped(false_colour)[1][0]
