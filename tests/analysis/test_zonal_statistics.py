import json
from pathlib import Path

import geopandas
import numpy as np
import pandas
import pytest
import shapely
from affine import Affine
from helpers import landscape, layer, saved_map
from pyproj import Geod

import rsmap
from rsmap.core.errors import RsmapError

PIXEL = 0.01 / 0.9996**2
"""Hectares on the ellipsoid, at the middle of a UTM zone."""


@pytest.mark.parametrize("crs", ["EPSG:32632", "EPSG:4326", "EPSG:3857"])
def test_parts_of_pixels_count_and_the_rest_is_unmapped(crs):
    codes = np.kron([[1, 2], [0, 4]], np.ones((10, 10))).astype(np.uint8)
    zones = [
        shapely.box(9.75, 2, 10.5, 4),
        shapely.Polygon([(0, 0), (20, 20), (0, 20)]),
        shapely.box(15, -5, 25, 5).difference(shapely.box(16, 1, 18, 3)),
        shapely.MultiPolygon([shapely.box(1.2, 1.2, 1.3, 1.3), shapely.box(50, 50, 52, 52)]),
        None,
    ]
    found = rsmap.zone_areas(saved_map("m", codes), layer(zones, crs)).hectares
    assert list(found) == [
        f"{n}_ha" for n in ("forest", "field", "town", "water", "unmapped", "total")
    ]
    pixels = [
        [0.5, 1, 0, 0, 0, 1.5],
        [50, 0, 0, 50, 100, 200],
        [0, 21, 0, 0, 75, 96],
        [0.01, 0, 0, 0, 4, 4.01],
        [np.nan] * 6,
    ]
    np.testing.assert_allclose(
        np.transpose(list(found.values())), np.multiply(pixels, PIXEL), atol=2e-5
    )


def test_a_map_in_degrees_over_several_tiles_adds_up_to_the_geodesic_area():
    path = saved_map(
        "m",
        landscape(1100, 1300),
        crs="EPSG:4326",
        transform=Affine(0.001, 0, 179.5, 0, -0.001, 70),
    )
    circle = shapely.Point(180.1, 69.45).buffer(0.5).segmentize(0.001)
    halves = [
        shapely.clip_by_rect(
            shapely.transform(circle, lambda xy, t=turn: xy - (t, 0)), -180, -90, 180, 90
        )
        for turn in (0, 360)
    ]
    zones = geopandas.GeoDataFrame(geometry=[shapely.MultiPolygon(halves)], crs=4326)
    (row,) = rsmap.zone_areas(path, zones).rows()
    assert row["unmapped_ha"] == 0
    assert row["total_ha"] == pytest.approx(
        abs(Geod(ellps="WGS84").geometry_area_perimeter(circle)[0]) / 1e4, 1e-5
    )


def test_identifiers_stay_text(command):
    numbers = pandas.array([12345678901234567, None], "Int64")
    squares = [shapely.box(0, 0, 5, 5)] * 2
    layer(squares, parcel=["00123", "=1+1"], number=numbers, total_ha=[1.5, 2]).to_file("z.gpkg")
    path = saved_map("m", landscape(40, 40))
    report = json.loads(command("areas", path, "--zones", "z.gpkg", "--json")[1])
    assert [(z["parcel"], z["number"]) for z in report["zones"]] == [
        ("00123", "12345678901234567"),
        ("=1+1", ""),
    ]
    table = geopandas.read_file("m_zones.csv")  # through GDAL, as QGIS reads it
    assert table.parcel.tolist() == ["00123", "'=1+1"]
    assert table.total_ha.tolist() == pytest.approx([25 * PIXEL] * 2, 1e-5)
    assert "--overwrite" in command("areas", path, "--zones", "z.gpkg")[2]
    assert (
        "an input" in command("areas", path, "--zones", "z.gpkg", "-o", "z.gpkg", "--overwrite")[2]
    )
    command("areas", path, "--zones", "z.gpkg", "--field", "PARCEL", "-o", "out.gpkg")
    shapes = geopandas.read_file("out.gpkg")
    assert (shapes.parcel.tolist(), shapes.area.tolist()) == (["00123", "=1+1"], [2500] * 2)
    assert "number" not in shapes


def test_zones_elsewhere_and_points_are_refused():
    path = saved_map("m", landscape(40, 40))
    for shape, message in (
        (shapely.box(900, 0, 950, 9), "No zone"),
        (shapely.Point(1, 1), "no polygons"),
    ):
        with pytest.raises(RsmapError, match=message):
            rsmap.zone_areas(path, layer([shape]))
    assert not list(Path().glob("*.csv"))


def test_real_identifiers_keys_and_other_files_survive():
    zones = layer([shapely.box(0, 0, 5, 5)], geoid=[360610001001000.0], osm=[-1234], key=[77])
    zones.to_file("z.gpkg", FID="key")
    zones.to_file("project.gpkg")
    found = rsmap.zone_areas(saved_map("m", landscape(40, 40)), "z.gpkg")
    assert found.save().read_text().splitlines()[1].startswith("77,360610001001000,-1234,")
    with pytest.raises(RsmapError, match="leaves it"):
        found.save("project.gpkg", overwrite=True)
    assert found.save(found.save("own.gpkg"), overwrite=True).exists()


def test_local_zones_on_a_map_of_the_world():
    world = saved_map(
        "m", np.ones((180, 360), np.uint8), crs="EPSG:4326", transform=Affine(1, 0, -180, 0, -1, 90)
    )
    (row,) = rsmap.zone_areas(world, layer([shapely.box(0, 0, 100, 100)])).rows()
    assert row["forest_ha"] == pytest.approx(100, 0.01)


@pytest.mark.parametrize("damage", [None, float("nan")])
def test_a_zone_that_cannot_be_read_has_no_figures(command, caplog, damage):
    zones = layer([shapely.box(0, 0, 10, 10)] * 2 + [shapely.Point(1, 1)], name=list("abc"))
    features = json.loads(zones.to_json())
    features["features"][0]["geometry"]["coordinates"][0][1][0] = damage
    Path("z.geojson").write_text(json.dumps(features))
    words = "areas", saved_map("m", landscape(40, 40)), "--zones", "z.geojson"
    printed = command(*words, "--json")[1]
    totals = [zone["total_ha"] for zone in json.loads(printed)["zones"]]
    assert totals == [None, pytest.approx(100 * PIXEL, 1e-5), None]
    assert Path("m_zones.csv").read_text().splitlines()[1] == "0,a,,,,,,"
    assert "not measured: 2 (row 1, 3)" in caplog.text
    assert "not measured" in command(*words, "-o", "z.gpkg")[1]
    assert geopandas.read_file("z.gpkg").total_ha.isna().tolist() == [True, False, True]


def test_ground_that_two_parts_of_a_zone_share_counts_once():
    parts = shapely.GeometryCollection([shapely.box(0, 0, 10, 10), shapely.box(5, 0, 15, 10)])
    (row,) = rsmap.zone_areas(saved_map("m", landscape(40, 40)), layer([parts])).rows()
    assert row["total_ha"] == pytest.approx(150 * PIXEL, 1e-5)
