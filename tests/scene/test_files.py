import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio.shutil
from affine import Affine
from helpers import CORNER, counts, landscape, matches, write_raster, write_scene
from rasterio.vrt import WarpedVRT

from rsmap.core.errors import SceneError
from rsmap.core.grid import Grid

LAYOUTS = {
    "strips.tif": {"blockysize": 1, "compress": "deflate"},
    "tiles.tif": {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "deflate"},
    "planes.tif": {"tiled": True, "interleave": "band", "compress": "lzw"},
    "cog.tif": {"driver": "COG"},
    "wavelets.jp2": {"driver": "JP2OpenJPEG", "reversible": "yes", "quality": 100},
}


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """Noise does not compress, so the bytes read from a file measure what was decoded."""
    pixels = counts(landscape(1300, 2600, 50))
    pixels += np.random.default_rng(0).integers(0, 100, pixels.shape, np.uint16)
    return write_raster(tmp_path_factory.mktemp("noisy") / "plain.tif", pixels, scale=1e-4)


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.parametrize("name", LAYOUTS)
def test_any_layout_gives_the_serial_map_and_is_decoded_once(classify, noisy, name, monkeypatch):
    expected = classify(noisy, workers=1).landcover.compute(scheduler="synchronous")
    rasterio.shutil.copy(noisy, name, **{"driver": "GTiff"} | LAYOUTS[name])
    measurable = Path("/proc/self/io").exists()
    result = classify(name, block_size=2, workers=8)
    # To measure a pixel, each new thread reads a megabyte of PROJ's database.
    monkeypatch.setattr(Grid, "pixel_hectares", lambda _, *at: np.ones(np.broadcast(*at).shape))
    before = bytes_read() if measurable else 0
    result.areas()
    if measurable:
        assert bytes_read() - before < 1.2 * Path(name).stat().st_size
    assert np.array_equal(result.landcover, expected)


def test_a_vrt(map_of, scene, expected):
    rasterio.shutil.copy(scene, "scene.vrt", "VRT")
    assert np.array_equal(map_of("scene.vrt"), expected)


def cut_into_tiles(truth, rows, columns, margin=0):
    for (top, bottom), (left, right) in itertools.product(
        itertools.pairwise(rows), itertools.pairwise(columns)
    ):
        tile = np.pad(truth[top:bottom, left:right], margin)
        write_scene(
            f"tiles/{top}_{left}.tif",
            tile,
            transform=CORNER @ Affine.translation(left - margin, top - margin),
        )


def test_uneven_tiles_give_the_uncut_map(classify, truth, expected):
    cut_into_tiles(truth, (0, 7, 190, 300), (0, 230, 231, 400))
    with pytest.raises(SceneError, match=r"9 scenes.*not dates of one place.*--mosaic"):
        classify("tiles")
    result = classify("tiles", mosaic=True)
    assert np.array_equal(result.landcover, expected)
    assert result.landcover.rio.transform() == CORNER
    result.save("tiles")
    assert np.array_equal(classify("tiles", mosaic=True).landcover, expected)


def test_hundreds_of_tiles_with_overlapping_collars(map_of, truth):
    cut_into_tiles(truth, range(0, 301, 20), range(0, 401, 20), margin=3)
    found = map_of("tiles/*.tif", mosaic=True)
    assert np.array_equal(found > 0, np.pad(truth, 3) > 0)
    assert matches(found[3:-3, 3:-3], truth)


def test_tiles_in_another_crs_and_scaling_join_the_first(classify, truth):
    write_scene("tiles/a.tif", truth[:, :220])
    east = write_raster(
        "east.tif",
        counts(truth[:, 200:]) + 1000,
        transform=CORNER @ Affine.translation(200, 0),
        scale=1e-4,
        offset=-0.1,
    )
    with rasterio.open(east) as source, WarpedVRT(source, crs="EPSG:32633") as warped:
        rasterio.shutil.copy(warped, "tiles/b.tif")
    landcover = classify("tiles", mosaic=True).landcover.sel(
        x=slice(500_000, 504_000), y=slice(5_500_000, 5_497_000)
    )
    assert matches(landcover.to_numpy()[3:-3, 3:-3], truth[3:-3, 3:-3], margin=12)


@pytest.mark.parametrize(
    "name", ["my scène (1).TIF", "[2023] 50% a&b#1.tif", "données/場所.v2.Tiff", "a!b.tif"]
)
def test_any_path_works(classify, truth, expected, name):
    Path(name).parent.mkdir(exist_ok=True)
    write_scene("plain.tif", truth)
    Path("plain.tif").rename(name)
    paths = classify(name).save()
    assert paths["landcover"] == Path(
        f"{Path(name).stem}_rsmap", f"{Path(name).stem}_landcover.tif"
    )
    assert all(path.stat().st_size for path in paths.values())
    assert np.array_equal(classify(name).landcover, expected)


@pytest.mark.parametrize(("name", "kind"), [("ortho.sid", "MrSID"), ("ortho.ECW", "ECW")])
def test_formats_that_cannot_be_read_name_the_conversion(classify, name, kind):
    Path(name).write_bytes(b"msid" + bytes(2000))
    for source in (name, "."):
        with pytest.raises(SceneError, match=f"is {kind}.*gdal_translate"):
            classify(source)


def test_a_file_written_again_is_read_again(map_of, truth):
    first = map_of(write_scene("s.tif", truth))
    assert not np.array_equal(map_of(write_scene("s.tif", truth[::-1])), first)


def test_a_vrt_whose_source_is_gone_is_an_error_and_not_nodata(map_of, scene):
    rasterio.shutil.copy(scene, "scene.vrt", "VRT")
    scene.unlink()
    with pytest.raises(SceneError, match=r"scene\.tif"):
        map_of("scene.vrt")


def halves(truth, west, east, encode_east, **settings):
    write_raster(f"tiles/{west}", counts(truth[:, :200]), **settings)
    shifted = CORNER @ Affine.translation(200, 0)
    write_raster(
        f"tiles/{east}", encode_east(counts(truth[:, 200:])), transform=shifted, **settings
    )
    return "tiles"


def test_each_tile_of_a_mosaic_has_its_own_scaling(map_of, truth, expected):
    names = "S2A_MSIL2A_2021_N0301_a.tif", "S2B_MSIL2A_2023_N0400_b.tif"
    assert np.array_equal(map_of(halves(truth, *names, lambda p: p + 1000), mosaic=True), expected)
    tiles = halves(truth, *names, lambda p: p + 1000, scale=1e-4, offset=-0.1)
    assert np.array_equal(map_of(tiles, mosaic=True), expected)


def test_untagged_tiles_that_disagree_are_refused(map_of, truth):
    with pytest.raises(SceneError, match=r"b\.tif.*--offset"):
        map_of(halves(truth, "a.tif", "b.tif", lambda p: p + 1000), mosaic=True)


def test_tiles_named_like_bands_and_stacks_beside_band_files(map_of, truth, expected):
    assert np.array_equal(
        map_of(halves(truth, "t_B1.tif", "t_B2.tif", lambda p: p), mosaic=True), expected
    )
    Path("tiles/t_B1.tif").unlink()
    for name, band in zip(("B04", "B03", "B02"), counts(truth[:, :200]), strict=True):
        write_raster(f"tiles/S2_{name}_Green_Bay.tif", band)
    assert np.array_equal(map_of("tiles", mosaic=True), expected)


def test_a_vrt_of_mixed_types(map_of, scene, truth):
    write_raster("scl.tif", np.where(truth == 3, 9, 4).astype("u1"))
    rasterio.shutil.copy(scene, "scene.vrt", "VRT")
    band = (
        '<VRTRasterBand dataType="Byte" band="4"><Description>SCL</Description><SimpleSource>'
        '<SourceFilename relativeToVRT="1">scl.tif</SourceFilename></SimpleSource></VRTRasterBand>'
    )
    vrt = Path("scene.vrt")
    vrt.write_text(vrt.read_text().replace("</VRTDataset>", band + "</VRTDataset>"))
    assert np.array_equal(map_of(vrt) == 0, truth == 3)


def test_no_scene_is_left_open_for_rasterio_to_complain_of_when_python_ends(scene):
    script = (
        "import atexit, psutil, sys\n"
        "def count(): print(sum(f.path == sys.argv[1] for f in psutil.Process().open_files()))\n"
        "atexit.register(count)\n"
        "from rsmap.scene.file_raster import FileRaster\n"
        "FileRaster(sys.argv[1]).header, count()"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, scene.resolve()], text=True)
    assert printed.split() == ["1", "0"]
