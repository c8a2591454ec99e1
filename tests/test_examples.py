"""The examples and the archive workflows, with the shipped weights."""

import json
import runpy
import shutil
from pathlib import Path

import pytest
import rasterio
from helpers import ROOT, SAMPLE, agreement_with_fp32, read, write_raster

import rsmap
from rsmap.archive.job_file import with_job_file


def example(name):
    return runpy.run_path(ROOT / "examples" / name)


def test_mapping():
    hectares = example("map_the_sample.py")["result"].areas().area_ha
    assert (hectares > 0.03 * hectares.sum()).sum() > 2
    assert Path("virginia.png").stat().st_size > 10_000


def test_an_archive():
    found = example("map_an_archive.py")
    assert found["archive"].areas().area_ha.sum() == pytest.approx(224 * 7.16, rel=0.01)
    assert (found["archive"].summary().forest_ha > 100).all()
    assert not any(row.is_new for row in found["again"].rows)


def test_measuring():
    example("measure_a_map.py")
    (change,) = Path().glob("*/change.tif")
    differs = read(change) > 1
    assert differs[100:200, 100:200].mean() > 0.2  # where the example replaces the ground
    assert differs[300:].mean() < 0.01


def test_training_maps_its_own_classes_and_still_finds_cloud(monkeypatch):
    assert example("train_on_the_sample.py")["checked"].overall_accuracy > 0.85
    with rasterio.open(SAMPLE) as sample:
        pixels, place = sample.read(window=((0, 224), (0, 448))), (sample.crs, sample.transform)
        pixels[..., 224:] = 4500 + pixels[..., 224:] // 20
        write_raster("cloudy.tif", pixels, *place, names=sample.descriptions, scale=1e-4)
    codes = rsmap.classify("cloudy.tif", weights="mine.safetensors").landcover.to_numpy()
    assert (codes[:, :200] > 0).mean() > 0.99
    assert (codes[:, 250:] > 0).mean() < 0.05
    assert agreement_with_fp32("cloudy.tif", "mine.safetensors", monkeypatch) > 0.99


def test_the_notebook_goes_from_pairs_to_a_map(monkeypatch):
    monkeypatch.setattr("matplotlib.pyplot.show", lambda: None)
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    found = {}
    for cell in json.loads(Path("from_pairs_to_a_map.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), found)
    assert found["checked"].overall_accuracy > 0.85


def test_the_job_files():
    jobs = Path(shutil.copytree(ROOT / "workflows" / "archives", "workflows/archives"))
    shutil.copytree(ROOT / "examples", "examples")
    (row,) = rsmap.batch(jobs / "local.toml", weights="sentinel2", dry_run=True).rows
    assert (Path(row.scene).name, row.planned_chips) == ("virginia.tif", 25)
    assert with_job_file({"sources": [str(jobs / "stac_search.toml")]})["max_cloud"] == 10
