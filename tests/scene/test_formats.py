"""One scene as NetCDF, Zarr, ENVI, SNAP and xarray's loaders hold it."""

import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import rioxarray
import tifffile
from affine import Affine
from helpers import CORNER, UTM, counts, write_raster
from products import BANDS, CLOUDY

from rsmap.core.choices import CLOUD, RGB
from rsmap.core.errors import SceneError
from rsmap.core.options import Options
from rsmap.scene import Needs, open_scene

RGBN = (*RGB, "nir")


@pytest.fixture
def stored(truth):
    return counts(truth, 4)


@pytest.fixture
def array(stored):
    with rioxarray.open_rasterio(write_raster("plain.tif", stored, names=BANDS)) as file:
        return file.load()


@pytest.fixture
def bare(array):
    """With names, but without a CRS or attributes."""
    return array.assign_coords(band=list(BANDS)).drop_vars("spatial_ref").drop_attrs()


def opened(source, **options):
    return open_scene(source, Options(**options), 40, Needs())


@pytest.fixture
def check(stored):
    def is_the_scene(source, transform=CORNER, **options):
        scene = pickle.loads(pickle.dumps(opened(source, clouds="off", **options)))
        assert np.array_equal(scene.read(RGBN, scene.grid.box).values, stored * np.float32(1e-4))
        assert scene.grid.transform.almost_equals(transform, 1e-8)
        return scene

    return is_the_scene


def cube(bare):
    """As openEO writes it, with Sentinel-2's offset."""
    dataset = (bare + 1000).astype("i2").to_dataset("band").expand_dims(t=[np.datetime64("2021")])
    for band in dataset.values():
        band.attrs = {"scale_factor": np.float32(1e-4), "add_offset": np.float32(-0.1)}
    return dataset.assign(crs=((), 0, {"crs_wkt": rasterio.CRS.from_string(UTM).to_wkt()}))


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_netcdf_with_a_variable_for_each_band(check, bare, engine):
    Path("folder").mkdir()
    cube(bare).to_netcdf("folder/cube.nc", engine=engine)
    assert check("folder/cube.nc").stem == "cube"
    check("folder")


def test_netcdf_with_one_variable_or_from_gdal(check, array):
    array.to_netcdf("one.nc")
    check("one.nc")
    rasterio.shutil.copy("plain.tif", "gdal.nc", "netCDF", FORMAT="NC4", WRITE_BOTTOMUP="NO")
    check("gdal.nc", bands="red=1,green=2,blue=3,nir=4")


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_as_a_folder_in_a_folder_and_zipped(check, bare, version):
    cube(bare).to_zarr("in/cube.zarr", zarr_format=version, consolidated=False)
    assert check("in/cube.zarr/").stem == "cube"
    assert check(shutil.make_archive("cube.zarr", "zip", "in/cube.zarr")).stem == "cube"
    check("in")


def test_stores_are_mapped_alone_and_in_a_batch(map_of, batch, bare, array):
    cube(bare).to_zarr("in/a.zarr", consolidated=False)
    cube(bare).to_netcdf("in/b.nc")
    assert np.array_equal(map_of("in/b.nc"), map_of("plain.tif"))
    assert [row.status for row in batch("in").rows] == ["done", "done"]


def test_a_damaged_store_and_one_of_many_dates_are_refused(bare):
    cube(bare).to_netcdf("cut.nc")
    os.truncate("cut.nc", 5000)
    with pytest.raises(SceneError, match=r"cut\.nc is damaged"):
        opened("cut.nc")
    cube(bare).isel(t=[0, 0, 0]).rename(t="day").to_netcdf("dates.nc")
    with pytest.raises(SceneError, match="Select one date"):
        opened("dates.nc")


def test_arrays_from_each_loader(check, array, bare):
    check(rioxarray.open_rasterio("plain.tif", band_as_variable=True))
    check(bare.rename(band="bands").expand_dims("t").assign_attrs(crs=UTM))  # openEO
    check(bare.assign_coords(band=list(RGBN)).to_dataset("band").rio.write_crs(UTM))  # odc-stac
    check(bare.assign_coords(band=range(4), common_name=("band", list(RGBN)), epsg=32632))
    check(bare.assign_coords(band=np.array(BANDS, "S")).assign_attrs(crs=UTM))
    xee = bare.astype("f4").rename(x="X", y="Y").transpose(..., "X", "Y").to_dataset("band")
    for band in xee.values():
        band.encoding["scale_factor"] = 10
    check(xee.assign_attrs(crs=UTM))
    degrees = Affine(1e-4, 0, 9, 0, -1e-4, 49)
    lon, lat = 9 + (np.arange(400) + 0.5) * 1e-4, 49 - (np.arange(300) + 0.5) * 1e-4
    xcube = bare.rename(x="lon", y="lat").assign_coords(lon=lon, lat=lat).to_dataset("band")
    check(xcube, degrees)


def test_an_array_keeps_its_products_baseline(check, bare, stored):
    tags = {"PROCESSING_BASELINE": "05.00"}
    check(rioxarray.open_rasterio(write_raster("a.tif", stored + 1000, names=BANDS, tags=tags)))
    check((bare + 1000).assign_coords({"s2:processing_baseline": "05.00"}).assign_attrs(crs=UTM))


@pytest.mark.parametrize("shift", [5, 0])
def test_stackstacs_coordinates_may_be_corners_or_centres(check, bare, shift):
    stack = (bare / 1e4).assign_coords(x=bare.x - shift, y=bare.y + shift, epsg=32632)
    check(stack)
    stack = stack.assign_attrs(crs=UTM, transform=CORNER)
    check(stack)
    assert opened(stack[:, 7:, 3:]).grid.transform == CORNER @ Affine.translation(3, 7)
    if shift:
        assert opened(stack.coarsen(x=2, y=2).mean()).grid.transform == CORNER @ Affine.scale(2)


def envi(path, pixels, fields=""):
    Path(path).parent.mkdir(exist_ok=True)
    pixels.astype(">u2").tofile(path)
    Path(path).with_suffix(".hdr").write_text(
        f"ENVI\nsamples = 400\nlines = 300\nbands = {pixels.size // 120_000}\ndata type = 12\n"
        "interleave = bsq\nbyte order = 1\n"
        f"map info = {{UTM,1,1,500000,5500000,10,10,32,North,WGS-84,units=Meters}}\n{fields}\n"
    )


@pytest.mark.parametrize("name", ["scene", "scene.dat", "scene.bsq"])
@pytest.mark.parametrize(
    "fields",
    [
        "band names = {nir, blue, green, red}\nwavelength = {842, 490, 560, 665}",
        "wavelength units = Micrometers\nwavelength = {0.842, 0.49, 0.56, 0.665}",
        "band names = {Band 1, Band 2, Band 3, Band 4}\nwavelength = {842, 490, 560, 665}",
    ],
)
def test_envi_by_its_data_its_header_or_its_folder(check, stored, name, fields):
    envi(f"in/{name}", stored[::-1], f"{fields}\nreflectance scale factor = 10000")
    for source in (f"in/{name}", "in/scene.hdr", "in"):
        assert any("the file's tags" in f.reason for f in check(source).findings)


SNAP_BANDS = ("B8", "B2", "B3", "B4", "view_zenith_B2", "view_zenith_B3", "view_zenith_B4")
SNAP_BANDS += ("quality_scene_classification",)


def snap_product(stored):
    """Its DIMAP document and its stored bands."""
    scaling = "<SCALING_FACTOR>1.0E-4</SCALING_FACTOR><SCALING_OFFSET>-0.1</SCALING_OFFSET>"
    bands = {name: scaling * name.startswith("B") for name in SNAP_BANDS}
    listed = "".join(
        f"<Spectral_Band_Info><BAND_NAME>{name}</BAND_NAME>{about}</Spectral_Band_Info>"
        for name, about in ({"ndvi": "<VIRTUAL_BAND>true</VIRTUAL_BAND>"} | bands).items()
    )
    document = (
        '<?xml version="1.0" encoding="ISO-8859-1"?>\n<Dimap_Document><Production><PRODUCT_TYPE>'
        "S2_MSI_Level-2A</PRODUCT_TYPE></Production>"
        f"<Image_Interpretation>{listed}</Image_Interpretation></Dimap_Document>"
    )
    return document, np.stack([*stored[::-1] + 1000, *stored[:3], np.where(CLOUDY, 9, 4)])


def is_cloudy(source):
    scene = opened(source)
    return np.array_equal(scene.read(RGB, scene.grid.box).state == CLOUD, CLOUDY)


def test_snaps_beam_dimap(check, batch, stored):
    document, planes = snap_product(stored)
    for name, plane in zip(SNAP_BANDS, planes, strict=True):
        envi(f"subset.data/{name}.img", plane)
    Path("subset.dim").write_text(document)
    for source in ("subset.dim", "subset.data"):
        assert check(source).stem == "subset"
        assert is_cloudy(source)
        assert [row.status for row in batch(source, output=f"{source}.out").rows] == ["done"]


def test_snaps_geotiff(check, stored):
    document, planes = snap_product(stored)
    tags = [
        (33550, "d", 3, (10, 10, 0)),
        (33922, "d", 6, (0, 0, 0, CORNER.c, CORNER.f, 0)),
        (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32632)),
        (65000, "s", 0, document),
    ]
    layout = {"byteorder": ">", "photometric": "minisblack", "planarconfig": "separate"}
    tifffile.imwrite("subset.tif", planes.astype("f4"), extratags=tags, **layout)
    check("subset.tif")
    assert is_cloudy("subset.tif")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_names_that_are_not_utf8(check, classify, batch, array, stored):
    folder = Path(os.fsdecode(b"caf\xe9"))
    folder.mkdir()
    path = Path(shutil.copy("plain.tif", folder / os.fsdecode(b"\xe9t\xe9 & 1+1.tif")))
    assert check(path).stem == "_t_ & 1+1"
    assert classify(path).save()["item"].is_file()
    envi(folder / "with_header.img", stored, "band names = {red, green, blue, nir}")
    check(folder / "with_header.img")
    assert [row.status for row in batch(str(folder)).rows] == ["done", "done"]
