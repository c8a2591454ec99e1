import csv
import json
import sqlite3
from pathlib import Path

import geopandas
import numpy as np
import pystac
import pytest
import rasterio
from helpers import CLASSES, colour_weights, csv_rows, full_disk, landscape, read, write_scene

import rsmap
from rsmap.core.errors import OutputError
from rsmap.core.legend import LandClass
from rsmap.models.weights.file import read_weights

NAMES = {
    f"scene_{end}"
    for end in (
        "landcover.tif",
        "landcover.tif.aux.xml",
        "landcover.qml",
        "confidence.tif",
        "polygons.gpkg",
        "areas.csv",
        "report.html",
        "item.json",
    )
}


def listing(folder):
    return {path.name for path in Path(folder).iterdir()}


def test_the_files_of_the_contract_agree_with_each_other(classify, scene, weights):
    paths = classify(scene, min_area=2).save()
    assert listing("scene_rsmap") == NAMES
    with rasterio.open(paths["landcover"]) as landcover:
        codes = landcover.read(1)
        assert (landcover.count, landcover.dtypes, landcover.nodata) == (1, ("uint8",), 0)
        assert landcover.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert [landcover.colormap(1)[code][:3] for code in range(1, 5)] == [c.rgb for c in CLASSES]
        assert [entry["name"] for entry in json.loads(landcover.tags()["RSMAP_LEGEND"])] == [
            c.name for c in CLASSES
        ]

    polygons = geopandas.read_file(paths["polygons"], layer="landcover")
    rows = csv_rows(paths["areas"])
    hectares = [float(row["area_ha"]) for row in rows[:4]]
    assert [row["class_name"] for row in rows] == [
        "forest",
        "field",
        "town",
        "water",
        "cloud",
        "snow",
        "nodata",
    ]
    assert hectares == pytest.approx(np.bincount(codes.ravel())[1:] / 100 / 0.9996**2, rel=1e-6)
    assert polygons.groupby("class_id").area_ha.sum().tolist() == pytest.approx(hectares)
    assert (polygons.area.groupby(polygons.class_id).sum() / 1e4).tolist() == pytest.approx(
        hectares, rel=0.02
    )
    assert polygons.area_ha.min() >= 2
    assert np.average(polygons.confidence, weights=polygons.area_ha) == pytest.approx(
        read(paths["confidence"]).mean(), abs=0.05
    )

    item = pystac.Item.from_file(paths["item"])
    listed = {Path(asset.get_absolute_href()).name for asset in item.assets.values()}
    assert listed == NAMES - {"scene_item.json"}
    assert (item.ext.proj.code, item.ext.proj.shape) == ("EPSG:32632", [300, 400])
    assert item.properties["rsmap:version"] == rsmap.__version__
    assert item.properties["rsmap:weights_sha256"] == read_weights(weights).sha256
    assert item.properties["rsmap:settings"]["min_area"] == 2
    assert item.bbox == pytest.approx(polygons.to_crs(4326).total_bounds, abs=1e-5)


def test_overviews_invent_no_class(classify):
    codes = np.where(landscape(1200, 1200, 24) > 2, 4, 1)
    codes[:100] = 0
    path = classify(write_scene("s.tif", codes, 4), min_area=1).save(polygons=False)["landcover"]
    classes = set(np.unique(read(path)))
    for level in (0, 1):
        with rasterio.open(path, overview_level=level) as overview:
            assert set(np.unique(overview.read())) == classes == {0, 1, 4}


@pytest.mark.parametrize("polygon_format", ["gpkg", "geojson", "fgb", "parquet"])
def test_every_polygon_format_holds_the_same_features(classify, scene, polygon_format):
    result = classify(scene)
    path = result.save(polygon_format=polygon_format)["polygons"]
    saved = (
        geopandas.read_parquet(path)
        if polygon_format == "parquet"
        else geopandas.read_file(path, layer="landcover")
    )
    saved, expected = (
        f.sort_values("region_id", ignore_index=True) for f in (saved, result.polygons())
    )
    assert list(saved.columns) == [
        "class_id",
        "class_name",
        "area_ha",
        "confidence",
        "region_id",
        "geometry",
    ]
    assert saved.class_name.tolist() == expected.class_name.tolist()
    assert saved.to_crs(expected.crs).hausdorff_distance(expected).max() < 0.01


def test_polygons_lose_their_staircases_unless_asked(classify, scene):
    stepped, smooth = (
        classify(scene, simplify=s).polygons().count_coordinates().sum() for s in (0, None)
    )
    assert smooth < stepped / 3


def test_class_names_stay_text(classify, scene, tmp_path):
    names = ["=1+1", "<b>&'\"", "forêt; DROP TABLE landcover", "@x"]
    classes = [LandClass(name=name, colour="#102030") for name in names]
    paths = classify(scene, weights=colour_weights(tmp_path / "w", classes=classes)).save()
    with paths["areas"].open(encoding="utf-8-sig") as file:
        assert [row[1] for row in csv.reader(file)][1:5] == ["'=1+1", *names[1:3], "'@x"]
    with sqlite3.connect(paths["polygons"]) as database:
        stored = {name for (name,) in database.execute("SELECT class_name FROM landcover")}
    assert stored == set(names)
    database.close()


def test_overwrite_replaces_the_earlier_result_and_nothing_else(classify, scene, network):
    classify(scene).save("out")
    before = Path("out/scene_item.json").read_bytes()
    network.chips.clear()
    with pytest.raises(OutputError, match="--overwrite"):
        classify(scene).save("out")
    assert (network.chips, Path("out/scene_item.json").read_bytes()) == ([], before)

    mine = {"notes.txt", "scene_polygons.fgb"}
    for name in mine:
        Path("out", name).write_text("mine")
    with pytest.raises(OutputError, match=r"scene_polygons\.fgb is not from rsmap"):
        classify(scene).save("out", polygon_format="fgb", overwrite=True)
    classify(scene).save("out", polygons=False, overwrite=True)
    assert listing("out") == NAMES - {"scene_polygons.gpkg"} | mine


def test_a_result_cut_off_before_its_item_can_be_replaced_but_a_strangers_map_cannot(
    classify, scene
):
    classify(scene).save("out")["item"].unlink()
    assert classify(scene).save("out", overwrite=True)["item"].exists()
    Path("other").mkdir()
    Path("other/scene_landcover.tif").write_bytes(scene.read_bytes())
    with pytest.raises(OutputError, match="not from rsmap"):
        classify(scene).save("other", overwrite=True)


def test_a_geopackage_that_is_being_edited_is_not_replaced(classify, scene):
    editor = sqlite3.connect(classify(scene).save()["polygons"])
    editor.executescript("PRAGMA journal_mode=WAL; DELETE FROM layer_styles")
    with pytest.raises(OutputError, match="open in QGIS"):
        classify(scene).save(overwrite=True)
    editor.close()


def test_a_layer_that_the_user_added_is_never_lost(classify, scene):
    result = classify(scene, min_area=np.float32(1))
    result.polygons().to_file(result.save()["polygons"], layer="my_notes")
    result.save(polygons=False, overwrite=True)
    (kept,) = Path().glob("*/edited/*/scene_polygons.gpkg")
    assert len(geopandas.read_file(kept, layer="my_notes")) == len(result.polygons())


def test_a_failed_write_leaves_the_earlier_result_whole(classify, scene, monkeypatch):
    before = {path: path.read_bytes() for path in classify(scene).save("out").values()}
    monkeypatch.setattr("rsmap.products.scene_files.write_scene_item", full_disk)
    with pytest.raises(OutputError, match="Cannot write in out: No space left"):
        classify(scene, min_area=50).save("out", overwrite=True)
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


@pytest.mark.parametrize("polygon_format", ["gpkg", "geojson", "fgb", "parquet"])
@pytest.mark.parametrize("share", [0.05, 0.99, 0.99999])
def test_a_disk_that_fills_up_is_an_error_and_leaves_nothing(classify, polygon_format, share):
    resource = pytest.importorskip("resource")
    result = classify(write_scene("s.tif", landscape(600, 600, 10), 4), simplify=0)
    largest = max(
        path.stat().st_size for path in result.save("whole", polygon_format=polygon_format).values()
    )
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(largest * share), limits[1]))
    try:
        with pytest.raises(OutputError, match="Cannot write in"):
            result.save("out/deep", polygon_format=polygon_format)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not Path("out").exists()


@pytest.mark.parametrize("folder", ["scene.tif", "scene.tif/out", "/proc/out"])
def test_a_folder_that_cannot_be_written_is_refused_before_any_work(
    classify, scene, network, folder
):
    if folder.startswith("/proc") and not Path("/proc").exists():
        pytest.skip("no folder here is read-only to every user")
    with pytest.raises(OutputError, match=folder):
        classify(scene).save(folder)
    assert network.chips == []
