"""Scalings, sensors and masks as each provider really states them."""

import json
from pathlib import Path

import numpy as np
import pytest
from affine import Affine
from helpers import CORNER, counts, finding, write_raster
from products import CLOUDY, safe_product

from rsmap.core.choices import CLOUD, NODATA, RGB, SNOW
from rsmap.core.errors import SceneError
from rsmap.core.options import Options
from rsmap.scene import Needs, open_scene
from rsmap.scene.piece import VALID

RGBN = (*RGB, "nir")
SHIFTED = {"scale": 1e-4, "offset": -0.1}
FINE = CORNER @ Affine.scale(0.3)


def opened(source, **options):
    return open_scene(source, Options(**options), 40, Needs())


def pixels(source, **options):
    scene = opened(source, **options)
    return scene.read(scene.roles, scene.grid.box)


def reads_as(source, stored, **options):
    return np.allclose(pixels(source, **options).values, stored / 1e4, atol=1e-6)


@pytest.fixture
def land(truth):
    return counts(truth, 4)


@pytest.fixture
def sand(land):
    return land // 4 + np.array([3000, 2000, 1300, 3400], np.uint16)[:, None, None]


def item(stored, folder="item", keys=RGBN, fields=SHIFTED, more=None, collection="", **properties):
    assets = dict(more or {})
    for key, band in zip(keys, stored, strict=True):
        write_raster(f"{folder}/{key}.tif", band)
        assets[key] = {"href": f"{key}.tif", "gsd": 10, "raster:bands": [fields]}
    content = {"id": "a", "collection": collection, "properties": properties, "assets": assets}
    Path(folder, "item.json").write_text(json.dumps(content))
    return f"{folder}/item.json"


def flagged(stored, flag):
    return item(stored, **{"earthsearch:boa_offset_applied": flag})


@pytest.mark.parametrize("baseline", ["02.05", "05.00"])
def test_sen2cors_placeholder_baseline_says_nothing_of_the_offset(truth, land, baseline):
    metadata = safe_product(truth, "2A", baseline) / "MTD_MSIL2A.xml"
    metadata.write_text(metadata.read_text().replace(f">{baseline}<", ">99.99<"))
    assert reads_as(metadata, land, clouds="off")


def test_the_placeholder_as_a_tag_leaves_it_to_the_pixels(land, sand):
    tags = {"names": RGBN, "tags": {"PROCESSING_BASELINE": "99.99"}}
    assert reads_as(write_raster("land.tif", land, **tags), land)
    with pytest.raises(SceneError, match="--offset"):
        opened(write_raster("sand.tif", sand, **tags))


def test_a_stated_platform_wins_over_the_names_of_folders_and_files(land):
    keys = ("B04", "B03", "B02", "B08")
    assert reads_as(item(land + 1000, "landsat7", keys, platform="sentinel-2a"), land)
    assert reads_as(item(land + 1000, "vs_landsat7", keys), land)
    tags = {"SPACECRAFT_NAME": "Sentinel-2A"}
    assert reads_as(write_raster("vs landsat7.tif", land, names=keys, tags=tags), land)


def test_a_level_2a_tci_runs_from_1_to_255_for_0_to_a_quarter(land):
    levels = np.rint(1 + land[:3] * (254 / 2500)).astype("u1")
    found = pixels(write_raster("T32UNV_20230601T102601_TCI_10m.tif", levels)).values
    assert np.allclose(found, land[:3] / 1e4, atol=0.0005)


def test_earth_searchs_flag_is_believed_over_desert_only_if_true(land, sand):
    assert reads_as(flagged(sand, True), sand)
    assert reads_as(flagged(land + 1000, False), land)
    with pytest.raises(SceneError, match="--offset"):
        opened(flagged(sand, False))


@pytest.mark.parametrize("lake", [600, 100])
def test_water_below_zero_does_not_undo_an_offset(land, sand, lake):
    for ground in (land, sand):
        stored = ground + 1000
        stored[:, :12] = lake
        expected = stored - 1000.0
        tagged = write_raster("a.tif", stored, names=RGBN, tags={"BOA_ADD_OFFSET": "-1000"})
        assert reads_as(tagged, expected)
        assert reads_as(item(stored, collection="sentinel-2-c1-l2a"), expected)


def test_without_esas_word_plants_decide_on_water_below_zero(land, sand):
    land, sand = land + 1000, sand + 1000
    land[:, :12], sand[:, :12] = 100, 600
    assert reads_as(item(land), land - 1000.0)
    with pytest.raises(SceneError, match="--offset"):
        opened(item(sand))


@pytest.mark.parametrize("lake", [None, 600])
@pytest.mark.parametrize(("scale", "steps"), [(1e-4, 1), (None, 1), (None, 1e4)])
def test_an_offset_that_nothing_states_is_never_ignored(land, scale, steps, lake):
    stored = land + 1000
    if lake:
        stored[:, :12] = lake
    write_raster("a.tif", stored / steps, names=RGBN, scale=scale)
    with pytest.raises(SceneError, match="--offset"):
        opened("a.tif")
    assert reads_as("a.tif", stored - 1000.0, offset=-0.1)


def test_desert_and_thin_cloud_are_not_taken_for_an_offset(land, sand):
    veiled = land + np.linspace(700, 6000, land.shape[2]).astype("u2")
    for stored in (sand, veiled):
        assert reads_as(write_raster("a.tif", stored, names=RGBN, scale=1e-4), stored)


def test_an_offset_that_was_taken_off_twice_is_refused(land):
    write_raster("a.tif", land.astype("i2") - 1000, names=RGBN, scale=1e-4)
    with pytest.raises(SceneError, match=r"--offset 0\.1"):
        opened("a.tif")
    assert reads_as("a.tif", land, offset=0.1)


@pytest.mark.parametrize(
    ("name", "tags"),
    [("clip_HLS.S30.T13RCN.tif", {}), ("clip.tif", {"HLS_PROCESSING_TIME": "2024-05-09"})],
)
def test_hls_has_no_offset_whatever_its_baseline(sand, name, tags):
    tags = tags | {"PROCESSING_BASELINE": "05.10"}
    assert reads_as(write_raster(name, sand.astype("i2"), names=RGBN, tags=tags), sand)


def states(path, name, codes, land, names=RGBN, **options):
    plane = np.resize(np.array(codes, np.uint16), (1, *land.shape[1:]))
    write_raster(path, np.concatenate([land, plane]), names=(*names, name), scale=1e-4)
    return pixels(path, **options).state[0, : len(codes)].tolist()


@pytest.mark.parametrize(
    ("path", "name", "codes", "expected"),
    [
        ("ga_s2am_ard_3.tif", "fmask", range(6), [NODATA, VALID, CLOUD, CLOUD, SNOW, VALID]),
        ("a.tif", "oa_fmask", range(6), [NODATA, VALID, CLOUD, CLOUD, SNOW, VALID]),
        ("a.tif", "cfmask", [*range(5), 255], [VALID, VALID, CLOUD, SNOW, CLOUD, NODATA]),
        ("HLS.L30.T32UNV.tif", "Fmask", [0, 2, 4], [VALID, CLOUD, CLOUD]),
        ("a.tif", "QA60", [0, 1024, 2048, 65535], [VALID, CLOUD, CLOUD, VALID]),
        ("a.tif", "MSK_CLASSI_OPAQUE", [0, 1], [VALID, CLOUD]),
        ("a.tif", "MSK_CLDPRB", [10, 90], [VALID, CLOUD]),
        (
            "a.tif",
            "pixel_qa",
            [322, 324, 328, 336, 480, 1],
            [VALID] * 2 + [CLOUD, SNOW, CLOUD, NODATA],
        ),
        ("a.tif", "dataMask", [1, 0], [VALID, NODATA]),
    ],
)
def test_each_providers_quality_codes(land, path, name, codes, expected):
    assert states(path, name, codes, land) == expected


def test_an_fmask_of_unknown_origin_is_asked_about(land):
    with pytest.raises(SceneError, match="oa_fmask"):
        states("a.tif", "fmask", [0, 1, 4], land)
    assert states("a.tif", "fmask", [0, 1, 4], land, clouds="off") == [VALID] * 3


def test_digital_earth_australias_own_names(land):
    name = "dea/ga_ls8c_{}_3-2-1_090084_2020-01-01_final_{}.tif".format
    for number, band in zip("4325", land, strict=True):
        write_raster(name("nbart", f"band0{number}"), band.astype("i2"), nodata=-999)
    write_raster(name("oa", "fmask"), np.where(CLOUDY, 2, 1).astype("u1"))
    assert np.array_equal(pixels("dea").state == CLOUD, CLOUDY)
    assert reads_as("dea", land, clouds="off")
    names = ("nbart_red", "nbart_green", "nbart_blue", "nbart_nir_1")
    assert reads_as(write_raster("a.tif", land, names=names), land)


@pytest.mark.parametrize(("ending", "cloud"), [("udm2", [0, 0, 0, 0, 0, 1, 0, 0]), ("udm", [2])])
def test_a_planet_composite_has_its_own_mask_and_no_other(land, ending, cloud):
    for name in ("composite", "other"):
        write_raster(f"{name}.tif", land, names=RGBN, transform=FINE)
    mask = np.array(cloud, np.uint8)[:, None, None] * CLOUDY
    write_raster(f"composite_{ending}.tif", mask, transform=FINE)
    assert np.array_equal(pixels("composite.tif", scale=1e-4).state == CLOUD, CLOUDY)
    assert (pixels("other.tif", scale=1e-4).state == VALID).all()


def test_a_batch_uses_a_composites_mask(batch, land):
    write_raster("order/composite.tif", land, names=RGBN, scale=1e-4)
    write_raster("order/composite_udm2.tif", np.stack([CLOUDY] * 8).astype("u1"))
    [row] = batch("order").rows
    assert row.record.hectares[CLOUD] == pytest.approx(CLOUDY.sum() / 100, rel=0.01)


def test_a_nicfi_basemap(land):
    name, stored = "planet_medres_normalized_analytic_2023-06_mosaic", land[[2, 1, 0, 3]]
    assert reads_as(write_raster(f"{name}.tif", stored, names="BGRN", transform=FINE), land)
    stored = np.concatenate([stored, np.full_like(land[:1], 65535)])
    assert reads_as(write_raster(f"{name}/L15-1078E-1351N.tif", stored, transform=FINE), land)


def test_an_item_opens_only_its_finest_bands(land):
    true_colour = [{"common_name": colour} for colour in RGB]
    unused = {
        "snow": {"href": "absent.jp2", "type": "image/jp2"},
        "preview": {"href": "absent.tif", "eo:bands": true_colour},
        "red_20m": {"href": "absent.tif"},
        "blue_60m": {"href": "absent.tif", "gsd": 1, "proj:transform": [60, 0, 0, 0, -60, 0]},
        "swir16": {"href": "absent.tif", "gsd": 20},
    }
    source = item(land + 1000, more=unused)
    assert reads_as(source, land)
    assert finding(opened(source).findings, "bands").startswith("red=red, green=green, blue=blue")
