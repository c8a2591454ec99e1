"""Weights trained on multi-band GeoTIFFs, and the scenes that they take."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import rasterio
from helpers import class_folders, mapped, reflectance, tiny_recipe, write_raster

from rsmap.core.errors import SceneError
from rsmap.training import loop
from rsmap.training.reader import read_bands
from rsmap.training.recipe import Data, read_recipe

SQUARES = np.kron([[1, 2], [4, 3]], np.ones((32, 32), int))
EXPECTED = np.array([0, 2, 1, 3, 4])[SQUARES]
NAMES = ["B04", "B03", "B02", "B08", "B11"]


def write_five(path, values, order=range(5), gain=1e4, shift=0, **settings):
    five = np.concatenate([values, values[3:] / 2 + values[:1]])[list(order)]
    return write_raster(path, (five * gain + shift).astype(np.uint16), **settings)


def scene(**settings):
    return write_five("scene.tif", reflectance(SQUARES, 4) + 0.0025, **settings)


def trained(folder, data=None, **settings):
    images = class_folders(folder / "data", suffix=".tif", write=partial(write_five, **settings))
    recipe = read_recipe(tiny_recipe(folder / "r.toml"), {"data": data or {}})
    return loop.train(images, folder / "w", recipe), folder / "w"


@pytest.fixture(scope="module")
def by_place(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("unnamed"))[1]


def test_named_reflectance_maps_another_order_and_offset(tmp_path):
    info, weights = trained(tmp_path, names=NAMES, scale=1e-4)
    assert (info.bands, info.scaling.units) == (
        ("red", "green", "blue", "nir", "swir16"),
        "reflectance",
    )
    order = [4, 2, 1, 0, 3]
    other = scene(order=order, names=[NAMES[n] for n in order], shift=1000, scale=1e-4, offset=-0.1)
    assert np.array_equal(mapped(other, weights), EXPECTED)
    with pytest.raises(SceneError, match="needs a swir16 band"):
        mapped(scene(order=range(4), names=NAMES[:4], scale=1e-4), weights)


def test_named_numbers_are_found_by_name(tmp_path):
    names = ["VV", "VH", "slope", "height", "wetness"]
    info, weights = trained(tmp_path, names=names)
    assert info.scaling.units == "numbers"
    assert np.array_equal(
        mapped(scene(order=[4, 3, 2, 1, 0], names=names[::-1]), weights), EXPECTED
    )
    with pytest.raises(SceneError, match="need the band wetness"):
        mapped(scene(order=range(4), names=names[:4]), weights)


def test_options_choose_bands_and_make_reflectance(tmp_path):
    info, weights = trained(tmp_path, {"bands": "blue=3,green=2,red=1", "scale": 1e-4})
    assert (info.bands, info.scaling.units) == (("red", "green", "blue"), "reflectance")
    assert np.array_equal(mapped(scene(names=NAMES, scale=1e-4), weights), EXPECTED)


def test_unnamed_numbers_are_taken_by_place(by_place):
    assert np.array_equal(mapped(scene(), by_place), EXPECTED)
    with pytest.raises(SceneError, match="take 5 bands"):
        mapped(scene(order=range(4)), by_place)


def test_unnamed_bands_in_another_order_are_noticed(by_place):
    other = scene(order=[3, 4, 0, 1, 2])
    with pytest.raises(SceneError, match="--bands 3,4,5,1,2 for the order"):
        mapped(other, by_place)
    assert np.array_equal(mapped(other, by_place, bands="3,4,5,1,2"), EXPECTED)


def test_numbers_in_other_units_are_refused(by_place):
    with pytest.raises(SceneError, match="same units"):
        mapped(scene(gain=1e3), by_place)
    assert np.array_equal(mapped(Path("scene.tif"), by_place, scale=10), EXPECTED)
    for other in ({"gain": 2500}, {"shift": 1500}, {"scale": 1e-4}):
        with pytest.raises(SceneError, match="same units"):
            mapped(scene(**other), by_place)
    assert np.array_equal(mapped(scene(shift=1500), by_place, offset=-1500), EXPECTED)


def test_a_gap_in_any_band_is_nodata(by_place):
    values = reflectance(SQUARES, 4) + 0.0025
    values[3, :5] = 0
    found = mapped(write_five("scene.tif", values, nodata=0), by_place)
    assert not found[:5].any()
    assert np.array_equal(found[5:], EXPECTED[5:])


def test_training_reads_tags_as_mapping_does():
    image = np.arange(3, dtype=np.uint8)[:, None, None].repeat(4, 1).repeat(4, 2) * 51
    write_raster("bgr.tif", image, colours=["blue", "green", "red"], photometric="minisblack")
    assert read_bands(Path("bgr.tif"), Data()).values[:, 0, 0] == pytest.approx([0.4, 0.2, 0])
    write_raster("deep.png", image.astype(np.uint16) + 1000, driver="PNG")
    assert read_bands(Path("deep.png"), Data()).values[:, 0, 0].tolist() == [1000, 1051, 1102]
    with rasterio.open(scene(names=NAMES), "r+") as file:
        file.scales = (1e-4,) * 4 + (1,)
    assert read_bands(Path("scene.tif"), Data()).values.max() < 1


def test_training_reads_sentinel_2s_own_tags_as_mapping_does():
    with rasterio.open(write_raster("chip.tif", np.full((3, 4, 4), 1500, np.uint16)), "r+") as file:
        file.update_tags(BOA_QUANTIFICATION_VALUE=10000)
        for band, name in enumerate(("B4", "B3", "B2"), 1):
            file.update_tags(band, BANDNAME=name, BOA_ADD_OFFSET=-1000)
    found = read_bands(Path("chip.tif"), Data(sensor="sentinel2"))
    assert (found.names, found.units) == (("red", "green", "blue"), "reflectance")
    assert found.values == pytest.approx(0.05, abs=1e-6)


def test_zero_is_data_where_it_was_in_training(tmp_path):
    def write(path, values):
        return write_raster(path, (values[:1] - 0.03).clip(0).astype(np.float32))

    data = class_folders("data", suffix=".tif", write=write)
    loop.train(data, Path("w"), read_recipe(tiny_recipe()))
    assert mapped(write("scene.tif", reflectance(SQUARES)), "w").all()
