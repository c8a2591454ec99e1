import json

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from helpers import (
    CORNER,
    FIELD,
    TOWN,
    UTM,
    WATER,
    colour_weights,
    counts,
    landscape,
    matches,
    read,
    write_raster,
    write_scene,
)
from pyproj import Geod, Transformer
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

import rsmap
from rsmap.core.errors import SceneError

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.mark.parametrize(
    "shape", [(300, 500), (224, 225), (100, 100), (1000, 1), (1, 1000), (1, 1)]
)
def test_a_uniform_scene_of_any_size_is_uniform_to_its_edge(classify, shape):
    scene = write_scene("s.tif", np.full(shape, FIELD))
    paths = classify(scene).save()
    with rasterio.open(scene) as source, rasterio.open(paths["landcover"]) as landcover:
        assert (landcover.bounds, landcover.shape) == (source.bounds, shape)
        assert (landcover.read(1) == FIELD).all()
    assert len(np.unique(read(paths["confidence"]))) == 1


def test_an_odd_origin_and_pixel_size_are_kept_exactly(classify, tmp_path):
    transform = Affine(0.3, 0, 500000.37, 0, -0.3, 5500000.91)
    codes = np.full((600, 900), FIELD)
    codes[:, 480:] = TOWN
    weights = colour_weights(tmp_path / "w", ground_size=0.9)
    paths = classify(write_scene("s.tif", codes, transform=transform), weights=weights).save()
    with rasterio.open(paths["landcover"]) as landcover:
        assert landcover.transform == transform @ Affine.scale(3)
        assert np.array_equal(landcover.read(1), codes[::3, ::3])
    bounds = (
        geopandas.read_file(paths["polygons"], layer="landcover").sort_values("class_id").bounds
    )
    x, y = transform @ (np.array([0, 480, 900]), np.array([600, 0, 0]))
    np.testing.assert_allclose(
        bounds, [(x[0], y[0], x[1], y[1]), (x[1], y[0], x[2], y[1])], rtol=0, atol=1e-6
    )


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        (UTM, Affine(10, 0, 5e5, 0, -20, 55e5)),
        ("EPSG:4326", Affine(0.00025, 0, 10, 0, -0.00025, 60)),
        ("EPSG:3857", Affine(40, 0, 1e6, 0, -40, 8.4e6)),
        ("EPSG:2263", Affine(20, 0, 1e6, 0, -20, 2e5)),
        ("EPSG:27572", Affine(15, 0, 6e5, 0, -15, 24e5)),  # its angles are in grads
    ],
)
def test_chips_are_square_and_hectares_true_in_any_crs(classify, network, crs, transform):
    geod, to_degrees = Geod(ellps="WGS84"), Transformer.from_crs(crs, 4326, always_xy=True)
    columns, rows = np.meshgrid(np.arange(400) + 0.5, np.arange(400) + 0.5)
    lon, lat = to_degrees.transform(*(transform @ (columns, rows)))
    metres = geod.inv(lon, lat, np.full_like(lon, lon[0, 0]), np.full_like(lat, lat[0, 0]))[2]
    result = classify(
        write_scene("s.tif", np.where(metres < 1500, TOWN, WATER), crs=crs, transform=transform)
    )
    corners = to_degrees.transform(
        *(transform @ (np.array([0, 0, 400, 400]), np.array([0, 400, 400, 0])))
    )
    assert result.areas().area_ha.sum() == pytest.approx(
        geod.polygon_area_perimeter(*corners)[0] / 1e4, rel=1e-4
    )
    town = next(chip[0] for chip in network.chips if chip[0, 0, 0] > 110) > 110
    assert (town[0].sum(), town[:, 0].sum()) == pytest.approx((150, 150), abs=2.5)


@pytest.mark.parametrize(
    ("store", "move"),
    [
        (np.flipud, Affine(1, 0, 0, 0, -1, 300)),
        (np.fliplr, Affine(-1, 0, 400, 0, 1, 0)),
        (np.transpose, Affine.permutation()),
        (np.rot90, Affine(0, -1, 400, 1, 0, 0)),
    ],
)
def test_flipped_grids_give_the_same_map_on_their_own_axes(
    classify, truth, expected, store, move, monkeypatch
):
    monkeypatch.setattr("rsmap.inference.tiles.TILE", 128)
    result = classify(write_scene("s.tif", store(truth), transform=CORNER @ move))
    with rasterio.open(result.save()["landcover"]) as landcover:
        assert landcover.transform == CORNER @ move
        assert np.array_equal(landcover.read(1), store(expected))
    assert np.array_equal(result.landcover, store(expected))
    painted = rasterio.features.rasterize(
        result.polygons()[["geometry", "class_id"]].values.tolist(), truth.shape, transform=CORNER
    )
    assert matches(painted, truth)


def test_a_rotated_grid_puts_classes_in_the_same_place(classify):
    transform = CORNER @ Affine.rotation(30)
    x, _ = transform @ tuple(np.indices((300, 300))[::-1] + 0.5)
    result = classify(write_scene("s.tif", np.where(x < 500_500, FIELD, TOWN), transform=transform))
    polygons = result.polygons().set_index("class_name")
    assert polygons.bounds.maxx["field"] == pytest.approx(500_500, abs=50)
    assert polygons.bounds.minx["town"] == pytest.approx(500_500, abs=50)
    assert result.landcover.rio.transform() == transform


@pytest.mark.parametrize(
    ("crs", "x", "y"), [("EPSG:3035", 4321000, 3210000), ("EPSG:2180", 500000, 460000)]
)
def test_a_crs_whose_first_axis_is_northing_is_not_shifted(classify, truth, crs, x, y):
    result = classify(write_scene("s.tif", truth, crs=crs, transform=Affine(10, 0, x, 0, -10, y)))
    package = geopandas.read_file(result.save("a")["polygons"], layer="landcover")
    assert package.crs == crs
    assert tuple(package.total_bounds) == (x, y - 3000, x + 4000, y)
    geojson = geopandas.read_file(result.save("b", polygon_format="geojson")["polygons"])
    np.testing.assert_allclose(
        geojson.total_bounds, package.to_crs(4326).total_bounds, atol=1e-7, rtol=0
    )


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:32660", Affine(10, 0, 703_500, 0, -10, 5_770_000)),
        ("EPSG:4326", Affine(1e-4, 0, 179.98, 0, -1e-4, -16.8)),
    ],
)
def test_footprints_are_split_at_the_antimeridian(classify, truth, crs, transform):
    paths = classify(write_scene("s.tif", truth, crs=crs, transform=transform)).save(
        polygon_format="geojson"
    )
    item = json.loads(paths["item"].read_text())
    assert item["bbox"][0] > 179.9 > -179.9 > item["bbox"][2]
    footprint = shapely.geometry.shape(item["geometry"])
    polygons = geopandas.read_file(paths["polygons"])
    for geometry in (footprint, polygons.geometry.to_numpy()):
        west, _, east, _ = shapely.bounds(shapely.get_parts(geometry)).T
        assert shapely.is_valid(geometry).all()
        assert (east - west < 0.1).all()
        assert (west.min(), east.max()) == (-180, 180)
    assert shapely.area(polygons.geometry.to_numpy()).sum() == pytest.approx(
        footprint.area, rel=1e-4
    )


def by_control_points():
    corners = [(0, 0), (0, 400), (300, 0), (300, 400)]
    places = [(9 + (column + 0.3 * row) * 1.4e-4, 50 - row * 9e-5) for row, column in corners]
    points = [
        GroundControlPoint(*corner, *place) for corner, place in zip(corners, places, strict=True)
    ]
    return {"gcps": points, "crs": "EPSG:4326"}, lambda row, column: (
        9 + (column + 0.3 * row) * 1.4e-4,
        50 - row * 9e-5,
    )


def by_rpcs():
    def terms(**known):
        return [known.get(f"t{index}", 0.0) for index in range(20)]

    rpcs = RPC(
        height_off=500, height_scale=500, lat_off=50, lat_scale=0.0135,
        long_off=9, long_scale=0.028,
        line_off=150, line_scale=150, samp_off=200, samp_scale=200,
        line_num_coeff=terms(t2=-1), line_den_coeff=terms(t0=1),
        samp_num_coeff=terms(t1=1, t3=0.2), samp_den_coeff=terms(t0=1),
    )  # fmt: skip
    return {"rpcs": rpcs, "crs": None}, lambda row, column: (
        9 + (column - 200) * 1.4e-4,
        50 - (row - 150) * 9e-5,
    )


@pytest.mark.parametrize("georeference", [by_control_points, by_rpcs])
def test_control_points_and_rpcs_are_warped(classify, georeference):
    settings, place = georeference()
    codes = np.full((300, 400), FIELD)
    codes[40:120, 260:340] = TOWN
    result = classify(write_scene("s.tif", codes, transform=None, **settings))
    polygons = result.polygons().set_index("class_name")
    assert sorted(polygons.index) == ["field", "town"]
    assert polygons.area_ha.sum() == pytest.approx(1200, rel=0.02)
    assert polygons.centroid.to_crs(4326)["town"].coords[0] == pytest.approx(
        place(80, 300), abs=3e-4
    )


@pytest.mark.parametrize(
    ("crs", "transform", "message"),
    [
        (None, None, "no georeference"),
        (UTM, None, "no georeference"),
        (None, CORNER, "no coordinate reference system"),
        ("ESRI:103885", CORNER, "no coordinate reference system on the Earth"),  # Mars
        ("EPSG:4326", CORNER, "off the Earth"),
        (UTM, CORNER @ Affine.scale(30), "300 m, too coarse"),
    ],
)
def test_a_scene_that_cannot_be_placed_is_refused(classify, truth, crs, transform, message):
    with pytest.raises(SceneError, match=message):
        classify(write_scene("s.tif", truth, crs=crs, transform=transform))


def test_fine_pixels_are_averaged_down(classify, network, tmp_path, monkeypatch):
    monkeypatch.setattr("rsmap.scene.scene.STRIP_PIXELS", 30_000)
    codes = landscape(61, 80, 30)
    pixels = counts(codes.repeat(20, 0).repeat(20, 1)[:-7]).astype(np.int16)
    pixels[:, ::2] += 150
    pixels[:, 1::2] -= 150
    scene = write_raster("s.tif", pixels, transform=CORNER @ Affine.scale(0.005), scale=1e-4)
    result = classify(scene, weights=colour_weights(tmp_path / "w", ground_size=1))
    assert result.landcover.rio.resolution() == pytest.approx((1, -1))
    assert matches(result.landcover.to_numpy(), codes, margin=6)
    np.testing.assert_allclose(
        network.chips[0][:, :60, :80], counts(codes[:60]) / 2750 * 255, atol=0.51
    )


def test_a_scene_past_the_limit_is_refused(classify, tmp_path):
    bands = "".join(f'<VRTRasterBand dataType="UInt16" band="{n}"/>' for n in (1, 2, 3))
    (tmp_path / "s.vrt").write_text(
        f'<VRTDataset rasterXSize="900000" rasterYSize="900000"><SRS>{UTM}</SRS>'
        f"<GeoTransform>500000,0.1,0,5500000,0,-0.1</GeoTransform>{bands}</VRTDataset>"
    )
    with pytest.raises(SceneError, match="900,000 x 900,000 pixels; rsmap maps up to"):
        classify("s.vrt")


@pytest.mark.parametrize("datum_shift", ["", "+towgs84=1,2,3,1,1,1,1"])
def test_a_crs_with_no_name_is_called_by_its_projection(weights, datum_shift):
    crs = f"+proj=lcc +lat_1=34 +lat_2=36 +ellps=GRS80 {datum_shift}"
    scene = write_scene("s.tif", landscape(40, 40), crs=crs)
    reasons = " ".join(found.reason for found in rsmap.inspect(scene, weights=weights))
    assert "in the file's own Lambert Conic Conformal" in reasons
