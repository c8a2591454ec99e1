"""A mosaic of several sheets is rebuilt only where it changes, and is then as if made afresh."""

from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from helpers import CORNER, FOREST, TOWN, UTM, assert_same_results, landscape, read, write_scene

from rsmap.archive import mosaic_files
from rsmap.archive.mosaic import Combiner

DEGREES = Affine(1 / 9000, 0, 9.00003, 0, -1 / 9000, 49.7)


@pytest.fixture(autouse=True)
def _small_sheets(monkeypatch):
    monkeypatch.setattr("rsmap.inference.tiles.TILE", 128)
    for module in ("mosaic", "sheets"):
        monkeypatch.setattr(f"rsmap.archive.{module}.SHEET_TILES", 2)


@pytest.fixture
def combined(monkeypatch):
    """The scenes that were read for a mosaic."""
    stems, combine = set(), Combiner.combine

    def noting(self, tile, members):
        stems.update(member.record.stem for member, _ in members)
        return combine(self, tile, members)

    monkeypatch.setattr(Combiner, "combine", noting)
    return stems


def add(name, row, column, seed, crs=UTM, corner=CORNER):
    transform = corner @ Affine.translation(column, row)
    write_scene(f"in/{name}.tif", landscape(200, 300, seed=seed), crs=crs, transform=transform)


@pytest.mark.parametrize("place", [(UTM, CORNER), ("EPSG:4326", DEGREES)], ids=["utm", "degrees"])
def test_a_new_scene_rebuilds_only_the_sheets_near_it(batch, combined, place):
    add("near", 0, 0, 1, *place), add("far", 100, 3500, 2, *place)
    batch("in", min_area=2, simplify=25)
    combined.clear()
    add("new", -77, -211, 3, *place)  # which moves the mosaic's corner
    archive = batch("in", min_area=2, simplify=25)
    assert combined == {"near", "new"}
    batch("in", output="afresh", min_area=2, simplify=25)
    assert_same_results("afresh", "out")

    folder = Path(archive.maps[0]).parent
    with rasterio.open(archive.maps[0]) as mosaic:
        assert mosaic.shape == (377, 4011)
        assert mosaic.transform.almost_equals(place[1] @ Affine.translation(-211, -77), 1e-9)
        far = mosaic.read(1)[177:, 3711:]
    assert np.array_equal(far, read(next(Path("out").glob("far-*/far_landcover.tif"))))
    polygons = geopandas.read_file(folder / "mosaic_polygons.gpkg", layer="landcover")
    assert shapely.coverage_is_valid(polygons.geometry.array)
    assert polygons.area_ha.sum() == pytest.approx(archive.areas().area_ha.sum())


def test_a_scene_that_is_edited_or_withdrawn_changes_its_sheets(batch, combined):
    add("a", 0, 0, 1), add("b", 0, 3000, 2), add("c", 3000, 0, 3)
    batch("in")
    Path("in/c.tif").unlink()
    (edited,) = Path("out").glob("a-*/a_landcover.tif")
    with rasterio.open(edited, "r+", IGNORE_COG_LAYOUT_BREAK="YES") as file:
        file.write(np.full((1, 200, 300), TOWN, np.uint8))
    combined.clear()
    codes = read(batch("in").maps[0])
    assert (combined, codes.shape) == ({"a"}, (200, 3300))
    assert (codes[:, :300] == TOWN).all()


def test_no_sheet_is_taken_from_a_mosaic_that_was_edited(batch, combined):
    add("a", 0, 0, 1), add("b", 0, 3000, 2)
    before = read(vrt := batch("in").maps[0])
    for sheet in Path(vrt).parent.glob("sheet-*_landcover.tif"):
        with rasterio.open(sheet, "r+", IGNORE_COG_LAYOUT_BREAK="YES") as file:
            file.write(np.full((1, *file.shape), FOREST, np.uint8))
    add("c", 3000, 0, 3)
    assert np.array_equal(read(batch("in").maps[0])[:200], before)
    assert list(Path("out/edited").glob("mosaic-*/sheet-*"))


def test_a_rebuild_that_fails_leaves_the_earlier_mosaic_whole(batch, combined, monkeypatch):
    add("a", 0, 0, 1), add("b", 0, 3000, 2)
    before = read(vrt := batch("in").maps[0])
    add("c", 3000, 0, 3)
    with monkeypatch.context() as failing, pytest.raises(TypeError):  # noqa: PT012
        failing.setattr(mosaic_files, "write_areas", None)
        batch("in")
    assert np.array_equal(read(vrt), before)
    combined.clear()
    batch("in")
    assert combined == {"c"}


def test_sheets_are_kept_on_s3(batch, combined, s3, server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.upstream)
    add("a", 0, 0, 1), add("b", 0, 3000, 2)
    batch("in", output="s3://scenes/maps")
    add("c", 3000, 0, 3)
    combined.clear()
    archive = batch("in", output="s3://scenes/maps")
    assert combined == {"c"}
    s3.get(archive.maps[0].rpartition("/")[0], "copy", recursive=True)
    assert np.count_nonzero(read("copy/mosaic_landcover.vrt")) == 3 * 200 * 300
