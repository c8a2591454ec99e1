import json
from pathlib import Path

import geopandas
import numpy as np
import pytest
from helpers import CLASSES, CORNER, FIELD, FOREST, TOWN, landscape, read, saved_map, write_raster

import rsmap
from rsmap.core.errors import RsmapError
from rsmap.core.legend import LandClass
from rsmap.labels.class_raster import open_classes
from rsmap.products.rasters import write_probabilities

BEFORE = np.array([[1, 1, 1, 1, 2, 0, 4]], np.uint8).repeat(10, 0).repeat(10, 1)
AFTER = np.array([[1, 2, 2, 2, 3, 3, 0]], np.uint8).repeat(10, 0).repeat(10, 1)


def test_min_confidence_counts_only_changes_of_which_both_maps_are_so_sure(command):
    before = saved_map("a", BEFORE, np.repeat([20, 70, 69, 99, 99, 0, 99], 10))
    after = saved_map("b", AFTER, np.repeat([20, 70, 99, 69, 99, 99, 0], 10))
    report = json.loads(command("change", before, after, "--min-confidence", 70, "--json")[1])
    assert read("a_to_b_change/change.tif")[0, ::10].tolist() == [1, 102, 2, 2, 203, 0, 0]
    expected = {"changed": 2, "unchanged": 1, "uncertain": 2, "unmapped": 2}
    assert report["hectares"] == pytest.approx(expected, 1e-3)
    assert "102,forest,field,changed,1.0008" in Path("a_to_b_change/transitions.csv").read_text()
    assert 'label="field to town"' in Path("a_to_b_change/change.qml").read_text()
    assert "--overwrite" in command("change", before, after)[2]
    rows = rsmap.change(before, after, "all", min_confidence=0)[1]
    assert rows[0][:4] == (102, "forest", "field", "changed")
    assert rows[0].area_ha == pytest.approx(3, 1e-3)
    rsmap.assess("a_to_b_change", "a_to_b_change").save()
    assert "Confusion matrix" in Path("a_to_b_change/change_report.html").read_text("utf-8")
    strata = rsmap.sample("a_to_b_change", count=8)[1]
    assert list(strata) == ["no change", "uncertain", "forest to field", "field to town"]


def changes(before, after, **options):
    files, _ = rsmap.change(before, after, "out", overwrite=True, **options)
    return read(files[0])


def polygons():
    return geopandas.read_file("out/change_polygons.gpkg", layer="change")


def in_squares(*values):
    """Squares of ten pixels in a row, with as much between them."""
    image = np.zeros((30, 20 * len(values) + 10), np.uint8)
    for place, value in enumerate(values):
        image[10:20, 20 * place + 10 : 20 * place + 20] = value
    return image


def test_a_difference_is_judged_by_the_probability_that_moved():
    squares = in_squares(1, 1, 1, 1)
    before = saved_map("a", FOREST + 0 * squares, 95 - in_squares(0, 0, 30, 43))
    after = saved_map("b", FOREST + squares, 95 - in_squares(0, 40, 30, 43))
    assert changes(before, after)[15, 15::20].tolist() == [102, 102, 2, 1]
    assert polygons().confidence.tolist() == [90, 50]
    rows = {row[1:4]: row.area_ha for row in rsmap.change(before, after)[1]}
    assert rows == pytest.approx(
        {
            ("forest", "field", "changed"): 2,
            ("forest", "field", "uncertain"): 1,
            ("forest", "forest", "unchanged"): 24,
        },
        1e-3,
    )


def test_probabilities_tell_a_doubt_between_two_new_classes_from_a_near_tie():
    squares = in_squares(1, 1)
    before = saved_map("a", FOREST + 0 * squares, 70)
    after = saved_map("b", FOREST + squares, 70 - 25 * squares)
    assert changes(before, after)[15, 15::20].tolist() == [1, 1]
    planes = [70 - in_squares(68, 26), 30 + 15 * squares, in_squares(40, 11), in_squares(13, 0)]
    grid, legend = open_classes(after).grid, dict(enumerate(CLASSES, 1))
    write_probabilities(Path("b/b_probabilities.tif"), grid, [(grid.box, np.stack(planes))], legend)
    assert changes(before, after)[15, 15::20].tolist() == [102, 2]


@pytest.mark.parametrize("shift", [(0, 1), (1, 1), (-1, 1)])
def test_a_pixel_of_misregistration_is_no_change(shift):
    codes = landscape(100, 100, size=10)
    codes[50], codes[:, 50] = TOWN, TOWN
    before = saved_map("a", codes, 99)
    after = saved_map("b", codes, 99, transform=CORNER @ CORNER.translation(*shift))
    assert changes(before, after).max() == 1
    assert len(polygons()) == 0
    assert (changes(before, after, max_shift=0) > 2).mean() > 0.02


def test_a_coarser_map_is_forgiven_one_of_its_own_pixels():
    codes = landscape(120, 120, size=20)
    after = saved_map("b", codes[1::3, 1::3], transform=CORNER @ CORNER.scale(3))
    assert changes(saved_map("a", codes), after).max() == 1


def test_new_lines_and_the_edges_of_a_change_are_kept():
    before = np.full((60, 60), FOREST, np.uint8)
    before[:, :10] = FIELD
    after = before.copy()
    after[5:15, 10:13], after[np.arange(25, 55), np.arange(25, 55)] = FIELD, TOWN
    assert np.array_equal(
        changes(saved_map("a", before), saved_map("b", after)) > 2, before != after
    )
    assert polygons().to_class.tolist() == ["field", "town"]


def test_polygons_keep_the_minimum_area_across_tiles():
    before = np.full((40, 1100), FOREST, np.uint8)
    after = before.copy()
    after[5:11, 1019:1029], after[5:7, 1019:1021] = FIELD, TOWN  # 0.6 ha, half in each tile
    after[20:24, 1019:1029], after[30:33, 50:53] = TOWN, TOWN
    maps = saved_map("a", before), saved_map("b", after)
    assert changes(*maps)[[5, 20, 30], [1019, 1019, 50]].tolist() == [102, 103, 1]
    assert (changes(*maps, min_area=0) > 2).sum() == 109
    assert len(polygons()) == 4
    assert np.bincount(changes(*maps, min_area=0.5).ravel())[102:].tolist() == [60]
    (row,) = polygons().to_dict("records")
    assert (row["code"], row["from_class"], row["to_class"]) == (102, "forest", "field")
    assert (row["area_ha"], row["geometry"].area) == pytest.approx((0.6, 6000), 1e-3)
    assert row["geometry"].bounds == (510_190, 5_499_890, 510_290, 5_499_950)


def test_other_programs_maps_with_more_transitions_than_a_byte_holds(caplog):
    before, after = (np.indices((20, 20), np.uint8) + 1).repeat(5, 1).repeat(5, 2)
    found = changes(write_raster("a.tif", before), write_raster("b.tif", after))
    assert "has no confidence" in caplog.text
    expected = np.where(before == after, 1, 100 * before.astype(int) + after)
    assert np.array_equal(found, expected)
    assert sorted(polygons().code) == np.unique(expected)[1:].tolist()
    assert polygons().region_id.is_unique


def test_the_later_map_may_have_another_grid_and_order_of_classes():
    reversed_codes = np.where(AFTER > 0, 5 - AFTER, 0)[::2, 10::2]
    shifted = CORNER @ CORNER.translation(10, 0) @ CORNER.scale(2)
    after = saved_map("b", reversed_codes, classes=CLASSES[::-1], transform=shifted)
    files, _ = rsmap.change(saved_map("a", BEFORE), after)
    assert read(files[0])[5, ::10].tolist() == [0, 102, 102, 102, 203, 0, 0]


def test_other_legends_must_be_matched():
    classes = [LandClass(name=name, colour="#808080") for name in ("Forest", "open")]
    before, after = saved_map("a", BEFORE), saved_map("b", AFTER.clip(0, 2), classes=classes)
    with pytest.raises(RsmapError, match="class 'open'"):
        rsmap.change(before, after)
    with pytest.raises(RsmapError, match="class 'town'"):
        rsmap.change(before, after, match="field=open")
    rows = rsmap.change(before, after, match="field=open,town=open,water=open")[1]
    assert [row[1:3] for row in rows if row.status == "changed"] == [("forest", "open")]


def test_what_cannot_be_compared_is_refused_and_leaves_nothing():
    before = saved_map("a", BEFORE)
    with pytest.raises(RsmapError, match="in common"):
        rsmap.change(before, saved_map("far", AFTER, transform=CORNER @ CORNER.translation(500, 0)))
    with pytest.raises(RsmapError, match="per cent"):
        rsmap.change(before, before, min_confidence=0.7)
    with pytest.raises(RsmapError, match="--min-area"):
        rsmap.change(before, before, min_area=-1)
    with pytest.raises(RsmapError, match="--max-shift"):
        rsmap.change(before, before, max_shift=0.5)
    Path("a/a_confidence.tif").unlink()
    with pytest.raises(RsmapError, match="--min-confidence 0"):
        rsmap.change(before, before)
    assert not list(Path().glob("*_change"))


def test_maps_on_a_server_are_judged_by_their_confidence_too(server):
    squares = in_squares(1, 1)
    saved_map("a", FOREST + 0 * squares, 95 - in_squares(0, 43))
    saved_map("b", FOREST + squares, 95 - in_squares(0, 43))
    found = changes(*(f"{server.url}/{name}/{name}_landcover.tif" for name in "ab"))
    assert found[15, 15::20].tolist() == [102, 1]
