"""Nothing is lost, and nothing is done twice."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import geopandas
import numpy as np
import pystac
import pytest
import rasterio
from helpers import (
    CLASSES,
    colour_weights,
    csv_rows,
    full_disk,
    landscape,
    read,
    shifted,
    statuses,
    write_scene,
)
from pystac.validation import JsonSchemaSTACValidator

from rsmap.archive.destination import destination_at
from rsmap.archive.record import RECORD
from rsmap.core.errors import OptionError, OutputError


@pytest.fixture
def scenes():
    for number, name in enumerate("ab"):
        write_scene(f"in/{name}.tif", landscape(120, 150, seed=number), transform=shifted(number))
    return "in"


def mapped_now(archive):
    return [Path(row.scene).stem for row in archive.rows if row.is_new]


def result(name):
    (folder,) = Path("out").glob(f"{name}-*")
    return folder


def test_bad_scenes_are_listed_and_a_rerun_does_only_what_is_left(
    command, network, weights, map_of
):
    for number, name in enumerate("abcde"):
        write_scene(f"in/{name}.tif", landscape(120, 150, seed=number), transform=shifted(number))
    whole = Path("in/d.tif").read_bytes()
    Path("in/b.tif").write_bytes(b"")
    Path("in/d.tif").write_bytes(whole[: len(whole) // 2])
    Path("in/old.SID").write_bytes(b"msid")
    words = "batch", "in", "-o", "out", "--weights", weights
    assert command(*words)[0] == 1
    rows = {Path(row["scene"]).stem: row for row in csv_rows("out/summary.csv")}
    assert [name for name, row in rows.items() if row["status"] == "done"] == list("ace")
    assert "empty" in rows["b"]["cause"]
    assert "gdal_translate" in rows["old"]["cause"]
    assert sum(float(rows["a"][f"{c.name}_ha"]) for c in CLASSES) == pytest.approx(180, rel=2e-3)
    assert float(rows["a"]["seconds"]) > 0
    assert np.array_equal(read(result("c") / "c_landcover.tif"), map_of("in/c.tif"))

    Path("in/d.tif").write_bytes(whole)
    Path("in/b.tif").unlink(), Path("in/old.SID").unlink()
    network.chips.clear()
    status, printed, _ = command(*words, "--json")
    assert (status, len(network.chips)) == (0, 1)
    assert [row["mapped_now"] for row in json.loads(printed)["scenes"]] == [0, 0, 1, 0]


def test_two_scenes_of_one_name_and_outputs_among_the_sources(batch):
    for number, folder in enumerate(("in/2023", "in/2024 é")):
        write_scene(f"{folder}/scene.TIF", landscape(60, 60, seed=number))
    first = batch("in", output="in")
    maps = [read(path) for path in Path("in").glob("scene-*/scene_landcover.tif")]
    assert len(maps) == 2
    assert not np.array_equal(*maps)
    mosaic = Path(first.maps[0]).stat().st_mtime_ns
    again = batch("in", "in/**/*", output="in")
    assert (statuses(again), mapped_now(again)) == (["done"] * 2, [])
    assert Path(again.maps[0]).stat().st_mtime_ns == mosaic


def test_a_changed_scene_weights_or_option_is_done_again_and_leaves_nothing_stale(batch, scenes):
    batch(scenes, polygon_format="fgb")
    write_scene("in/b.tif", landscape(100, 100, seed=9))
    assert mapped_now(batch(scenes, polygon_format="fgb", workers=1, block_size=2)) == ["b"]
    (result("a") / "a_landcover.tif.ovr").write_text("old overviews")
    assert mapped_now(batch(scenes, polygons=False)) == ["a", "b"]
    assert not [*Path("out").rglob("*polygons*"), *Path("out").rglob("*.ovr")]
    assert mapped_now(batch(scenes, polygons=False, min_area=1)) == ["a", "b"]
    assert mapped_now(batch(scenes, polygons=False, min_area=1.0)) == []
    other = colour_weights(Path("other"), classes=CLASSES[::-1])
    assert mapped_now(batch(scenes, polygons=False, min_area=1, weights=other)) == ["a", "b"]
    assert len(list(Path("out").glob("mosaic*"))) == 1
    assert not Path("out/edited").exists()


def test_an_edit_is_kept_and_opening_is_no_edit(batch, scenes):
    batch(scenes)
    with closing(sqlite3.connect(result("a") / "a_polygons.gpkg")) as opened:
        opened.executescript("PRAGMA journal_mode=WAL; VACUUM; PRAGMA journal_mode=DELETE")
    for path in (*result("a").glob("*.tif"), "in/a.tif"):
        with rasterio.open(path) as raster:
            raster.stats()
    assert "STATISTICS_" in (result("a") / "a_landcover.tif.aux.xml").read_text()
    polygons = geopandas.read_file(path := result("b") / "b_polygons.gpkg", layer="landcover")
    polygons.assign(class_name="mine").to_file(path, layer="landcover")
    unchanged = batch(scenes)
    assert (statuses(unchanged), mapped_now(unchanged)) == (["done", "edited"], [])

    assert statuses(batch(scenes, min_area=2)) == ["done", "done"]
    (kept,) = Path("out/edited").glob("*/*_polygons.gpkg")
    assert set(geopandas.read_file(kept, layer="landcover").class_name) == {"mine"}


def test_an_edited_summary_and_a_users_sidecar_are_kept(batch, scenes):
    batch(scenes)
    Path("out/index.html").write_text("my page")
    (result("a") / "a_confidence.tif.aux.xml").write_text("my notes")
    batch(scenes, min_area=2)
    kept = [*Path("out/edited").glob("summary-*/*"), *Path("out/edited").glob("*/a_conf*.xml")]
    assert [path.read_text() for path in kept] == ["my page", "my notes"]


def test_a_result_that_is_an_input_is_not_replaced(batch, scenes):
    batch(scenes)
    with pytest.raises(OutputError, match="an input"):
        batch(scenes, aoi=f"{result('a')}/a_polygons.gpkg|layername=landcover")


def test_a_result_that_lost_a_file_or_is_damaged_is_made_again(batch, scenes):
    batch(scenes)
    (result("a") / "a_areas.csv").unlink()
    (result("a") / "notes.txt").write_text("mine")
    (result("a") / ".#notes.txt").symlink_to("nowhere")
    (result("b") / "b_confidence.tif").write_bytes(b"")
    assert mapped_now(batch(scenes)) == ["a", "b"]
    assert [path.read_text() for path in Path("out/edited").glob("*/notes.txt")] == ["mine"]


def test_earlier_results_stay_until_their_folder_is_deleted(batch, scenes):
    batch("in/a.tif")
    both = batch("in/b.tif")
    assert statuses(both) == ["earlier", "done"]
    shutil.rmtree(result("a"))
    assert batch("in/b.tif").areas().area_ha.sum() == pytest.approx(
        both.areas().area_ha.sum() / 2, rel=1e-3
    )


def test_copies_of_results_are_left_alone_and_a_moved_archive_counts_once(batch, scenes):
    mosaic = Path(batch(scenes).maps[0]).parent
    shutil.copytree(result("a"), "out/copy-of-a")
    mosaic.rename("out/mosaic-final")
    archive = batch(Path(scenes).rename("moved"))
    assert statuses(archive) == ["skipped", "skipped", "done", "done"]
    assert read(mosaic / "mosaic_count.tif").max() == 1
    assert Path("out/mosaic-final/mosaic_landcover.tif").exists()


def test_a_large_scene_resumes_where_it_stopped(batch, network, map_of):
    scene = write_scene("large.tif", landscape(1100, 1300))

    def interrupt(_stage, done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        batch(scene, block_size=1, progress=interrupt)
    assert not list(Path("out").glob("large*"))
    network.chips.clear()
    batch(scene, block_size=1, merge=False)
    assert len(network.chips) < 42 / 2
    assert np.array_equal(read(result("large") / "large_landcover.tif"), map_of(scene))
    assert not list(Path("out").rglob("*.npz"))


def test_damaged_files_stop_no_run_whatever_their_folder_is_called(batch):
    Path("Forbidden City").mkdir()
    for number in range(9):
        Path(f"Forbidden City/{number}.tif").write_text("not a raster")
    archive = batch("Forbidden City")
    assert (statuses(archive), archive.stopped) == (["failed"] * 9, "")


def test_repeated_disk_failures_stop_the_run(command, network, weights, monkeypatch):
    for number in range(30):
        write_scene(f"in/{number}.tif", landscape(30, 30))
    monkeypatch.setattr("rsmap.products.scene_files.write_areas", full_disk)
    status, _, notes = command("batch", "in", "-o", "out", "--weights", weights, "--workers", 1)
    assert status == 1
    assert "Stopped, since this kept happening: Cannot write" in notes
    assert len(network.chips) < 10
    assert Path("out/summary.csv").read_text().count("waiting") > 20


def test_a_second_run_on_one_folder_is_refused(batch, scenes):
    with destination_at("out").locked(), pytest.raises(OutputError, match="Another batch"):
        batch(scenes)
    assert statuses(batch(scenes)) == ["done"] * 2


def test_a_strangers_files_and_a_newer_format_are_left_alone(batch, scenes):
    Path("in/catalog.json").write_text("mine")
    with pytest.raises(OutputError, match="not from rsmap"):
        batch(scenes, output="in")
    batch(scenes)
    (result("a") / RECORD).write_text('{"format_version": 2}')
    with pytest.raises(OutputError, match="newer rsmap"):
        batch(scenes)


def test_a_dry_run_lists_the_work_and_writes_nothing(command, network, weights, scenes):
    write_scene("in/c.tif", landscape(300, 400))
    Path("in/d.tif").touch()
    status, printed, _ = command("batch", scenes, "-o", "out", "--weights", weights, "--dry-run")
    assert status == 0
    assert "3 of 4 scenes are to be mapped: 6 chips." in printed
    assert (network.chips, Path("out").exists()) == ([], False)


def test_scenes_outside_the_area_are_skipped(batch, scenes):
    assert statuses(batch(scenes, aoi="500100,5499000,500900,5499900")) == ["done", "skipped"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "mps"}, "--device cpu"),
        ({"aoi": "gone.gpkg"}, "does not exist"),
        ({"dates": "2024"}, "STAC Items alone"),
        ({"output": None}, "-o"),
    ],
)
def test_what_would_fail_every_scene_is_refused_at_once(batch, scenes, options, message):
    with pytest.raises(OptionError, match=message):
        batch(scenes, **options)


def test_the_catalogue_fits_the_published_schemas(batch, scenes):
    batch(scenes)
    validator = JsonSchemaSTACValidator()
    for path in Path(pystac.__file__).parent.glob("extensions/json-schema/*/*.json"):
        url = f"https://stac-extensions.github.io/{path.parent.name}/{path.stem}/schema.json"
        validator.schema_cache[url] = json.loads(path.read_bytes())
    # The projection extension refers to PROJJSON's schema, for a field that rsmap does not write.
    validator.schema_cache["https://proj.org/schemas/v0.7/projjson.schema.json"] = {
        "$schema": "http://json-schema.org/draft-07/schema#"
    }
    catalogue = pystac.Catalog.from_file("out/catalog.json")
    items = list(catalogue.get_items())
    assert len({item.id for item in items}) == 3
    assert catalogue.validate(validator)
    for item in items:
        assert len(item.validate(validator)) == 4
        assert all(Path(asset.get_absolute_href()).is_file() for asset in item.assets.values())
