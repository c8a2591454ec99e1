"""The shipped weights, on the sample and on real scenes. These fetch the backbone from the hub."""

import os
import subprocess
import sys
import zipfile
from itertools import product
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import rasterio
import rioxarray
import torch
from affine import Affine
from helpers import ROOT, SAMPLE, agreement, agreement_with_fp32, finding, mapped, write_raster

import rsmap
from rsmap.core.choices import ModelName
from rsmap.core.errors import RsmapError
from rsmap.models.scorer import untrained_network
from rsmap.models.weights.registry import SHIPPED, find_weights, ships
from rsmap.runtime import Network
from rsmap.runtime.gpu import TorchBackend

LEGENDS = {
    "landcover": "water trees grass flooded_vegetation crops shrub built bare snow_ice",
    "sentinel2": "annual_crop forest herbaceous_vegetation highway industrial pasture "
    "permanent_crop residential river sea_lake",
    "aerial": "cropland grass shrub forest water residential buildings paved",
}
MODELS = get_args(ModelName)
OPEN_LAND, FOREST, WATER = (1, 3, 6, 7), (2,), (9, 10)


@pytest.fixture(scope="module")
def sample_map():
    return mapped(SAMPLE, "sentinel2")


@pytest.mark.parametrize(("name", "model"), [x for x in product(LEGENDS, MODELS) if ships(*x)])
def test_the_weights_have_the_promised_codes_and_their_networks_tensors(name, model):
    weights = find_weights(name, model)
    assert [land.name for land in weights.info.classes] == LEGENDS[name].split()
    assert weights.info.scores["validation_calibration_error"] < 0.05
    with torch.device("meta"):
        names = untrained_network(weights.info).state_dict().keys()
    assert names >= {name.partition(":")[0] for name in weights.tensors()}
    assert names >= {f"{name.partition(':')[2]}.weight" for name in weights.int8_tensors()} != set()


def test_all_shipped_weights_fit_their_budget():
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) < 85e6


@pytest.mark.parametrize("model", MODELS)
def test_each_network_maps_the_sample_much_as_the_default_does(model, sample_map, monkeypatch):
    backend = TorchBackend(find_weights("sentinel2", model), "cpu", batch_size=1)
    monkeypatch.setattr(Network, "load", lambda _: backend)  # compiling takes longer than this
    codes = mapped(rioxarray.open_rasterio(SAMPLE)[:, :416, :416], "sentinel2", model=model)
    groups = np.array([0, 3, 2, 3, 4, 4, 3, 3, 4, 1, 1])
    assert agreement(groups[codes], groups[sample_map[:416, :416]]) > 0.75


def test_the_default_precision_keeps_the_map(monkeypatch):
    scene = rioxarray.open_rasterio(SAMPLE)[:, :416, :416]
    assert agreement_with_fp32(scene, find_weights("sentinel2", None).path, monkeypatch) > 0.99


def test_false_colour_is_out_of_distribution_and_true_colour_is_not():
    scene = rioxarray.open_rasterio(SAMPLE)[:, :224, :224]
    assert rsmap.classify(scene, weights="sentinel2").warnings == []
    (warning,) = rsmap.classify(scene, weights="sentinel2", bands="red=4,green=3,blue=2").warnings
    assert "unlike anything" in warning


def test_the_network_finds_creeks_by_colour_and_near_infrared_sharpens_them(sample_map):
    with rasterio.open(SAMPLE) as sample:
        _, green, _, nir = sample.read() / 1e4
    creeks = nir < 0.5 * green
    creeks[650:, 650:] = False  # the salt marsh, whose wet ground is as dark in infrared as water
    # NDWI draws these whatever the network says, so first the network is given no near infrared.
    by_colour = mapped(SAMPLE, "sentinel2", bands="red=3,green=2,blue=1")
    for codes, least in ((by_colour, 0.8), (sample_map, 0.95)):
        assert np.isin(codes[creeks], WATER).mean() > least
        assert np.isin(codes[nir > 0.15], WATER).mean() < 0.02


def test_the_samples_map_shows_its_fields_and_woods(sample_map):
    with rasterio.open(SAMPLE) as sample:
        _, _, red, nir = sample.read() / 1e4
    assert np.isin(sample_map[(red < 0.05) & (nir > 0.15)], FOREST).mean() > 0.7
    assert np.isin(sample_map[(red > 0.11) & (nir > 0.17)], OPEN_LAND).mean() > 0.7
    assert (sample_map == 0).mean() < 0.01


def test_the_default_precision_agrees_with_torch_fp32(sample_map, monkeypatch):
    backend = TorchBackend(find_weights("sentinel2", None), "cpu", "fp32", batch_size=5)
    monkeypatch.setattr(Network, "load", lambda _: backend)
    assert agreement(mapped(SAMPLE, "sentinel2"), sample_map) >= 0.99


def test_blocks_batches_and_workers_do_not_change_the_map(sample_map):
    codes = mapped(SAMPLE, "sentinel2", block_size=2, batch_size=3, workers=1)
    assert agreement(codes, sample_map) == 1


def test_lossless_encodings_give_the_same_map():
    with rasterio.open(SAMPLE) as sample:
        pixels = sample.read()[:, -416:, -416:]
        place = {"crs": sample.crs, "transform": sample.transform}
    names = np.array(["B02", "B03", "B04", "B08"])
    for name, band in zip(names, pixels, strict=True):
        write_raster(f"bands/{name}.tif", band, **place)
    flipped = place | {"transform": place["transform"] @ Affine(1, 0, 0, 0, -1, 416)}
    write_raster("flipped.tif", pixels[:, ::-1], names=names.tolist(), **flipped)
    write_raster(
        "floats.tif",
        (pixels[::-1] / 1e4).astype("f4"),
        names=["nir", "red", "green", "blue"],
        **place,
    )
    write_raster("shifted.tif", pixels + 1000, scale=1e-4, offset=-0.1, tiled=True, **place)
    plain = mapped("bands", "sentinel2")
    for scene, rows in (("flipped.tif", -1), ("floats.tif", 1), ("shifted.tif", 1)):
        assert agreement(mapped(scene, "sentinel2")[::rows], plain) == 1


def test_the_wheel_holds_the_weights():
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path.cwd()]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(Path().glob("*.whl"))) as wheel:
        packed = {Path(name).name for name in wheel.namelist() if name.endswith(".safetensors")}
    assert packed == {path.name for path in SHIPPED.iterdir()} != set()


@pytest.mark.parametrize(
    ("case", "weights", "target"),
    [
        ("patchwork", "sentinel2", 0.95),
        ("virginia_nir", "sentinel2", 0.90),
        ("overcast", "sentinel2", 0.90),
        ("autzen", "aerial", 0.78),
    ],
)
def test_scores_on_labelled_scenes(test_data, case, weights, target, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    scorer = [
        sys.executable,
        test_data / "tools" / "score_maps.py",
        case,
        "--",
        "--weights",
        weights,
    ]
    assert float(subprocess.check_output(scorer, text=True).split()[1]) >= target


@pytest.mark.parametrize(
    "name",
    [
        "aerial/korea_snow_60cm_ycbcr_mask.tif",
        "aerial/naip_north_dakota_2020_5m.tif",
        "formats/alpha_band.tif",
        "formats/internal_mask.tif",
        "formats/webp.tif",
        "labelled/autzen/ortho_1ft.tif",
        "labelled/chiapas/landsat7.tif",
        "labelled/massachusetts/ortho1_1m.tif",
        "labelled/romania/s2_l2a.tif",
        "labelled/slovenia/s2_l1c_scene0.tif",
        "labelled/slovenia/s2_l1c_scene3.tif",
        "labelled/virginia",
    ],
)
def test_real_scenes_that_need_no_options(test_data, name):
    findings = rsmap.inspect(test_data / "scenes" / name)
    assert not finding(findings, "weights").startswith("none")


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("formats/antimeridian.tif", "give a"),
        ("formats/no_georeference.jpg", "Georeference"),
        ("formats/palette.tif", "--weights"),
        ("formats/rotated.tif", "Assign"),
        ("formats/scale_offset.tif", "give a"),
        ("labelled/autzen/reference.tif", "give a"),
        ("labelled/belgium/gent_s2_l1c_truecolour.tif", "--scale"),
        ("labelled/raleigh/landsat7_2000.tif", "--bands"),
        ("labelled/virginia/B02.tif", "give a"),
        ("landsat/l8_cloudy", "--sensor"),
        ("sentinel2/aquileia", "--scale"),
        ("sentinel2/quebec_l2a_TCI_167m.jp2", "--weights"),
    ],
)
def test_real_scenes_that_are_refused_with_a_remedy(test_data, name, remedy):
    with pytest.raises(RsmapError, match=remedy) as refusal:
        rsmap.inspect(test_data / "scenes" / name)
    assert Path(name).name in str(refusal.value)


def test_training_on_raleigh_beats_a_smoothed_random_forest(test_data):
    folder = test_data / "scenes" / "labelled" / "raleigh"
    scene, polygons = folder / "landsat7_2000.tif", folder / "polygons.gpkg"
    rsmap.teach(scene, polygons, "w", field="label", weights="sentinel2")
    path = rsmap.classify(scene, weights="w").save(polygons=False)["landcover"]
    found = rsmap.assess(path, folder / "landcover1996.tif", match="codes", exclude=polygons)
    assert found.overall_accuracy > 0.64  # the forest's, by benchmarks/from_labels.py
