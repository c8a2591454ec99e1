"""Maps from weights that give a class for each pixel, and take whatever bands a scene has."""

from pathlib import Path

import geopandas
import numpy as np
import pytest
from affine import Affine
from helpers import (
    CLASSES,
    FOREST,
    NINE_BANDS,
    PIXEL_HEAD,
    SPECTRA,
    TINY,
    WATER,
    colour_weights,
    counts,
    landscape,
    matches,
    random_weights,
    rgb_image,
    shifted,
    write_raster,
    write_scene,
)
from hypothesis import given
from hypothesis import strategies as st

import rsmap
from rsmap.core.chips import PixelAxis
from rsmap.core.errors import WeightsError
from rsmap.core.legend import LandClass
from rsmap.models.weights.file import read_weights
from rsmap.runtime import Network
from rsmap.runtime.gpu import TorchBackend


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return colour_weights(tmp_path_factory.mktemp("weights") / "pixel.safetensors", **PIXEL_HEAD)


def speckle(*shape):
    return np.random.default_rng(0).integers(1, 5, shape).astype(np.uint8)


@given(st.integers(1, 3000), st.floats(0.24, 3), st.sampled_from([0, 8, 64]), st.integers(1, 4))
def test_each_pixel_belongs_to_one_chip_that_covers_it(pixels, scale, overlap, per_block):
    axis = PixelAxis(pixels, scale, overlap, per_block, chip=448)
    owned = [axis.owned(range(chip, chip + 1)) for chip in range(axis.chips)]
    assert [pixel for own in owned for pixel in own] == list(range(pixels))
    for chip, own in enumerate(owned):
        if own:
            taps = axis.from_chip(chip)
            assert np.allclose(taps.weights.sum(1), 1, atol=1e-5)
            assert chip // per_block in axis.blocks_under(own)
            centres = ((taps.places + 0.5 + chip * axis.stride) * taps.weights).sum(1) * scale
            assert np.abs(centres - np.add(own, 0.5)).max() <= max(scale, 1) * 0.51


@pytest.mark.parametrize("shape", [(500, 900), (449, 448), (1, 1000), (30, 30)])
def test_every_pixel_gets_its_own_class(map_of, shape):
    truth = speckle(*shape)
    assert np.array_equal(map_of(write_scene("a.tif", truth)), truth)


@pytest.mark.parametrize("options", [{"block_size": 1}, {"overlap": 0}, {"workers": 1}])
def test_blocks_and_overlap_leave_no_seam(classify, options):
    scene = write_scene("a.tif", truth := speckle(1100, 500))
    result, plain = classify(scene, **options), classify(scene)
    assert np.array_equal(result.landcover, truth)
    assert np.array_equal(result.confidence, plain.confidence)


@pytest.mark.parametrize("metres", [(30, 30), (4, 4), (10, 20)])
def test_other_resolutions_stay_in_place(map_of, metres):
    truth = landscape(330, 410)
    transform = Affine(metres[0], 0, 500_000, 0, -metres[1], 5_500_000)
    found = map_of(write_scene("a.tif", truth, transform=transform), block_size=2)
    assert matches(found, truth, margin=3)
    assert (found == truth).mean() > 0.93


def test_the_network_gets_the_bands_that_there_are_in_its_own_order(map_of, network):
    names = "B12", "B02", "B08", "B04", "B03"
    values = np.array([1200, 200, 800, 400, 300], np.uint16)[:, None, None].repeat(40, 1)
    values = values.repeat(40, 2)
    values[0, 5, 7] = 0
    map_of(write_raster("a.tif", values, names=names, scale=1e-4, nodata=0))
    [chip] = network.chips
    found = dict(zip(NINE_BANDS, chip[:, 0, 0].tolist(), strict=True))
    present = {"red": 1400, "green": 1300, "blue": 1200, "nir": 1800, "swir22": 2200}
    assert found == dict.fromkeys(NINE_BANDS, 0) | present
    assert chip[NINE_BANDS.index("swir22"), 5, 7] == 0


def test_true_colour_is_mapped_like_reflectance(map_of):
    truth = speckle(60, 60)
    assert np.array_equal(map_of(write_raster("a.tif", rgb_image(truth))), truth)


def test_near_infrared_is_left_to_the_network(map_of):
    values = counts(np.full((50, 50), FOREST), 4)
    values[3] = 1e4 * SPECTRA[WATER, 3]
    scene = write_raster("a.tif", values, names=NINE_BANDS[:4], scale=1e-4)
    assert (map_of(scene) == FOREST).all()


def test_cloud_nodata_and_confidence(classify):
    values = counts(np.full((60, 90), FOREST))
    values[..., :30], values[..., 30:40] = 8000, 0
    scene = write_raster("a.tif", values, names=NINE_BANDS[:3], scale=1e-4, nodata=0)
    result = classify(scene)
    assert result.landcover[0].values.tolist() == [0] * 40 + [FOREST] * 50
    assert result.confidence[0].values.tolist() == [0] * 40 + [96] * 50
    hectares = result.areas().set_index("class_name").area_ha
    assert hectares[["cloud", "nodata"]].tolist() == pytest.approx([18, 6], rel=0.01)
    assert classify(scene, clouds="off").landcover[0, :30].all()


def test_a_diagonal_river_is_one_polygon_in_a_map_and_in_its_mosaic(classify, batch):
    truth = np.full((60, 1100), FOREST, np.uint8)
    truth[range(60), range(1000, 1060)] = WATER
    scene = write_scene("a.tif", truth)
    result, archive = classify(scene, min_area=0.05), batch(scene, min_area=0.05)
    assert np.array_equal(result.landcover, truth)
    files = archive.files(*archive.mosaics)
    for polygons in (result.polygons(), geopandas.read_file(files["polygons"])):
        assert sorted(polygons.class_name) == ["forest", "forest", "water"]
        assert polygons.area.min() == pytest.approx(60 * 100, rel=0.05)


def test_polygons_reach_the_edge_of_a_tile_that_has_no_data(classify, batch):
    truth = np.zeros((20, 3200), np.uint8)
    truth[:, :1024] = FOREST
    result = classify(write_scene("a.tif", truth, nodata=0), block_size=1, simplify=0)
    assert result.polygons().area.tolist() == [20 * 1024 * 100]
    for place in (0, 3):
        write_scene(f"scenes/{place}.tif", truth[:, :1024], transform=shifted(place, 1024))
    archive = batch("scenes")
    polygons = geopandas.read_file(archive.files(*archive.mosaics)["polygons"])
    assert polygons.area.tolist() == [20 * 1024 * 100] * 2


def test_one_label_a_chip(map_of):
    truth = np.full((100, 896), FOREST)
    truth[:, 400:] = WATER
    found = map_of(write_scene("a.tif", truth), per_chip=True)
    assert found[50].tolist() == [FOREST] * 448 + [WATER] * 448


def test_snow_that_a_mask_flags_is_mapped_if_it_is_a_class(map_of):
    values = np.concatenate([counts(np.full((40, 40), FOREST)), np.full((1, 40, 40), 11, "uint16")])
    scene = write_raster("a.tif", values, names=("B04", "B03", "B02", "SCL"), scale=1e-4)
    classes = (*CLASSES[:3], LandClass(name="snow_ice", colour="#ffffff"))
    assert not map_of(scene).any()
    assert map_of(
        scene, weights=colour_weights(Path("w.safetensors"), **PIXEL_HEAD, classes=classes)
    ).all()


def test_a_network_that_overflows_makes_no_map(classify, network, monkeypatch):
    monkeypatch.setattr(
        network, "score", lambda chips: np.zeros((len(chips), 5, 448, 448), "uint8")
    )
    with pytest.raises(WeightsError, match="not finite"):
        classify(write_scene("a.tif", speckle(20, 20))).areas()


@pytest.mark.parametrize("model", ["fg_swin_kan", "csat"])
def test_the_compiled_network_agrees_with_torch(tmp_path, model):
    path = random_weights(
        tmp_path / "w.safetensors", **PIXEL_HEAD, model=model, options=TINY[model]
    )
    weights = read_weights(path)
    chips = weights.info.blank_chips(1)
    chips[0, :4] = counts(landscape(448, 448), 4) + 1000
    compiled = Network(weights, "cpu", "fp32").load().score(chips).astype(int)
    assert np.abs(compiled - TorchBackend(weights, "cpu", batch_size=1).score(chips)).max() <= 1
    assert np.ptp(compiled[0, 0]) > 0
    assert rsmap.classify(
        write_scene("a.tif", speckle(9, 9)), weights=path, clouds="off"
    ).landcover.all()
