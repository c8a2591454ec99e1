from itertools import permutations
from pathlib import Path

import geopandas
import numpy as np
import pyproj
import pytest
import rasterio
from affine import Affine
from helpers import (
    CLASSES,
    FIELD,
    FOREST,
    TOWN,
    UTM,
    colour_weights,
    counts,
    csv_rows,
    landscape,
    read,
    saved_map,
    shifted,
    write_raster,
    write_scene,
)

import rsmap
from rsmap.archive.mosaic import Member, Mosaic
from rsmap.archive.record import Record
from rsmap.core.grid import Grid
from rsmap.inference.store import Store


def member(name, codes, confidence, transform):
    path = saved_map(name, np.array(codes, np.uint8), np.array(confidence), transform=transform)
    grid = Grid(pyproj.CRS(UTM).to_wkt(), transform, *np.shape(codes))
    names = dict.fromkeys(("fingerprint", "scene", "stem", "weights"), name)
    record = Record.of(grid, np.zeros(1), 0, classes=CLASSES, min_area=0, **names)
    return Member(record, str(path), str(path).replace("landcover", "confidence"))


def corner_at(longitude, latitude, crs, size=10):
    x, y = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(longitude, latitude)
    return {"crs": crs, "transform": Affine(size, 0, round(x), 0, -size, round(y))}


def test_maps_with_no_probabilities_count_by_their_confidence_in_any_order():
    members = [
        member("a", [[1, 1, 1, 0, 2]], [[90, 90, 60, 0, 50]], shifted(0)),
        member("b", [[2, 2, 2, 0, 1]], [[40, 50, 99, 0, 50]], shifted(0)),
        member("c", [[2, 0, 0, 0, 3]], [[50, 0, 0, 0, 70]], shifted(1, pixels=1)),
    ]
    for order in permutations(members):
        mosaic = Mosaic(order, None, Store())
        found = [
            mosaic.layer(name, (0, 0))[0].tolist() for name in ("landcover", "count", "confidence")
        ]
        assert found == [[1, 2, 2, 0, 1, 3], [2, 3, 2, 0, 2, 1], [45, 33, 50, 0, 25, 70]]


def test_ground_that_scenes_share_counts_once_and_is_one_polygon(batch):
    for number in range(3):
        write_scene(f"in/{number}.tif", np.full((100, 600), FOREST), transform=shifted(number, 400))
    archive = batch("in")
    assert archive.summary().forest_ha.sum() == pytest.approx(1800, rel=2e-3)
    assert archive.areas().area_ha.sum() == pytest.approx(1400, rel=2e-3)
    folder = Path(archive.maps[0]).parent
    assert read(folder / "mosaic_count.tif")[0, ::200].tolist() == [1, 1, 2, 1, 2, 1, 1]
    polygons = geopandas.read_file(folder / "mosaic_polygons.gpkg", layer="landcover")
    assert polygons.area_ha.tolist() == pytest.approx([1400], rel=2e-3)


def test_the_mosaic_of_one_scene_is_its_map(batch, classify):
    scene = write_scene("scene.tif", landscape())
    own = classify(scene, min_area=1).save("own")
    mosaic = batch(scene, min_area=1).maps[0]
    assert np.array_equal(read(mosaic), read(own["landcover"]))
    assert np.array_equal(
        read(mosaic.replace("_landcover", "_confidence")), read(own["confidence"])
    )


@pytest.mark.parametrize(
    ("places", "kind"),
    [
        ([(11.99, 50, 32632, 10), (12.03, 50, 32633, 30)], ".tif"),
        ([(179.97, -17, 32760, 10), (-179.99, -17, 32701, 10)], ".tif"),
        ([(9, 50, 32632, 10), (27, 38, 32635, 10)], ".vrt"),
        ([(9, 50, 32632, 10), (-71, -33, 32719, 10), (147, -35, 32755, 10)], ".vrt"),
    ],
)
def test_scenes_of_several_zones_keep_their_places_and_hectares(batch, places, kind):
    codes = (FOREST, FIELD, TOWN)[: len(places)]
    for code, place in zip(codes, places, strict=True):
        write_scene(f"in/{code}.tif", np.full((100, 100), code), **corner_at(*place))
    archive = batch("in")
    assert Path(archive.maps[0]).suffix == kind
    expected = [place[3] ** 2 for place in places]
    assert archive.areas().area_ha[: len(codes)].tolist() == pytest.approx(expected, rel=0.01)
    with rasterio.open(archive.maps[0]) as mosaic:
        move = pyproj.Transformer.from_crs(4326, mosaic.crs, always_xy=True)
        inside = [move.transform(x + 0.004, y - 0.004) for x, y, *_ in places]
        assert [value[0] for value in mosaic.sample(inside)] == list(codes)
        assert mosaic.colormap(1)[FOREST][:3] == CLASSES[0].rgb


def test_each_legend_has_its_own_mosaic_which_other_commands_take(batch):
    write_scene("a.tif", landscape(80, 80))
    write_scene("b.tif", landscape(80, 80))
    batch("a.tif")
    archive = batch("b.tif", weights=colour_weights(Path("other"), classes=CLASSES[::-1]))
    assert [read(path.replace("landcover", "count")).max() for path in archive.maps] == [1, 1]
    assert rsmap.assess(Path(archive.maps[0]).parent, archive.maps[0]).overall_accuracy == 1


def cloudy_scene(path, columns, **settings):
    """A hundred rows of forest. `columns` has the scene classification of each ten columns."""
    quality = np.tile(np.repeat(columns, 10), (1, 100, 1)).astype(np.uint16)
    pixels = np.concatenate([counts(np.full(quality.shape[1:], FOREST)), quality]) * (quality > 0)
    return write_raster(path, pixels, names=("red", "green", "blue", "SCL"), scale=1e-4, **settings)


def mosaic_table(archive):
    rows = csv_rows(Path(archive.maps[0]).with_name("mosaic_areas.csv"))
    return {row["class_name"]: ha for row in rows if (ha := round(float(row["area_ha"])))}


CLEAR, CLOUD, SNOW, EMPTY = 4, 9, 11, 0


def test_the_table_has_the_cloud_and_nodata_that_no_scene_sees_through(batch):
    cloudy_scene("in/a.tif", [CLEAR, CLOUD, CLOUD, CLOUD, EMPTY, EMPTY, EMPTY, EMPTY])
    cloudy_scene("in/b.tif", [CLOUD, CLEAR, EMPTY, SNOW, CLOUD, CLEAR, EMPTY, EMPTY])
    cloudy_scene("in/c.tif", [CLEAR, CLOUD], transform=shifted(1, 200))
    archive = batch("in")
    assert mosaic_table(archive) == {"forest": 40, "cloud": 30, "snow": 10, "nodata": 20}
    assert archive.areas().set_index("class_name").area_ha["cloud"] == pytest.approx(30, 1e-2)
    assert set(np.unique(read(archive.maps[0]))) == {0, FOREST}
    inside = batch("in", aoi="500000,5499000,500700,5500000")
    assert mosaic_table(inside) == {"forest": 30, "cloud": 20, "snow": 10, "nodata": 10}


def test_the_figures_of_an_edited_map_are_those_after_the_edit(batch):
    cloudy_scene("in/a.tif", [CLEAR, CLEAR, CLOUD, CLOUD, EMPTY])
    batch("in")
    (path,) = Path("out").glob("a-*/a_landcover.tif")
    with rasterio.open(path, "r+", IGNORE_COG_LAYOUT_BREAK="YES") as file:
        file.write(np.full((1, 100, 20), TOWN, np.uint8), window=((0, 100), (10, 30)))
    archive = batch("in")
    expected = {"forest": 10, "town": 20, "cloud": 10, "nodata": 10}
    assert mosaic_table(archive) == expected
    assert {name: round(archive.summary()[f"{name}_ha"][0]) for name in expected} == expected


def test_the_corners_around_a_turned_scene_are_not_nodata(batch):
    cloudy_scene("in/a.tif", [CLEAR] * 5)
    turned = shifted(2) @ Affine.rotation(30)
    cloudy_scene("in/b.tif", [CLEAR, CLEAR, CLOUD, CLOUD, EMPTY], transform=turned)
    assert mosaic_table(batch("in")) == {"forest": 70, "cloud": 20, "nodata": 10}
