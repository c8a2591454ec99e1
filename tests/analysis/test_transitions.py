import json
from pathlib import Path

import numpy as np
import pytest
from helpers import CLASSES, CORNER, read, saved_map

import rsmap
from rsmap.core.errors import RsmapError
from rsmap.core.legend import LandClass

BEFORE = np.array([[1, 1, 1, 1, 2, 0, 4]], np.uint8).repeat(10, 0).repeat(10, 1)
AFTER = np.array([[1, 2, 2, 2, 3, 3, 0]], np.uint8).repeat(10, 0).repeat(10, 1)


def test_only_changes_of_which_both_maps_are_confident_count(command):
    before = saved_map("a", BEFORE, np.repeat([20, 70, 69, 99, 99, 0, 99], 10))
    after = saved_map("b", AFTER, np.repeat([20, 70, 99, 69, 99, 99, 0], 10))
    report = json.loads(command("change", before, after, "--json")[1])
    assert read("a_to_b_change/change.tif")[0, ::10].tolist() == [1, 102, 2, 2, 203, 0, 0]
    expected = {"changed": 2, "unchanged": 1, "uncertain": 2, "unmapped": 2}
    assert report["hectares"] == pytest.approx(expected, 1e-3)
    assert "102,forest,field,changed,1.0008" in Path("a_to_b_change/transitions.csv").read_text()
    assert 'label="field to town"' in Path("a_to_b_change/change.qml").read_text()
    assert "--overwrite" in command("change", before, after)[2]
    rows = rsmap.change(before, after, "all", min_confidence=0)[1]
    assert rows[0][:4] == (102, "forest", "field", "changed")
    assert rows[0].area_ha == pytest.approx(3, 1e-3)
    strata = rsmap.sample("a_to_b_change", count=8)[1]
    assert list(strata) == ["no change", "uncertain", "forest to field", "field to town"]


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
    Path("a/a_confidence.tif").unlink()
    with pytest.raises(RsmapError, match="--min-confidence 0"):
        rsmap.change(before, before)
    assert not list(Path().glob("*_change"))
