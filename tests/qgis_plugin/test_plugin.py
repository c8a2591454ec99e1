"""The plugin, installed from its zip in a real QGIS. See tests/products/test_qgis.py."""

import configparser
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
import rasterio
from helpers import (
    QGIS_PYTHON,
    ROOT,
    SAMPLE,
    agreement,
    headless_qgis,
    landscape,
    mapped,
    needs_qgis,
    read,
    rgb_image,
    write_raster,
    write_scene,
)
from servers import SECRET
from stac_api import Catalogue

import rsmap
from rsmap.core.choices import ModelName
from rsmap.models.weights.registry import find_weights

PLUGINS = "profiles/default/python/plugins"
SENTINEL2 = "--weights sentinel2"


def install(folder):
    """The environment of a QGIS that has the plugin, and a setting that would break rsmap."""
    subprocess.run([sys.executable, ROOT / "qgis_plugin" / "build.py", folder], check=True)
    shutil.unpack_archive(folder / "rsmap_qgis.zip", folder / PLUGINS)
    (folder / "trap").mkdir()
    (folder / "trap" / "typer.py").write_text("raise SystemExit('QGIS leaked its PYTHONPATH')")
    return headless_qgis(folder) | {
        "PYTHONPATH": str(folder / "trap"),
        "RSMAP_COMMAND": shutil.which("rsmap", path=Path(sys.executable).parent),
    }


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qgis")
    with rasterio.open(SAMPLE) as sample:
        pixels, names = sample.read(window=((0, 200), (0, 200))), sample.descriptions
        write_raster(
            folder / "scenes/a.tif", pixels, sample.crs, sample.transform, names=names, scale=1e-4
        )
    (folder / "scenes/empty.tif").touch()
    for number in range(2):
        codes = landscape(64, 64, size=16, seed=number).clip(1, 2)
        write_raster(folder / f"pairs/images/{number}.tif", rgb_image(codes), None)
        write_raster(folder / f"pairs/masks/{number}.tif", codes, None)
    (folder / "legend.csv").write_text("code,name\n1,wood\n2,field\n")
    labels = shutil.copy(ROOT / "examples" / "virginia_labels.geojson", folder)
    return in_qgis(folder, "each_algorithm", SAMPLE, labels)


def in_qgis(folder, *words):
    script = [*QGIS_PYTHON, Path(__file__).with_name("in_qgis.py"), folder / PLUGINS, *words]
    ended = subprocess.run(script, cwd=folder, env=install(folder), capture_output=True, text=True)
    assert (folder / "found.json").exists(), ended.stderr
    return json.loads((folder / "found.json").read_text()) | {"home": folder}


def shipped_legend():
    return {land.name: land.colour for land in find_weights("sentinel2", None).info.classes}


@needs_qgis
def test_a_scene_loads_styled_and_keeps_to_its_extent(used):
    scene = used["scene"]
    assert scene["layers"] == dict.fromkeys(
        ("virginia_landcover", "virginia_polygons"), shipped_legend()
    )
    assert (read(scene["results"]["LANDCOVER"]) > 0).sum() == 216 * 216
    assert Path(scene["results"]["REPORT"]).is_file()
    assert "Sentinel-2" in scene["log"]
    assert not used["has_torch"]
    assert "exists. Pass --overwrite" in used["again"]["error"]


@needs_qgis
def test_a_folder_loads_its_mosaic_and_names_what_failed(used):
    folder = used["folder"]
    assert folder["layers"] == dict.fromkeys(
        ("mosaic_landcover", "mosaic_polygons"), shipped_legend()
    )
    assert folder["results"]["FAILED"] == 1
    assert "empty.tif is empty" in folder["log"]


@needs_qgis
def test_a_model_trains_on_unsaved_edits_and_its_map_is_assessed(used):
    assert "error" not in used["model"]
    assert used["assess"]["results"]["ACCURACY"] > 0.9
    assert "<b>&: user's accuracy" in used["assess"]["log"]
    assert len(used["assess"]["layers"]) >= 2


@needs_qgis
def test_images_and_masks_are_trained_on(used):
    assert "field: IoU " in used["masks"]["log"]
    info = find_weights(used["masks"]["results"]["OUTPUT"], None).info
    assert (info.class_names, info.resolution) == (("wood", "field"), 1)
    assert info.training.recipes[-1]["schedule"]["minutes"] == 0.05


@needs_qgis
def test_cancel_stops_the_work_and_leaves_nothing(used):
    assert 0 < max(used["cancel"]["steps"][:-1]) < 50  # Processing adds the last itself
    assert not (used["home"] / "never").exists()


@needs_qgis
def test_qgis_process_runs_it_and_says_how_to_install_the_command(tmp_path):
    environment = install(tmp_path)

    def qgis_process(*words, **changes):
        code = "import subprocess, sys; sys.exit(subprocess.call(['qgis_process', *sys.argv[1:]]))"
        command = [*QGIS_PYTHON, "-c", code, *map(str, words)]
        return subprocess.run(command, env=environment | changes, capture_output=True, text=True)

    qgis_process("plugins", "enable", "rsmap_qgis")
    words = "run", "rsmap:classify_scene", "--json", "--", f"INPUT={SAMPLE}", "OUTPUT=out"
    assert "install.py" in qgis_process(*words, RSMAP_COMMAND="/nowhere/rsmap").stderr
    printed = qgis_process(*words, "MAKE_POLYGONS=false", "MIN_AREA=5", f"EXTRA={SENTINEL2}").stdout
    results = json.loads(printed)["results"]
    assert "POLYGONS" not in results
    assert agreement(read(results["LANDCOVER"]), mapped(SAMPLE, "sentinel2", min_area=5)) == 1


@needs_qgis
def test_a_layers_nodata_crs_options_and_credentials_are_passed_on(tmp_path, server):
    with rasterio.open(SAMPLE) as sample:
        pixels = sample.read(window=((0, 200), (0, 200)))
        like = {"crs": sample.crs, "transform": sample.transform, "names": sample.descriptions}
    write_raster("scenes/whole.tif", pixels, scale=1e-4, **like)
    pixels[:, :, :100] = 7
    write_raster("small.tif", pixels, scale=1e-4, **like)
    pixels[:, :50] = 9
    write_raster("holed.tif", pixels, scale=1e-4, nodata=9, **like)
    settings = {
        "ACCESS_KEY_ID": "mine",
        "SECRET_ACCESS_KEY": SECRET,
        "S3_ENDPOINT": server.url.removeprefix("http://"),
        "HTTPS": "NO",
        "VIRTUAL_HOSTING": "FALSE",
    }
    bucket = "/vsis3/scenes/whole.tif" + "".join(
        f"|credential:AWS_{name}={value}" for name, value in settings.items()
    )
    found = in_qgis(tmp_path, "layers_with_settings", bucket)

    assert "small.tif --nodata=7" in found["small"]["log"]
    for name, top, crs in (("small", 0, like["crs"]), ("holed", 50, "EPSG:32617")):
        with rasterio.open(found[name]["results"]["LANDCOVER"]) as landcover:
            is_mapped = landcover.read(1) > 0
            assert landcover.crs == crs
        assert is_mapped[top:, 100:].all()
        assert is_mapped.sum() == (200 - top) * 100
    if "bucket" in found:
        assert (read(found["bucket"]["results"]["LANDCOVER"]) > 0).all()
        requests = server.take_requests()
        assert "Credential=mine/" in requests[-1]["authorization"]
        assert SECRET not in repr([found, requests])


@needs_qgis
def test_a_search_maps_what_the_canvas_shows_and_layers_may_be_dates(tmp_path, api, server):
    catalogue, truth = Catalogue(api, server.url), landscape(160, 200)
    for name, day in (("a", "2024-06-10"), ("b", "2024-08-10")):
        catalogue.add(day, truth)
        write_scene(f"{name}.tif", truth)
    found = in_qgis(tmp_path, "place_and_dates", api.url)
    assert "error" in found["no_canvas"]
    assert "no canvas" in found["no_canvas"]["log"]  # where QGIS puts a failure to prepare
    with rasterio.open(found["canvas"]["LANDCOVER"]) as landcover:
        assert list(landcover.bounds) == pytest.approx(found["shown"], abs=11)
    for results in (found["canvas"], found["dates"]["results"]):
        assert read(results["COUNT"]).max() == 2


def test_the_plugin_has_rsmaps_version_and_networks():
    plugin, metadata = ROOT / "qgis_plugin" / "rsmap_qgis", configparser.ConfigParser()
    metadata.read(plugin / "metadata.txt")
    assert metadata["general"]["version"] == rsmap.__version__
    assert f"MODELS = {json.dumps(get_args(ModelName))}" in (plugin / "algorithm.py").read_text()
