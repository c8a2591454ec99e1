"""A scene that leaves its archive leaves the mosaic."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import FOREST, WATER, read, statuses, write_scene

from rsmap.archive.withdrawal import LISTINGS


@pytest.fixture(autouse=True)
def scenes():
    for name, code in (("a", FOREST), ("b", WATER), ("c", WATER)):
        write_scene(f"in/{name}/{name}.tif", np.full((30, 30), code))


def classes_in(archive):
    return np.unique(read(archive.maps[0])).tolist()


@pytest.mark.parametrize(
    "sources",
    [lambda: ["in"], lambda: ["in/*/*.tif"], lambda: ["list.txt"]],
    ids=["folder", "glob", "list"],
)
def test_a_withdrawn_scene_has_no_vote_until_it_is_back(batch, sources):
    def run():
        Path("list.txt").write_text("\n".join(map(str, Path("in").rglob("*.tif"))))
        return batch(*sources(), polygons=False)

    assert classes_in(run()) == [WATER]
    Path("away").mkdir()
    for name in "bc":
        shutil.move(f"in/{name}", "away")
    archive = run()
    assert (statuses(archive), classes_in(archive)) == (
        ["done", "withdrawn", "withdrawn"],
        [FOREST],
    )
    write_scene("other.tif", np.full((30, 30), FOREST))
    assert statuses(batch("other.tif", polygons=False)).count("withdrawn") == 2
    shutil.move("away/b", "in")
    assert [(row.status, row.is_new) for row in run().rows[:2]] == [("done", False)] * 2


def test_what_a_shell_no_longer_matches_is_withdrawn(batch):
    batch(*Path("in").iterdir(), merge=False)
    shutil.rmtree("in/c")
    assert statuses(batch(*Path("in").iterdir(), dry_run=True)) == ["done", "done", "withdrawn"]


def test_a_folder_with_no_record_of_its_sources_knows_them_by_their_paths(batch):
    batch("in", merge=False)
    Path("out", LISTINGS).unlink()
    shutil.rmtree("in/c")
    assert statuses(batch("in", merge=False)) == ["done", "done", "withdrawn"]


def test_scenes_of_other_sources_stay_though_their_files_are_gone(batch):
    batch("in/b", merge=False)
    shutil.rmtree("in/b")
    assert statuses(batch("in/a", merge=False)) == ["done", "earlier"]


def test_a_folder_that_cannot_be_listed_withdraws_nothing(batch):
    Path("list.txt").write_text("in/a\nin/b")
    batch("list.txt", merge=False)
    shutil.move("in/b", "unmounted")
    assert statuses(batch("list.txt", merge=False)) == ["done", "failed", "earlier"]


def test_an_item_is_withdrawn_by_its_catalogue_but_not_by_other_filters(batch):
    def publish(names):
        items = [
            {
                "type": "Feature",
                "id": name,
                "properties": {"datetime": f"202{number}-06-01T00:00:00Z"},
                "assets": {"data": {"href": f"in/{name}/{name}.tif", "roles": ["data"]}},
            }
            for number, name in enumerate(names)
        ]
        Path("items.json").write_text(json.dumps({"type": "FeatureCollection", "features": items}))
        return "items.json"

    batch(publish("abc"), merge=False)
    assert statuses(batch("items.json", dates="2020", merge=False)) == ["done", *["earlier"] * 2]
    assert statuses(batch(publish("ab"), merge=False)) == ["done", "done", "withdrawn"]
