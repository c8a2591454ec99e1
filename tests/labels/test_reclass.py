"""`--reclass`: maps in another legend."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import rasterio
from helpers import (
    CLASSES,
    FIELD,
    FOREST,
    PIXEL_HEAD,
    TOWN,
    colour_weights,
    csv_rows,
    landscape,
    read,
    shifted,
    write_scene,
)

import rsmap
from rsmap.core.choices import CELLS, DEFAULT_MODEL
from rsmap.core.errors import RsmapError
from rsmap.core.legend import LandClass
from rsmap.labels.reclass import read_reclass
from rsmap.models.weights.registry import shipped_weights

TABLE = "class,group,colour\nforest,green,#00aa00\nfield,green,\ntown,grey,gray\nwater,blue,\n"
LANDCOVER = "water trees grass flooded_vegetation crops shrub built bare snow_ice"
WORLDCOVER_OF = np.array([0, 10, 40, 50, 80])


def table(text=TABLE):
    Path("groups.csv").write_text(text, "utf-8")
    return "groups.csv"


def codes_of(legend, classes):
    grouping = read_reclass(legend).grouping(classes, list)
    return [grouping.classes[place].code for place in grouping.places]


@pytest.fixture
def cropland_weights():
    classes = (CLASSES[0], LandClass(name="Crops", colour="#f2d974"))
    classes += (LandClass(name="urban", colour="#d7402e"), CLASSES[3])
    return colour_weights(Path("w.safetensors"), **PIXEL_HEAD, classes=classes)


@pytest.mark.parametrize("head", [{}, PIXEL_HEAD])
def test_probabilities_are_added_up_before_a_class_is_chosen(classify, network, monkeypatch, head):
    def score(chips):
        shares = np.array([0.3, 0.3, 0.4, 0], np.float32)
        if not head:
            return np.tile(shares, (len(chips), CELLS, CELLS, 1))
        levels = np.rint(255 * np.append(shares, 0)).astype(np.uint8)
        return np.tile(levels[:, None, None], (len(chips), 1, 448, 448))

    monkeypatch.setattr(network, "score", score)
    scene = write_scene("a.tif", np.full((40, 40), FOREST))
    weights = colour_weights(Path("w.safetensors"), **head)
    assert (classify(scene, weights=weights).landcover == TOWN).all()
    result = classify(scene, weights=weights, reclass=table(), probabilities=True)
    assert (result.landcover == 1).all()
    assert (result.confidence == 60).all()
    assert result.probabilities[:, 9, 9].to_series().to_dict() == {
        "green": 60,
        "grey": 40,
        "blue": 0,
    }
    assert [land.colour for land in result.legend.values()][:2] == ["#00aa00", "#808080"]


def test_every_file_is_in_worldcovers_legend(classify, cropland_weights):
    truth = landscape(80, 90, 15)
    result = classify(write_scene("a.tif", truth), weights=cropland_weights, reclass="WorldCover")
    paths = result.save("out")
    names = {10: "Tree cover", 40: "Cropland", 50: "Built-up", 80: "Permanent water bodies"}
    with rasterio.open(paths["landcover"]) as raster:
        assert np.array_equal(raster.read(1), WORLDCOVER_OF[truth])
        assert raster.colormap(1)[40] == (240, 150, 255, 255)
    rows = csv_rows(paths["areas"])[:4]
    assert {int(row["class_id"]): row["class_name"] for row in rows} == names
    hectares = np.bincount(truth.ravel())[1:] / 100
    assert [float(row["area_ha"]) for row in rows] == pytest.approx(hectares, rel=0.01)
    polygons = result.polygons()
    assert dict(zip(polygons.class_id, polygons.class_name, strict=True)) == names
    assert 'value="80" color="#0064c8"' in paths["style"].read_text()
    assert '#fa0000"></span>Built-up' in paths["report"].read_text()
    [band] = json.loads(paths["item"].read_text())["assets"]["landcover"]["raster:bands"]
    assert {own["value"]: own["title"] for own in band["classification:classes"]} == names
    assert [text.get_text() for text in result.plot().get_legend().texts] == list(names.values())


def test_other_commands_read_a_map_with_given_codes(classify, command, cropland_weights):
    for name, code in (("before", FOREST), ("after", TOWN)):
        truth = np.full((40, 40), FIELD)
        truth[:20] = code
        scene = write_scene(f"{name}.tif", truth)
        classify(scene, weights=cropland_weights, reclass="worldcover").save(name)
    status, out, _ = command("change", "before", "after", "-o", "changes")
    assert status == 0
    assert re.search(r"Tree cover\W+Built-up\s+8\.0", out)


def test_named_legends_take_every_shipped_class():
    landcover = [LandClass(name=name, colour="#000000") for name in LANDCOVER.split()]
    assert codes_of("worldcover", landcover) == [80, 10, 30, 90, 40, 20, 50, 60, 70]
    assert codes_of("ipcc", landcover) == [4, 1, 3, 4, 2, 3, 5, 6, 6]
    shipped = {name: own.info.classes for name, own in shipped_weights(DEFAULT_MODEL).items()}
    assert codes_of("worldcover", shipped["sentinel2"]) == [40, 10, 30, 50, 50, 30, 40, 50, 80, 80]
    assert codes_of("ipcc", shipped["sentinel2"]) == [2, 1, 3, 5, 5, 3, 2, 5, 4, 4]
    assert codes_of("worldcover", shipped["aerial"]) == [40, 30, 20, 10, 80, 50, 50, 50]
    assert codes_of("ipcc", shipped["aerial"]) == [2, 3, 3, 1, 4, 5, 5, 5]


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("My groups\n\nGroup;Class\nA;Forest\na ;FIELD\n\nB;town\nC;water\n", [1, 1, 2, 3]),
        ("class,group\n1,20\n2,20\n3,5\n4.0,7\n", [20, 20, 5, 7]),
        ("class,group\nforest,a\nfield,a\ntown,b\nwater,c\nforest,a\n", [1, 1, 2, 3]),
    ],
)
def test_tables_as_they_are_typed(text, codes):
    assert codes_of(table(text), CLASSES) == codes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("town,grey,gray\n", ""), "no group for town. Add a row"),
        (TABLE.replace("town", "twon"), "Line 4 .* 'twon', which the weights lack. Is it town"),
        (TABLE + "town,blue,\n", "Line 6 .* puts town in a second group"),
        (TABLE.replace("grey", ""), "Line 4 .* needs both"),
        (TABLE.replace("gray", "greyish"), "Line 4 .* colour 'greyish'"),
        (TABLE.replace("green,\n", "green,red\n"), "Line 3 .* second colour"),
        ("class,name\nforest,a\n", "columns 'class' and 'group'"),
    ],
)
def test_an_invalid_table_is_refused_before_any_work(classify, batch, scene, text, message):
    for run in (classify, batch):
        with pytest.raises(RsmapError, match=message):
            run(scene, reclass=table(text))
    assert not Path("out").exists()


def test_an_unknown_legend_and_a_class_that_a_legend_lacks(classify, scene):
    with pytest.raises(RsmapError, match="neither a file nor one of worldcover, ipcc"):
        classify(scene, reclass="corine")
    with pytest.raises(RsmapError, match=r"ipcc has no group for field, town\. Give a table"):
        classify(scene, reclass="ipcc")


def test_one_table_may_serve_several_weights(classify, scene):
    assert len(classify(scene, reclass=table(TABLE + "paved,roads,\n")).legend) == 3
    names = shipped_weights(DEFAULT_MODEL)["aerial"].info.class_names[:-1]
    with pytest.raises(RsmapError, match=r"no group for paved\."):
        rsmap.batch(scene, "out", reclass=table("class,group\n" + ",a\n".join(names) + ",a"))


def test_a_batchs_mosaic_keeps_the_codes(batch, cropland_weights):
    truth = landscape(60, 300, 15)
    for place in range(2):
        own = truth[:, 150 * place :][:, :150]
        write_scene(f"scenes/{place}.tif", own, transform=shifted(place))
    for _ in range(2):  # the second time from the records
        archive = batch("scenes", weights=cropland_weights, reclass="worldcover")
        assert np.array_equal(read(archive.maps[0]), WORLDCOVER_OF[truth])
        assert archive.areas().class_id.tolist()[:4] == [10, 40, 50, 80]
        assert archive.summary()["Tree cover_ha"].sum() == pytest.approx(archive.areas().area_ha[0])
    assert not any(row.is_new for row in archive.rows)


def test_a_job_files_table_redoes_scenes_when_its_meaning_changes(network, weights):
    write_scene("job/scenes/a.tif", np.full((40, 40), FIELD))
    job = f"sources = 'scenes'\noutput = 'out'\nweights = '{weights}'\nreclass = 'groups.csv'\n"
    Path("job/job.toml").write_text(job + "probabilities = true")
    found = []
    for text in (TABLE, TABLE.replace(",", ";"), TABLE.replace("field,green", "field,blue")):
        Path("job/groups.csv").write_text(text)
        archive = rsmap.batch("job/job.toml")
        [mosaic] = archive.maps
        found.append((archive.rows[0].is_new, read(mosaic).max()))
    assert found == [(True, 1), (False, 1), (True, 2)]
