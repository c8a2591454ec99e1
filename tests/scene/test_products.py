import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pystac
import pytest
import rioxarray
from affine import Affine
from helpers import CORNER, RGB, counts, finding, matches, reflectance, write_raster, write_scene
from products import BANDS, CLOUDY, landsat_product, safe_product

from rsmap.core.errors import OptionError, SceneError
from rsmap.core.options import Options
from rsmap.scene import Needs
from rsmap.training.from_labels.input_bands import every_band, separate_scenes


@pytest.fixture
def with_nir(map_of, truth):
    return map_of(write_scene("with_nir.tif", truth, 4))


def band_files(folder, truth, pattern="{}.tif", names=BANDS, **settings):
    return [
        write_raster(Path(folder, pattern.format(name)), band, **settings)
        for name, band in zip(names, counts(truth, 4), strict=False)
    ]


def test_band_files_as_a_folder_a_list_and_a_glob(classify, truth, with_nir):
    files = band_files("my scene", truth, "2023-06-01_Sentinel-2_L2A_{}_(Raw).TIFF")
    write_raster("my scene/reference.tif", truth)
    for source, stem in (
        ("my scene/", "my scene"),
        (files[::-1], "2023-06-01_Sentinel-2_L2A"),
        ("my*/2023*", "my_"),
    ):
        result = classify(source)
        assert np.array_equal(result.landcover, with_nir)
        assert result.stem == stem


def test_bands_of_mixed_resolution_are_read_on_the_finest(map_of, truth):
    band_files("s", truth, names=BANDS[:3])
    write_raster("s/B8A.tif", counts(truth, 4)[3, ::2, ::2], transform=CORNER @ Affine.scale(2))
    found = map_of("s")
    assert np.array_equal((found == 4)[::2, ::2], (truth == 4)[::2, ::2])


def test_files_without_band_names_are_stacked_only_when_told(map_of, truth, expected):
    files = band_files("s", truth, names="xyz")
    with pytest.raises(SceneError, match="--bands"):
        map_of(files)
    assert np.array_equal(map_of(files, bands="red=1,green=2,blue=3"), expected)


def test_a_number_that_could_be_a_place_or_a_band_is_refused(map_of, truth, expected):
    band_files("s", truth)
    for bands in ("red=3,green=2,blue=1", "red=B4,green=b03,blue=B02"):
        assert np.array_equal(map_of("s", bands=bands), expected)
    with pytest.raises(OptionError, match="red=B4"):
        map_of("s", bands="red=4,green=3,blue=2")


def test_bands_of_other_ground_are_refused_and_two_sets_in_a_folder_are_dates(classify, truth):
    band_files("s", truth)
    write_raster("s/B02.tif", counts(truth)[2], transform=CORNER @ Affine.translation(300, 0))
    with pytest.raises(SceneError, match=r"B02\.tif covers other ground"):
        classify("s")
    band_files("s", truth)
    band_files("s", truth, "other_{}.tif")
    assert classify("s").count.max() == 2


@pytest.mark.parametrize(("level", "baseline"), [("1C", "02.05"), ("1C", "05.00"), ("2A", "05.00")])
def test_sentinel2_safe_folders_and_zips(classify, truth, with_nir, level, baseline):
    root = safe_product(truth, level, baseline)
    archive = shutil.make_archive(f"{root}", "zip", ".", root)
    for source in (root, archive, root / f"MTD_MSIL{level}.xml"):
        result = classify(source)
        assert result.stem == root.stem
        assert np.array_equal(result.landcover == 0, CLOUDY)
        assert np.array_equal(classify(source, clouds="off").landcover, with_nir)
    assert json.loads(result.save()["item"].read_text())["properties"]["datetime"].startswith(
        "2017-06-01T10:20:19"
    )
    assert f"MTD_MSIL{level}.xml" in finding(
        classify(f"{root}/**/IMG_DATA/**/*B0[234]*.jp2").findings, "scaling"
    )


def test_damaged_products_are_named(classify, truth):
    root = safe_product(truth, "2A", "05.00")
    archive = Path(shutil.make_archive("product", "zip", ".", root))
    archive.write_bytes(archive.read_bytes()[:-200])
    with pytest.raises(SceneError, match=r"product\.zip is damaged"):
        classify(archive)
    (root / "MTD_MSIL2A.xml").write_text("<Product>")
    with pytest.raises(SceneError, match=r"MTD_MSIL2A\.xml is damaged"):
        classify(root)


@pytest.mark.parametrize(("craft", "level"), [(8, "L2SP"), (8, "L1TP"), (7, "L2SP")])
def test_landsat_folders_and_tars(classify, truth, with_nir, craft, level):
    name = landsat_product(truth, craft, level)
    for source in (name, shutil.make_archive(name, "tar", name), f"{name}/{name}_MTL.txt"):
        assert classify(source).stem == name
        assert np.array_equal(classify(source).landcover == 0, CLOUDY)
        assert np.array_equal(classify(source, clouds="off").landcover, with_nir)


def test_training_takes_a_products_spectral_bands_alone(truth):
    for product in (safe_product(truth, "2A", "05.00"), landsat_product(truth, 8, "L1TP")):
        assert every_band(product, Options()) == Needs(("red", "green", "blue", "nir"))
    files = sorted(map(str, Path(product).glob("*_B[2-5].TIF")))
    assert separate_scenes(files, Options()) == [files]


def test_landsat_level_1_without_its_metadata_is_refused(classify, truth):
    name = landsat_product(truth, 8, "L1TP")
    Path(name, f"{name}_MTL.txt").unlink()
    with pytest.raises(SceneError, match=r"--scale.*MTL"):
        classify(name)


@pytest.mark.parametrize("order", [[2, 1, 0, 3], [2, 2, 1, 1, 0, 0, 3, 3]])
def test_planetscope_reflectance_radiance_and_cloud_mask(classify, truth, with_nir, order):
    scene = "20230601_101500_12_2448_3B"
    write_raster(f"sr/{scene}_AnalyticMS_SR_clip.tif", counts(truth, 4)[order])
    write_raster(
        f"sr/{scene}_udm2_clip.tif",
        np.stack([CLOUDY & (band == 5) for band in range(8)]).astype("u1"),
    )
    assert np.array_equal(classify("sr").landcover == 0, CLOUDY)
    assert np.array_equal(classify("sr", clouds="off").landcover, with_nir)

    gains = np.arange(2, len(order) + 2)
    radiance = write_raster(
        f"{scene}_AnalyticMS.tif", (counts(truth, 4)[order] * gains[:, None, None]).astype("u2")
    )
    listed = "".join(
        f"<ps:band><ps:reflectanceCoefficient>{1e-4 / gain}</ps:reflectanceCoefficient></ps:band>"
        for gain in gains
    )
    Path(f"{scene}_AnalyticMS_metadata.xml").write_text(
        f'<ps:Observation xmlns:ps="urn:ps">{listed}</ps:Observation>'
    )
    assert np.array_equal(classify(radiance).landcover, with_nir)


def stac_item(truth, shift, fields, **properties):
    assets = {
        "thumbnail": {"href": "absent.jpg", "type": "image/jpeg"},
        "wvp": {"href": "absent.tif"},
    }
    for name, role, band in zip(BANDS, (*RGB, "nir"), counts(truth, 4) + shift, strict=True):
        write_raster(f"item/{name}.tif", band)
        assets[name] = {
            "href": f"./{name}.tif",
            "type": "image/tiff; application=geotiff",
        } | fields(role)
    item = {
        "type": "Feature",
        "stac_version": "1.0.0",
        "id": "one",
        "geometry": None,
        "links": [],
        "assets": assets,
    }
    item["properties"] = {
        "datetime": "2023-06-01T10:00:00Z",
        "platform": "sentinel-2b",
    } | properties
    Path("item/one.json").write_text(json.dumps(item))
    return "item/one.json"


def version_1_0(role):
    return {
        "eo:bands": [{"common_name": role}],
        "raster:bands": [{"scale": 1e-4, "offset": -0.1, "nodata": 0}],
    }


def version_1_1(role):
    return {"bands": [{"eo:common_name": role}], "raster:scale": 1e-4, "raster:offset": -0.1}


@pytest.mark.parametrize(
    ("shift", "fields", "properties"),
    [
        (1000, version_1_0, {}),
        (1000, version_1_1, {}),
        (1000, lambda _: {}, {"s2:processing_baseline": "05.09"}),
        (0, version_1_0, {"earthsearch:boa_offset_applied": True}),
        (0, version_1_0, {"earthsearch:boa_offset_applied": False}),
    ],
)
def test_stac_items(classify, truth, with_nir, shift, fields, properties):
    path = stac_item(truth, shift, fields, **properties)
    for source in (path, pystac.Item.from_file(path)):
        result = classify(source)
        assert np.array_equal(result.landcover, with_nir)
        assert result.stem == "one"
    assert pystac.Item.from_file(result.save()["item"]).datetime == datetime(
        2023, 6, 1, 10, tzinfo=UTC
    )


def test_an_item_that_contradicts_itself_or_is_none_is_refused(classify, truth):
    with pytest.raises(SceneError, match="--offset"):
        classify(stac_item(truth, 1000, version_1_0, **{"earthsearch:boa_offset_applied": True}))
    Path("catalog.json").write_text('{"type": "Catalog"}')
    with pytest.raises(SceneError, match="not a STAC Item"):
        classify("catalog.json")


@pytest.mark.parametrize(
    "view",
    [
        lambda path: rioxarray.open_rasterio(path),
        lambda path: rioxarray.open_rasterio(path, chunks=100, mask_and_scale=True),
        lambda path: (
            rioxarray.open_rasterio(path).sel(band=[4, 3, 2, 1]).transpose("x", "y", "band")
        ),
        lambda path: (
            rioxarray.open_rasterio(path).assign_coords(band=list(BANDS)).expand_dims("time")
        ),
        lambda path: (
            rioxarray.open_rasterio(path).assign_coords(band=list(BANDS)).to_dataset("band")
        ),
    ],
)
def test_rioxarray_arrays(classify, with_nir, view):
    landcover = classify(view("with_nir.tif")).landcover
    assert np.array_equal(landcover, with_nir)
    assert landcover.rio.transform() == CORNER


def test_a_slice_of_an_array_keeps_its_place(classify, scene, truth):
    part = rioxarray.open_rasterio(scene)[:, 250:50:-1, 100:]
    landcover = classify(part).landcover
    assert np.array_equal(landcover.y, part.y)
    assert np.array_equal(landcover.x, part.x)
    assert matches(landcover.to_numpy(), truth[250:50:-1, 100:])


def test_what_is_no_scene_is_refused(classify, scene):
    array = rioxarray.open_rasterio(scene)
    for source, message in (
        (array.expand_dims(member=2), "Select along them"),
        (array.drop_vars("spatial_ref"), "no CRS"),
        (array.to_numpy(), "not ndarray"),
        ([], "an empty list"),
    ):
        with pytest.raises(SceneError, match=message):
            classify(source)


def test_a_file_made_from_a_product_does_not_take_its_scaling(map_of, truth, expected):
    name = landsat_product(truth, 8, "L2SP")
    derived = write_raster(f"{name}/{name}_reflectance.tif", reflectance(truth).astype("f4"))
    assert np.array_equal(map_of(derived), expected)


def test_a_mask_file_with_another_ending_still_belongs(map_of, truth):
    band_files("s", truth, "T32_{}_10m.tif")
    write_raster("s/T32_SCL_20m_resampled.tif", np.where(CLOUDY, 9, 4).astype("u1"))
    assert np.array_equal(map_of("s") == 0, CLOUDY)


@pytest.mark.parametrize(
    "fields",
    [
        {
            "eo:bands": [{"name": f"b{n}"} for n in range(1, 5)],
            "raster:bands": [{"scale": 1e-4, "offset": -0.1}] * 4,
        },
        {"raster:scale": 1e-4, "raster:offset": -0.1},
    ],
)
def test_an_item_whose_one_asset_holds_every_band(map_of, truth, with_nir, fields):
    write_raster("all.tif", counts(truth, 4)[::-1] + 1000, names=BANDS[::-1])
    item = {"id": "a", "properties": {}, "assets": {"data": {"href": "all.tif"} | fields}}
    Path("item.json").write_text(json.dumps(item))
    assert np.array_equal(map_of("item.json"), with_nir)


def test_arrays_whose_attributes_went_stale(classify, scene, truth, expected):
    array = rioxarray.open_rasterio(scene)
    assert np.array_equal(classify((array * 1e-4).assign_attrs(array.attrs)).landcover, expected)
    turned = rioxarray.open_rasterio(
        write_scene("turned.tif", truth, transform=CORNER @ Affine.rotation(30))
    )
    assert np.array_equal(classify(turned).landcover, expected)
    for source, message in (
        (array.isel(band=[2, 1, 0]).drop_vars("band"), "--bands"),
        (array.isel(x=[*range(100), *range(200, 400)]), "not evenly spaced"),
        (turned[:, 100:, 100:], "not evenly spaced"),
        (array.sel(y=slice(0, 1e7)), "no pixels"),
    ):
        with pytest.raises(SceneError, match=message):
            classify(source)
