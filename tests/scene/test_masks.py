import geopandas
import numpy as np
import pytest
import shapely
from affine import Affine
from helpers import (
    CORNER,
    FIELD,
    RGB,
    RGBN,
    UTM,
    colour_weights,
    counts,
    reflectance,
    rgb_image,
    rgb_weights,
    write_raster,
    write_scene,
)

from rsmap.core.errors import OptionError, SceneError

FIELDS = np.full((300, 400), FIELD)
KEPT = np.add(*np.indices(FIELDS.shape)) > 170
ALPHA = (KEPT * 255).astype(np.uint8)[None]
TAGGED = (*RGB, "alpha")


@pytest.fixture
def for_rgb(tmp_path):
    return rgb_weights(tmp_path / "rgb.safetensors")


def collared(pixels, fill):
    return np.where(KEPT, pixels, fill).astype(pixels.dtype)


@pytest.mark.parametrize(
    ("pixels", "settings"),
    [
        (collared(counts(FIELDS), 65535), {"nodata": 65535}),
        (collared(counts(FIELDS).astype("i2"), -32768), {}),
        (collared(counts(FIELDS), 0), {}),
        (collared(counts(FIELDS), 65535), {}),
        (collared(counts(FIELDS), 300), {"mask": KEPT}),
        (np.concatenate([collared(counts(FIELDS, 4), 300), ALPHA]), {"names": (*RGBN, "")}),
        (collared(rgb_image(FIELDS), 0), {}),
        (collared(rgb_image(FIELDS), 255), {"nodata": 255}),
        (collared(rgb_image(FIELDS), 30), {"mask": KEPT}),
        (np.concatenate([collared(rgb_image(FIELDS), 30), ALPHA]), {"colours": TAGGED}),
        (np.concatenate([collared(rgb_image(FIELDS), 30), ALPHA]), {"photometric": "minisblack"}),
        (
            np.concatenate([collared(rgb_image(FIELDS, 4), 30), ALPHA]),
            {"colours": (*RGB, "undefined", "alpha")},
        ),
    ],
)
def test_a_collar_is_nodata_with_no_false_class_along_it(classify, tmp_path, pixels, settings):
    if pixels.dtype == np.uint8:
        weights = rgb_weights(tmp_path / "w", ground_size=5)
        scene = write_raster("s.tif", pixels, transform=CORNER @ Affine.scale(0.5), **settings)
    else:
        weights = colour_weights(tmp_path / "w")
        scene = write_raster("s.tif", pixels, scale=1e-4, **settings)
    result = classify(scene, weights=weights, simplify=0)
    assert np.array_equal(result.landcover, KEPT * FIELD)
    assert len(np.unique(result.confidence.to_numpy()[KEPT])) == 1
    areas, polygons = result.areas().set_index("class_name").area_ha, result.polygons()
    assert areas["nodata"] / areas.sum() == pytest.approx(1 - KEPT.mean(), abs=1e-5)
    assert polygons.area_ha.tolist() == pytest.approx([areas["field"]])


@pytest.mark.parametrize("tagged", [True, False])
@pytest.mark.parametrize("fill", [np.nan, np.inf, -np.inf, -9999, -3.4028235e38])
def test_only_the_unusable_floats_are_nodata(map_of, truth, fill, tagged):
    pixels = reflectance(truth).astype(np.float32)
    pixels[:, 5, 7] = pixels[1, 100:110, 50] = fill
    found = map_of(write_raster("s.tif", pixels, nodata=np.float32(fill) if tagged else None))
    assert np.array_equal(found == 0, (pixels != reflectance(truth).astype(np.float32)).any(0))


def test_nodata_can_be_given(map_of):
    scene = write_raster("s.tif", collared(counts(FIELDS), 7), scale=1e-4)
    assert np.array_equal(map_of(scene, nodata=7), KEPT * FIELD)


@pytest.mark.parametrize("nodata", [0, 255])
def test_one_8_bit_band_at_the_nodata_value_is_still_valid(map_of, for_rgb, nodata):
    pixels = collared(rgb_image(FIELDS), nodata)
    pixels[2, 200:, 200:] = nodata
    pixels[:, 250, 250] = 255 - nodata
    assert np.array_equal(
        map_of(write_raster("s.tif", pixels, nodata=nodata), weights=for_rgb) > 0, KEPT
    )


def test_nodata_is_masked_before_the_offset(map_of):
    pixels = collared(counts(FIELDS) + 1000, 0)
    pixels[:, 200:210, 200:210] = 1000
    assert np.array_equal(
        map_of(write_raster("s.tif", pixels, nodata=0, scale=1e-4, offset=-0.1)) > 0, KEPT
    )


def with_quality(name, values):
    """A field with a stripe, 20 pixels wide, of each quality value."""
    quality = np.tile(np.repeat(values, 20), (50, 1)).astype(np.uint16)
    pixels = np.concatenate([counts(np.full(quality.shape, FIELD)), quality[None]])
    return write_raster("s.tif", pixels, names=(*RGB, name), scale=1e-4)


@pytest.mark.parametrize(
    ("name", "clear", "cloud", "snow", "nodata"),
    [
        ("SCL", [2, 4, 5, 6, 7], [3, 8, 9, 10], [11], [0, 1]),
        # Real values: clear land and water; then dilated cloud, cloud, shadow and cirrus.
        ("QA_PIXEL", [21824, 21952], [21762, 22280, 23888, 54596], [30048], [1]),
        ("Fmask", [64, 96], [66, 68, 72], [80], [255]),
        ("BQA", [2720, 2724], [2800, 2976, 6816], [3744], [1]),
        ("BQA", [20480, 20512], [53248, 61440, 28672, 36864], [23552], [1]),
    ],
)
def test_quality_bands_mask_cloud_shadow_and_snow(classify, name, clear, cloud, snow, nodata):
    scene = with_quality(name, clear + cloud + snow + nodata)
    result = classify(scene)
    expected = [FIELD] * len(clear) + [0] * len(cloud + snow + nodata)
    assert result.landcover[0, ::20].values.tolist() == expected
    stripes = (result.areas().set_index("class_name").area_ha / 10).round()
    assert [stripes.cloud, stripes.snow, stripes.nodata] == [len(cloud), len(snow), len(nodata)]
    assert (classify(scene, clouds="off").landcover[0, ::20] == 0).sum() == len(nodata)


@pytest.mark.parametrize("scale", [None, 1e-4])
def test_a_scene_of_nodata_gives_an_empty_map_and_says_so(command, weights, network, scale):
    scene = write_raster("s.tif", np.zeros((3, 1100, 1100), np.uint16), nodata=0, scale=scale)
    status, printed, notes = command("classify", scene, "--weights", weights)
    assert (status, network.chips) == (0, [])
    assert "The map is empty" in notes
    assert "nodata" in printed
    assert geopandas.read_file("s_rsmap/s_polygons.gpkg", layer="landcover").empty


def test_a_speck_of_data_between_the_sampled_patches_still_decides_the_scaling(classify, truth):
    pixels = np.zeros((3, 3000, 3000), np.uint16)
    pixels[:, 500:700, 500:700] = counts(truth[:200, :200]) * 6.5535
    with pytest.raises(SceneError, match="--scale"):
        classify(write_raster("s.tif", pixels, tiled=True, compress="lzw"))


SQUARE = shapely.box(500_200, 5_499_000, 501_000, 5_499_700)
INSIDE = np.zeros((300, 400), bool)
INSIDE[30:100, 20:100] = True


def layer(crs=UTM, path=None, geometry=SQUARE):
    frame = geopandas.GeoDataFrame(geometry=[geometry, None], crs=UTM).to_crs(crs)
    if path:
        frame.to_file(path)
    return path or frame


@pytest.mark.parametrize(
    "aoi",
    [
        lambda: layer(4326, "aoi.geojson"),
        lambda: layer(3035, "AOI é.shp"),
        lambda: layer(3857),
        lambda: SQUARE,
        lambda: SQUARE.__geo_interface__,
        lambda: SQUARE.bounds,
        lambda: "500200, 5499000; 501000 5499700.0",
        lambda: "500200,5499000,501000,5499700,epsg:32632",
        lambda: "500200.0,501000.0,5499000.0,5499700.0 [EPSG:32632]",
    ],
)
def test_an_aoi_keeps_the_same_classes_and_skips_the_rest(classify, scene, expected, aoi):
    result = classify(scene, aoi=aoi())
    assert np.array_equal(result.landcover, expected * INSIDE)
    assert result.summary.chips == 1
    assert result.areas().area_ha.sum() == pytest.approx(56, rel=1e-3)


def test_a_bounding_box_in_degrees_and_a_far_larger_one(map_of, scene):
    assert ((map_of(scene, aoi=tuple(layer(4326).total_bounds)) > 0) == INSIDE).mean() > 0.999
    assert map_of(scene, aoi="-180,-90,180,90").all()


def test_an_aoi_across_the_antimeridian(map_of):
    scene = write_scene(
        "s.tif", FIELDS, crs="EPSG:32660", transform=Affine(10, 0, 703_500, 0, -10, 5_770_000)
    )
    kept = map_of(scene, aoi="179.99,50,-179.99,55")[150] > 0
    assert kept.sum() == pytest.approx(137, abs=2)
    assert np.count_nonzero(np.diff(kept)) == 2


@pytest.mark.parametrize(
    ("aoi", "message"),
    [
        (lambda: "1,2,3,4", "does not overlap"),
        (lambda: "9.1,49,9,50", "not west,south,east,north"),
        (lambda: "9,1,49,5,9,2,49,7", "neither a vector file"),
        (lambda: "1,2,3,4,EPSG:0", "CRS of --aoi"),
        (lambda: 7, "not int"),
        (lambda: "missing.gpkg", "neither a vector file"),
        (lambda: layer(geometry=SQUARE.centroid), "no polygons"),
        (lambda: layer().set_crs(None, allow_override=True), "no CRS"),
    ],
)
def test_an_unusable_aoi_is_refused(classify, scene, aoi, message):
    with pytest.raises(OptionError, match=message):
        classify(scene, aoi=aoi())


def test_a_file_of_several_layers_needs_one_named(map_of, scene):
    for name in ("a", "b"):
        layer().to_file("two.gpkg", layer=name)
    with pytest.raises(OptionError, match="layername=a"):
        map_of(scene, aoi="two.gpkg")
    assert np.array_equal(map_of(scene, aoi="two.gpkg|layername=b") > 0, INSIDE)


@pytest.mark.parametrize(
    "mask",
    [
        lambda: layer(4326, "mask.gpkg"),
        lambda: write_raster("mask.tif", INSIDE.astype(np.uint8)),
        lambda: write_raster("mask.tif", INSIDE.astype(np.uint8), photometric="palette"),
        lambda: write_raster("mask.tif", np.where(INSIDE, 1, 255).astype(np.uint8), nodata=255),
        lambda: write_raster(
            "mask.tif",
            np.ones((7, 8), np.uint8),
            transform=Affine(100, 0, 500_200, 0, -100, 5_499_700),
        ),
    ],
)
def test_a_mask_leaves_its_ground_out(map_of, scene, mask):
    assert np.array_equal(map_of(scene, mask=mask()) == 0, INSIDE)
