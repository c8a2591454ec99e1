"""Files that earlier versions wrote still open whole. See fixtures/README.md."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from helpers import CLASSES, ROOT, layer, read, statuses
from safetensors import safe_open

import rsmap
from rsmap.core.errors import OutputError
from rsmap.models.weights.file import read_weights

WEIGHTS = ["format1_chip", "format1_dense", "format2_chip", "format2_dense", "format2_labels"]
OPTIONS = {"weights": "weights/format1_dense.safetensors", "precision": "fp32", "device": "cpu"}
MADE_IN, SCENES_WRITTEN_NS = "/tmp/rsmap", 1_700_000_000 * 10**9


@pytest.fixture(autouse=True)
def _unpacked(tmp_path):
    shutil.unpack_archive(ROOT / "tests" / "fixtures" / "released.tar.xz", tmp_path)


def released_map(name):
    """Its classes and its confidence."""
    with rasterio.open(f"maps/{name}.tif") as file:
        return file.read().astype(int)


def holds(found, stored):
    if isinstance(stored, dict):
        return all(key in found and holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored, strict=True))
    return found == stored


@pytest.mark.parametrize("name", WEIGHTS)
def test_weights_keep_all_their_metadata(name):
    with safe_open(path := Path(f"weights/{name}.safetensors"), "numpy") as file:
        stored = json.loads(file.metadata()["rsmap"])
    assert stored.pop("format_version") == int(name.removeprefix("format")[0])
    assert holds(read_weights(path).info.model_dump(mode="json", by_alias=True), stored)


def test_weights_keep_their_split_and_their_colour_range():
    weights = read_weights(Path("weights/format2_dense.safetensors"))
    assert len(weights.seen_digests()) == 24
    assert 0 < weights.colour_table.mean() < 0.1


@pytest.mark.parametrize("name", WEIGHTS)
def test_weights_give_the_same_map(name):
    result = rsmap.classify("scene.tif", **OPTIONS | {"weights": f"weights/{name}.safetensors"})
    classes, confidence = released_map(name)
    # Another CPU rounds otherwise, which can tip a few pixels that are all but tied.
    assert (result.landcover.to_numpy() != classes).sum() <= 5
    assert (np.abs(result.confidence.to_numpy() - confidence) > 1).sum() <= 5


def test_int8_ranges_give_the_same_map():
    int8 = {"weights": "weights/format2_dense.safetensors", "precision": "int8"}
    result = rsmap.classify("scene.tif", **OPTIONS | int8)
    assert (result.landcover.to_numpy() == released_map("format2_dense_int8")[0]).mean() > 0.998


def test_a_result_can_be_measured():
    classes = released_map("format1_dense")[0]
    everything = layer([shapely.box(0, 0, *classes.shape[::-1])], name=["all"])
    rsmap.zone_areas("result", everything).save("zones.gpkg")
    (zone,) = geopandas.read_file("zones.gpkg").to_dict("records")
    hectares = [zone[f"{land.name}_ha"] for land in CLASSES]
    assert hectares == pytest.approx(np.bincount(classes.ravel())[1:] / 100, rel=2e-3)

    today = rsmap.classify("scene.tif", **OPTIONS).save("today")["landcover"]
    assert rsmap.assess("result", today).overall_accuracy > 0.9999
    rsmap.change("result", today, "change")
    assert (read("change/change.tif")[classes > 0] == 1).mean() > 0.9999
    rsmap.sample("result", "sample.gpkg", count=40)
    assert len(geopandas.read_file("sample.gpkg", layer="sample")) == 40


def test_a_result_is_overwritten_only_on_request_and_leaves_no_stale_file():
    result = rsmap.classify("scene.tif", min_area=500, **OPTIONS)
    with pytest.raises(OutputError, match="--overwrite"):
        result.save("result")
    written = result.save("result", overwrite=True, polygons=False)
    assert {path.name for path in Path("result").glob("scene_*")} == {
        Path(path).name for path in written.values()
    }
    assert not Path("result/scene_polygons.gpkg").exists()
    assert not np.array_equal(read(written["landcover"]), released_map("format1_dense")[0])


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def released_names(scene, url):
    """A scene's folder, fingerprint and folder of kept blocks, by the released rules."""
    batch = json.loads(Path("batch.json").read_text())
    files = {url: f"{scene.stat().st_size} {SCENES_WRITTEN_NS}"}
    folder = f"{scene.stem}-{digest(url)[:10]}"
    fingerprint = digest([digest(files), batch["settings"]])
    blocks = digest([fingerprint, batch["version"], batch["plan"]])[:16]
    return folder, fingerprint, Path("archive/.rsmap-batch/scores", folder, blocks)


def move_batch_here():
    """A batch knows its scenes by their whole paths and their times, which unpacking changed."""
    for scene in Path("scenes").iterdir():
        os.utime(scene, ns=(SCENES_WRITTEN_NS, SCENES_WRITTEN_NS))
        url = str(scene.resolve())
        old_folder, old_print, old_blocks = released_names(scene, f"{MADE_IN}/scenes/{scene.name}")
        folder, fingerprint, blocks = released_names(scene, url)
        if scene.stem == "large":
            os.renames(old_blocks, blocks)
            continue
        path = Path("archive", old_folder).rename(Path("archive", folder)) / ".rsmap-result.json"
        record = json.loads(path.read_text())
        assert record["fingerprint"] == old_print
        moved = {"folder": folder, "fingerprint": fingerprint, "scene": url}
        path.write_text(json.dumps(record | moved))


def test_a_half_finished_batch_resumes_without_redoing_finished_scenes():
    move_batch_here()
    finished = {path: path.read_bytes() for path in Path("archive").glob("[ab]-*/*")}
    assert list(Path("archive").rglob("*.npz"))
    archive = rsmap.batch("scenes", "archive", block_size=1, **OPTIONS)
    assert statuses(archive) == ["done"] * 3
    assert [Path(row.scene).stem for row in archive.rows if row.is_new] == ["large"]
    assert finished == {path: path.read_bytes() for path in Path("archive").glob("[ab]-*/*")}

    (large,) = Path("archive").glob("large-*/large_landcover.tif")
    whole = rsmap.classify("scenes/large.tif", **OPTIONS).landcover.to_numpy()
    assert (read(large) != whole).sum() <= 5
    assert archive.areas().area_ha.sum() == pytest.approx(2 * 180 + whole.size / 100, rel=2e-3)
    assert len(list(Path("archive").glob("mosaic*"))) == 1
    assert not [*Path("archive").rglob("*.npz"), *Path("archive").glob("edited")]
