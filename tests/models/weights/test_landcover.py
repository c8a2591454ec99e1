"""The default weights for satellite scenes, on the sample and on real scenes."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rioxarray
from helpers import SAMPLE, agreement_with_fp32, finding

import rsmap
from rsmap.core.errors import WeightsError
from rsmap.inference.pixel_labels import without_doubtful_cloud
from rsmap.models.weights import registry
from rsmap.models.weights.registry import find_weights

WATER, TREES, OPEN_LAND = 1, 2, (3, 5, 6, 8)
not_yet = pytest.mark.xfail(
    reason='See "Where they fail" in docs/landcover.md', raises=AssertionError
)


@pytest.fixture(scope="module")
def sample():
    with rioxarray.open_rasterio(SAMPLE) as file:
        return file.load()


@pytest.fixture(scope="module")
def sample_map():
    return default_map(SAMPLE)


def default_map(scene, **options):
    return rsmap.classify(scene, **options).landcover.to_numpy()


def test_they_are_the_default_for_satellite_scenes():
    assert finding(rsmap.inspect(SAMPLE), "weights").startswith("landcover_fg_swin_kan")


def test_a_network_without_them_keeps_sentinel2_and_says_so_when_asked():
    assert finding(rsmap.inspect(SAMPLE, model="csat"), "weights").startswith("sentinel2_csat")
    with pytest.raises(WeightsError, match="csat has no landcover weights"):
        find_weights("landcover", "csat")


def shares_in_place(sample, codes):
    """Of its creeks, its woods and its fields, without the salt marsh."""
    _, green, red, nir = sample.to_numpy()[:, :650] / 1e4
    codes = codes[:650]
    return (
        (codes[nir < 0.5 * green] == WATER).mean(),
        (codes[(red < 0.05) & (nir > 0.15)] == TREES).mean(),
        np.isin(codes[(red > 0.11) & (nir > 0.17)], OPEN_LAND).mean(),
    )


def test_the_samples_creeks_woods_and_fields_are_in_place(sample, sample_map):
    assert np.greater(shares_in_place(sample, sample_map), (0.97, 0.9, 0.8)).all()


@not_yet
def test_they_are_in_place_with_three_bands(sample):
    codes = default_map(SAMPLE, bands="red=3,green=2,blue=1")
    assert np.greater(shares_in_place(sample, codes), (0.8, 0.9, 0.8)).all()


@not_yet
def test_clear_ground_is_not_taken_for_cloud(sample_map):
    assert (sample_map[:650] == 0).mean() < 0.005


@not_yet
def test_moving_the_scene_keeps_its_classes(sample, sample_map):
    assert (default_map(sample[:, 4:, 4:]) == sample_map[4:, 4:]).mean() > 0.9


def test_blocks_and_workers_do_not_change_the_map(sample_map):
    assert np.array_equal(default_map(SAMPLE, block_size=1, workers=1), sample_map)


def test_the_default_precision_keeps_the_map(sample, monkeypatch):
    weights = find_weights("landcover", None).path
    assert agreement_with_fp32(sample[:, :448, :448], weights, monkeypatch) > 0.98


@pytest.mark.parametrize(("case", "target"), [("clearings", 0.8), ("overcast", 0.99)])
def test_scores_on_labelled_scenes(test_data, case, target, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    scorer = [sys.executable, test_data / "tools" / "score_maps.py", case]
    assert float(subprocess.check_output(scorer, text=True).split()[1]) >= target


def test_a_batch_begun_before_they_were_the_default_goes_on_as_it_began(sample, monkeypatch):
    Path("scenes").mkdir()
    sample[:, :64, :64].rio.to_raster("scenes/a.tif")
    with monkeypatch.context() as before:
        before.setattr(registry, "WITH_LANDCOVER", ())
        rsmap.batch("scenes", "out", merge=False)
    sample[:, 64:128, :64].rio.to_raster("scenes/b.tif")
    rows = rsmap.batch("scenes", "out", merge=False).rows
    assert [row.is_new for row in rows] == [False, True]
    assert all(row.record.weights.startswith("sentinel2") for row in rows)
    rows = rsmap.batch("scenes", "new", merge=False).rows
    assert all(row.record.weights.startswith("landcover") for row in rows)


def test_likely_cloud_counts_only_where_it_joins_sure_cloud():
    planes = np.array([[[9] * 7], [[140, 250, 140, 20, 140, 230, 140]]], np.uint8)
    classes, cloud = without_doubtful_cloud(planes)
    assert (classes.tolist(), cloud.tolist()) == ([[9] * 7], [[140, 250, 140, 0, 0, 0, 0]])
