"""Red-edge and short-wave infrared bands: found where a scene has them, and never guessed."""

import json
from pathlib import Path

import numpy as np
import pytest
from affine import Affine
from helpers import CORNER, landscape, write_raster
from products import JP2, safe_product

from rsmap.core.choices import RGB
from rsmap.core.errors import SceneError
from rsmap.core.grid import Box
from rsmap.core.options import Options
from rsmap.scene import Needs, open_scene
from rsmap.scene.optional_bands import OPTIONAL_BANDS

NINE = (*RGB[::-1], *OPTIONAL_BANDS)
NUMBERS = ("B02", "B03", "B04", "B05", "B06", "B07", "B08", "B11", "B12")
SIX = [0, 1, 2, 6, 7, 8]
SPECTRA = np.array(
    [
        [250, 500, 280, 800, 2400, 3000, 3200, 1500, 650],
        [800, 1100, 1500, 1750, 2000, 2200, 2400, 3000, 2400],
        [1200, 1300, 1400, 1500, 1600, 1700, 1800, 2000, 1900],
        [400, 450, 250, 220, 150, 140, 120, 60, 40],
    ],
    np.uint16,
)
STACK = SPECTRA[landscape(120, 160) - 1].transpose(2, 0, 1)


def opened(source, optional=OPTIONAL_BANDS, **options):
    return open_scene(source, Options(**options), 40, Needs(optional=optional))


def values(scene, roles=NINE):
    return scene.read(roles, scene.grid.box).values


def band_files(shift=0, stack=STACK):
    for name, band in zip(NUMBERS, stack + shift, strict=True):
        step = 1 if name in ("B02", "B03", "B04", "B08") else 2
        grid = CORNER @ Affine.scale(step)
        write_raster(f"tile/{name}.tif", band[::step, ::step], transform=grid)
    return "tile"


@pytest.mark.parametrize(
    "names",
    [
        NUMBERS,
        NINE,
        ("Blue", "Green", "Red", "Red Edge 1", "red_edge_2", "RE3", "NIR", "SWIR 1", "swir_2"),
        None,
    ],
)
def test_nine_bands_are_found_by_name_or_by_their_spectrum(names):
    scene = opened(write_raster("a.tif", STACK, names=names))
    assert np.allclose(values(scene), STACK / 1e4)
    assert sorted(opened("a.tif", ("nir",)).roles) == ["blue", "green", "nir", "red"]


def test_six_unnamed_bands_are_landsats_only_in_its_order():
    scene = opened(write_raster("a.tif", STACK[SIX]))
    assert np.allclose(values(scene, [NINE[band] for band in SIX]), STACK[SIX] / 1e4)
    for order in ([2, 1, 0, 6, 7, 8], [0, 0, 1, 2, 6, 7], [0, 1, 2, 3, 4, 6], [0, 1, 2, 6, 8, 7]):
        with pytest.raises(SceneError, match="--bands"):
            opened(write_raster("b.tif", STACK[order]))


def test_given_bands_may_be_optional_ones():
    scene = opened(write_raster("a.tif", STACK), bands="red=3,green=2,blue=1,swir16=8")
    assert sorted(scene.roles) == ["blue", "green", "red", "swir16"]
    assert np.allclose(values(scene, ["swir16"]), STACK[7] / 1e4)


def test_numbers_that_could_be_landsats_are_not_taken_for_red_edge():
    assert opened(write_raster("a.tif", STACK[SIX], names=NUMBERS[:6])).roles == list(RGB)


def test_coarse_bands_are_smooth_and_the_same_in_every_box():
    stack = STACK.copy()
    stack[7] = 1000 + 10 * np.arange(160)
    stack[8, 40:50, 60:70] = 0
    scene = opened(band_files(stack=stack))
    whole = values(scene)
    assert np.allclose(np.diff(whole[7, :, 1:-1]), 0.001, atol=1e-6)
    assert np.array_equal(np.isnan(whole), stack == 0)
    for box in (Box(3, 7, 44, 61), Box(41, 0, 120, 1), Box(118, 155, 120, 160)):
        cut = whole[:, *box.within(scene.grid.box)]
        assert np.array_equal(scene.read(NINE, box).values, cut, equal_nan=True)


@pytest.mark.parametrize("defect", ["empty", "elsewhere", "floats"])
@pytest.mark.parametrize("name", ["B05", "B12"])
def test_an_invalid_optional_band_is_left_out(defect, name):
    path = Path(band_files(), f"{name}.tif")
    if defect == "empty":
        path.write_bytes(b"")
    elif defect == "elsewhere":
        write_raster(path, STACK[3], transform=CORNER @ Affine.translation(500, 0))
    else:
        write_raster(path, STACK[3] / 1e4)
    scene, role = opened("tile"), NINE[NUMBERS.index(name)]
    assert set(NINE) - set(scene.roles) == {role}
    assert [f.value for f in scene.findings if f.topic == "left out"] == [role]


def test_an_empty_band_is_nan_and_hides_no_offset():
    stack = STACK + 1000
    stack[8] = 0
    with pytest.raises(SceneError, match="--offset"):
        opened(write_raster("a.tif", stack, names=NUMBERS))
    assert np.array_equal(np.isnan(values(opened("a.tif", offset=-0.1))), stack == 0)


def test_a_safe_product_gives_its_20_m_bands_with_its_offset(truth):
    root = safe_product(truth, "2A", "05.00")
    [folder] = root.rglob("R20m")
    flat, grid = np.full((150, 200), 2500, np.uint16), CORNER @ Affine.scale(2)
    write_raster(folder / "T32UNV_20170601T102019_B11_20m.jp2", flat, transform=grid, **JP2)
    assert np.allclose(values(opened(root, clouds="off"), ["swir16"]), 0.15)


def test_an_items_red_edge_assets_are_told_apart():
    band_files(1000)
    assets = {
        role: {
            "href": f"tile/{name}.tif",
            "eo:bands": [{"name": role, "common_name": role.rstrip("123")}],
            "raster:bands": [{"scale": 1e-4, "offset": -0.1}],
        }
        for role, name in zip(NINE, NUMBERS, strict=True)
    }
    Path("item.json").write_text(json.dumps({"id": "a", "properties": {}, "assets": assets}))
    shifted = values(opened("item.json"))
    assert np.array_equal(shifted, values(opened(band_files())))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_one_reflectance_has_the_very_same_values_however_it_is_stored(dtype):
    stack = STACK + np.random.default_rng(0).integers(0, 300, STACK.shape, np.uint16)
    plain = values(opened(write_raster("a.tif", stack, names=NINE, scale=1e-4)))
    assert np.array_equal(plain, stack * np.float32(1e-4))
    write_raster("b.tif", stack + 1000, names=NINE, scale=1e-4, offset=-0.1)
    write_raster("c.tif", (stack / 1e4).astype(dtype), names=NINE)
    write_raster("d.tif", (stack + 1000).astype(dtype) * 1e-4 - 0.1, names=NINE)
    for other in ("b.tif", "c.tif", "d.tif"):
        assert np.array_equal(values(opened(other)), plain)
