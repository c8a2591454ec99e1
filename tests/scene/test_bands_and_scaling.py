import numpy as np
import pytest
import rasterio
from affine import Affine
from helpers import (
    CORNER,
    FIELD,
    RGB,
    RGBN,
    TOWN,
    colour_weights,
    counts,
    finding,
    reflectance,
    rgb_image,
    rgb_weights,
    write_raster,
    write_scene,
)

import rsmap
from rsmap.core.errors import OptionError, SceneError

METRE = CORNER @ Affine.scale(0.1)
THIRTY = CORNER @ Affine.scale(3)


@pytest.mark.parametrize(
    ("encode", "settings"),
    [
        (lambda r: np.rint(r * 1e4).astype("u2"), {}),
        (lambda r: np.rint(r * 1e4).astype("i2"), {}),
        (lambda r: (r * 1e4).astype("f4"), {}),
        (lambda r: r.astype("f4"), {}),
        (lambda r: r, {}),
        (lambda r: np.rint(r * 65535).astype("u2"), {"scale": 1 / 65535}),
        (lambda r: np.rint(r * 1e4 + 1000).astype("u2"), {"scale": 1e-4, "offset": -0.1}),
        (
            lambda r: np.rint(r * 1e4 + 1000).astype("u2"),
            {"tags": {"PROCESSING_BASELINE": "05.00", "PRODUCT_START_TIME": "2017-06-01"}},
        ),
        (
            lambda r: np.rint(r * 1e4).astype("u2"),
            {"tags": {"PROCESSING_BASELINE": "03.01", "PRODUCT_START_TIME": "2023-06-01"}},
        ),
        (
            lambda r: np.rint(r * 1e4).astype("u2"),
            {"scale": 1e-4, "offset": -0.1},
        ),  # taken off already
    ],
)
def test_every_encoding_of_reflectance_gives_the_same_map(
    map_of, truth, expected, encode, settings
):
    assert np.array_equal(
        map_of(write_raster("s.tif", encode(reflectance(truth)), **settings)), expected
    )


def test_gdals_own_sentinel2_band_tags_are_read(map_of, truth, expected):
    write_raster(
        "s.tif", counts(truth) + 1000, names=[f"B{n}, central wavelength" for n in (4, 3, 2)]
    )
    with rasterio.open("s.tif", "r+") as file:
        for band, name in enumerate(("B4", "B3", "B2"), 1):
            file.update_tags(band, BANDNAME=name, BOA_ADD_OFFSET="-1000")
    assert np.array_equal(map_of("s.tif"), expected)


def test_a_value_under_the_offset_does_not_wrap_around(classify, network, truth):
    pixels = counts(truth) + 1000
    pixels[:, 0, 0] = 900
    classify(write_raster("s.tif", pixels, scale=1e-4, offset=-0.1)).areas()
    assert network.chips[0][:, 0, 0].tolist() == [0, 0, 0]


def test_an_offset_in_doubt_asks_for_the_option(map_of, truth, expected):
    pixels = counts(truth) + 1000
    with pytest.raises(SceneError, match=r"--offset -0\.1"):
        map_of(write_raster("untagged.tif", pixels))
    assert np.array_equal(map_of("untagged.tif", offset=-0.1), expected)
    pixels = counts(np.full_like(truth, FIELD)) + 1000  # no plants to tell by
    pixels[:, :3] = 600
    with pytest.raises(SceneError, match="--offset 0"):
        map_of(write_raster("tagged.tif", pixels, scale=1e-4, offset=-0.1))


def test_what_pixels_decided_is_said(classify, truth):
    findings = classify(write_raster("s.tif", counts(truth))).findings
    assert finding(findings, "bands").startswith("red=1, green=2, blue=3 (three unnamed")
    assert "fit only reflectance x 10000" in finding(findings, "scaling")


@pytest.mark.parametrize(
    "encode",
    [
        lambda r: r * 65535,
        lambda r: (r - np.array([0.015, 0.035, 0.06])[:, None, None]) * 65535,  # Level-2A: dark too
        lambda r: (r + 0.2) / 2.75e-5,
        lambda r: (r * 0.8 + 0.1) / 2e-5,
        lambda r: r * 255 / 0.275,
        lambda r: r * 2.5 * 65535,
    ],
)
def test_other_scalings_never_pass_for_reflectance_x_10000(classify, truth, encode):
    with pytest.raises(SceneError, match="--scale"):
        classify(write_raster("s.tif", np.rint(encode(reflectance(truth))).astype("u2")))


def test_raw_counts_of_a_fine_sensor_are_not_taken_for_reflectance(classify, truth):
    with pytest.raises(SceneError, match="--scale"):
        classify(write_raster("s.tif", counts(truth), transform=METRE))


def test_true_colour_is_read_by_its_name_or_its_scale(map_of, truth, expected):
    levels = np.rint(reflectance(truth) * 255 / 0.3558).astype(np.uint8)
    assert (
        map_of(write_raster("T32UNV_20230601T102601_TCI.tif", levels)) == expected
    ).mean() > 0.99
    with pytest.raises(SceneError, match="--scale"):
        map_of(write_raster("s.tif", levels))
    assert (map_of("s.tif", scale=0.0014) == expected).mean() > 0.99


@pytest.mark.parametrize("scale", [10, 1, 1e-9])
def test_a_scale_that_gives_no_reflectance_is_refused(classify, scene, scale):
    with pytest.raises(SceneError, match=r"By --scale.*reflectances of about"):
        classify(scene, scale=scale)


@pytest.mark.parametrize(
    ("path", "names", "options"),
    [
        ("LC08_L2SP_195026_20230601_20230607_02_T1.tif", ("B4", "B3", "B2"), {}),
        ("s.tif", ("SR_B3", "SR_B2", "SR_B1"), {"sensor": "landsat5"}),
        ("s.tif", ("B4", "B3", "B2"), {"sensor": "landsat8"}),
    ],
)
def test_landsat_level_2_needs_no_tags(classify, network, path, names, options):
    pixels = np.full((3, 40, 40), 10909, np.uint16)
    pixels[:, 30:] = np.array([8000, 8600, 7800])[:, None, None]
    classify(write_raster(path, pixels, transform=THIRTY, names=names), **options).areas()
    assert network.chips[0][:, 0, 0].tolist() == [round(0.1 * 255 / 0.275)] * 3


@pytest.mark.parametrize(
    "names",
    [
        ("B04", "B03", "B02"),
        ("b4", "b3", "b2"),
        ("B4", "B3", "B2"),
        ("Red", "GREEN", " blue"),
        ("B04_10m", "B03_10m", "B02_10m"),
        ("Red band", "Green band", "Blue band"),
    ],
)
@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0], [1, 2, 0]])
def test_bands_are_found_by_name_in_any_order(map_of, truth, expected, names, order):
    scene = write_raster("s.tif", counts(truth)[order], names=[names[band] for band in order])
    assert np.array_equal(map_of(scene), expected)


@pytest.mark.parametrize(
    ("sensor", "bands"),
    [
        ("landsat7", "red=B3, green=B2, blue=B1, nir=B4"),
        ("landsat8", "red=B4, green=B3, blue=B2, nir=B5"),
        ("sentinel2", "red=B4, green=B3, blue=B2, nir=B8"),
    ],
)
def test_a_band_number_means_nothing_until_the_sensor_is_known(classify, truth, sensor, bands):
    pixels = counts(truth)[[0] * 8]
    scene = write_raster(
        "s.tif",
        pixels,
        transform=THIRTY,
        names=[f"B{n}" for n in (1, 2, 3, 4, 5, 7, 8, 10)],
        scale=1e-4,
    )
    with pytest.raises(SceneError, match="--sensor"):
        classify(scene)
    assert finding(classify(scene, sensor=sensor).findings, "bands").startswith(bands + " ")


@pytest.mark.parametrize(
    ("order", "bands"),
    [([0, 1, 2, 3], "red=1, green=2, blue=3"), ([2, 1, 0, 3], "red=3, green=2, blue=1")],
)
def test_four_unnamed_bands_are_decided_on_clear_evidence(classify, truth, order, bands):
    assert finding(
        classify(write_raster("s.tif", counts(truth, 4)[order])).findings, "bands"
    ).startswith(bands + ", nir=4")


@pytest.mark.parametrize(
    "order", [[1, 0, 1, 3], [3, 0, 1, 2], [2, 1, 0], [3, 0, 1], [0, 1, 2, 3, 3]]
)
def test_unnamed_bands_in_doubt_ask_for_the_option(classify, truth, order):
    with pytest.raises(SceneError, match="--bands"):
        classify(write_raster("s.tif", counts(truth, 4)[order]))


@pytest.mark.parametrize(
    "bands", ["red=3,green=2,blue=1", " Red = 3; G:2  blue=1, ", {"red": 3, "green": 2, "blue": 1}]
)
def test_bands_can_be_given_and_only_those_are_used(map_of, truth, expected, bands):
    scene = write_raster("s.tif", counts(truth, 4)[[2, 1, 0, 3]], names=RGBN)
    assert np.array_equal(map_of(scene, bands=bands), expected)


@pytest.mark.parametrize(
    ("bands", "message"),
    [
        ("3,2,1", "as in --bands red=3"),
        ("red=1,red=2,blue=3", "each once"),
        ("red=0,green=1,blue=2", "band 0"),
        ("red=9,green=1,blue=2", "band 9"),
        ("red=1,green=1,blue=2", "two roles"),
        ("red=1,green=2", "no blue band"),
    ],
)
def test_invalid_bands_are_refused(classify, scene, bands, message):
    with pytest.raises((OptionError, SceneError), match=message):
        classify(scene, bands=bands)


def test_naips_infrared_is_data_though_tagged_as_alpha(truth, tmp_path):
    pixels = (reflectance(truth, 4) * 700).astype(np.uint8)
    scene = write_raster("s.tif", pixels, transform=METRE, colours=(*RGB, "alpha"))
    findings = rsmap.inspect(scene, weights=rgb_weights(tmp_path / "w", ground_size=1))
    assert "nir=4" in finding(findings, "bands")
    assert "alpha" not in finding(findings, "masks")


def test_an_untagged_mask_with_soft_edges_is_not_infrared(truth, tmp_path):
    mask = np.full((1, *truth.shape), 255, np.uint8)
    mask[:, :40], mask[:, 40:44] = 0, 128
    pixels = np.concatenate([rgb_image(truth), mask])
    scene = write_raster("s.tif", pixels, transform=METRE, colours=(*RGB, "undefined"))
    findings = rsmap.inspect(scene, weights=rgb_weights(tmp_path / "w", ground_size=1))
    assert "nir" not in finding(findings, "bands")
    assert "alpha" in finding(findings, "masks")


def test_8_bit_values_stored_as_16_bits_are_an_rgb_image(map_of, truth, tmp_path):
    weights = rgb_weights(tmp_path / "w")
    narrow = write_raster("a.tif", rgb_image(truth))
    wide = write_raster("b.tif", rgb_image(truth).astype("u2"))
    assert np.array_equal(map_of(wide, weights=weights), map_of(narrow, weights=weights))


def test_a_palette_gives_the_map_of_its_colours(map_of, truth, tmp_path):
    weights, codes = rgb_weights(tmp_path / "w"), truth.copy()
    codes[:20] = 0
    with rasterio.open(
        write_raster("palette.tif", codes, nodata=0, photometric="palette"), "r+"
    ) as file:
        file.write_colormap(1, dict(enumerate(map(tuple, rgb_image(np.arange(5)[None])[:, 0].T))))
    expanded = map_of(write_raster("rgb.tif", rgb_image(codes)), weights=weights)
    assert np.array_equal(map_of("palette.tif", weights=weights), expanded)


@pytest.mark.parametrize(
    ("pixels", "names", "message"),
    [
        (np.ones((1, 9, 9), "f4"), ["elevation"], "has 1 band, as radar, elevation"),
        (np.ones((2, 9, 9), "f4"), ["VV", "VH"], "has 2 bands"),
        (np.ones((3, 9, 9), "f4"), ["VV", "VH", "ratio"], "no red or green or blue band"),
        (np.ones((3, 9, 9), "u1"), ["nir", "red", "green"], "no blue band"),
        (np.ones((3, 9, 9), "u2"), ["B08", "B04", "B03"], "no blue band"),
        (np.ones((1, 9, 9), "c8"), None, "complex numbers"),
        (np.ones((1025, 2, 2), "u2"), None, "1025 bands"),
    ],
)
def test_a_scene_without_the_colours_is_refused_before_any_work(classify, pixels, names, message):
    with pytest.raises(SceneError, match=message):
        classify(write_raster("s.tif", pixels, names=names))


def test_a_band_that_the_weights_need_is_named(classify, scene, tmp_path):
    with pytest.raises(SceneError, match="needs a nir band"):
        classify(scene, weights=colour_weights(tmp_path / "w", bands=("nir", "red", "green")))


def test_a_crop_is_scaled_as_its_scene(classify, network, truth):
    codes = truth.copy()
    codes[:60, :60] = np.where(codes[:60, :60] == TOWN, FIELD, codes[:60, :60])
    for write in (write_scene, lambda path, part: write_raster(path, counts(part))):
        network.chips.clear()
        classify(write("scene.tif", codes)).areas()
        classify(write("crop.tif", codes[:60, :60])).areas()
        assert np.array_equal(network.chips[0][:, :60, :60], network.chips[-1][:, :60, :60])


def test_names_that_only_count_the_bands_are_no_band_numbers(classify, truth):
    pixels = counts(truth, 4)[[2, 1, 0, 3]]
    for path, names in (
        ("sentinel2.tif", ("b1", "b2", "b3", "b4")),
        ("clip_LC08_stack.tif", ("b1", "b2", "b3", "b4")),
        ("clip_LE07_stack.tif", ("B01", "B02", "B03", "B04")),
        ("s.tif", ("Band_1", "Band 2", "band3", "Layer_4")),
    ):
        findings = classify(write_raster(path, pixels, names=names, scale=1e-4)).findings
        expected = "red={2}, green={1}, blue={0}, nir={3} (".format(*names)
        assert finding(findings, "bands").startswith(expected)


def test_colour_tags_win_over_a_sensors_usual_order(classify, truth):
    colours = (*RGB, "undefined")
    scene = write_raster("planetscope.tif", counts(truth, 4), colours=colours, scale=1e-4)
    assert finding(classify(scene).findings, "bands").startswith("red=1, green=2, blue=3")


@pytest.mark.parametrize(
    ("path", "encode", "options", "message"),
    [
        ("s.tif", rgb_image, {"offset": 0}, "--scale"),
        ("s.tif", lambda c: counts(c) + 1000, {"scale": 1e-4}, "--offset"),
        ("s.tif", lambda c: (reflectance(c) + 0.2) / 2.75e-5, {"scale": 2.75e-5}, "--offset"),
        ("S2B_MSIL2A_20230601_N0400_rgb.tif", lambda c: rgb_image(c).astype("u2"), {}, "--scale"),
    ],
)
def test_half_a_scaling_or_an_inherited_name_is_not_trusted(
    classify, truth, path, encode, options, message
):
    with pytest.raises(SceneError, match=message):
        classify(write_raster(path, encode(truth)), **options)
