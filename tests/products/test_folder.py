"""What `classify --overwrite` keeps."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import rasterio
from helpers import landscape, write_scene

from rsmap.core.errors import OutputError


@pytest.fixture
def result(classify):
    return classify(write_scene("scene.tif", landscape(60, 60)))


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def repaint(paths):
    with rasterio.open(paths["landcover"], "r+", IGNORE_COG_LAYOUT_BREAK="YES") as raster:
        raster.write(raster.read() * 0 + 1)


def relabel(paths):
    with closing(sqlite3.connect(paths["polygons"])) as database, database:
        database.execute("ALTER TABLE landcover ADD checked_by TEXT")


def replace_text(role, old, new):
    return lambda paths: paths[role].write_text(paths[role].read_text().replace(old, new))


def add_metadata(paths):
    note = '<PAMDataset><Metadata><MDI key="source">mine</MDI></Metadata></PAMDataset>'
    Path(f"{paths['confidence']}.aux.xml").write_text(note)


def drop_digests(paths):
    """As earlier versions wrote it."""
    item = json.loads(paths["item"].read_text())
    del item["properties"]["rsmap:digests"]
    paths["item"].write_text(json.dumps(item))


@pytest.mark.parametrize(
    "edit",
    [
        repaint,
        relabel,
        add_metadata,
        drop_digests,
        replace_text("style", "forest", "woods"),
        replace_text("attributes", "forest", "woods"),
        replace_text("areas", "forest", "woods"),
        replace_text("item", '"properties": {', '"properties": {"license": "CC0-1.0",'),
    ],
)
def test_an_edited_result_is_moved_aside_whole(result, edit, caplog):
    paths = result.save("out")
    edit(paths)
    edited = contents("out")
    result.save("out", overwrite=True)
    (aside,) = Path("out/edited").iterdir()
    assert contents(aside) == edited
    assert contents("out").keys() == {path.name for path in paths.values()}
    assert aside.name in caplog.text


def test_opening_a_result_is_no_edit(result):
    paths = result.save("out")
    with closing(sqlite3.connect(paths["polygons"])) as opened:
        opened.executescript("PRAGMA journal_mode=WAL; VACUUM; PRAGMA journal_mode=DELETE")
    for role in ("landcover", "confidence"):
        with rasterio.open(paths[role]) as raster:
            raster.stats()
    assert Path("out/scene_confidence.tif.aux.xml").exists()
    result.save("out", overwrite=True)
    assert set(Path("out").iterdir()) == set(paths.values())


@pytest.mark.parametrize(("option", "role"), [("aoi", "polygons"), ("mask", "landcover")])
def test_a_result_that_is_an_input_is_not_replaced(result, classify, option, role):
    link = Path("link").with_suffix((path := result.save("out")[role]).suffix)
    link.hardlink_to(path)
    given = f"{link}|layername=landcover" if role == "polygons" else link
    with pytest.raises(OutputError, match="an input"):
        classify("scene.tif", **{option: given}).save("out", polygons=False, overwrite=True)
