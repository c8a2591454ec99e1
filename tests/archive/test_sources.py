import shutil
from pathlib import Path

import numpy as np
import pandas
import pyogrio
import pytest
import rasterio.shutil
from helpers import counts, landscape, read, saved_map, shifted, statuses, write_raster, write_scene
from PIL import Image
from products import BANDS, landsat_product, safe_product

import rsmap
from rsmap.archive.entry import unsigned
from rsmap.archive.filters import Filters
from rsmap.archive.sources import find_scenes
from rsmap.core.errors import OptionError, SceneError


def stems(*sources, mosaic=False):
    return sorted(entry.stem for entry in find_scenes(map(str, sources), Filters(), mosaic))


@pytest.fixture
def scenes():
    for name in ("in/a.tif", "in/deep/b b.tif"):
        write_scene(name, landscape(40, 40))


def test_a_product_or_a_set_of_band_files_is_one_scene(batch, map_of, truth):
    Path("in/flat").mkdir(parents=True)
    products = {}
    for craft in (7, 8):
        name = landsat_product(truth, craft, "L1TP" if craft == 8 else "L2SP")
        shutil.copytree(name, "in/flat", dirs_exist_ok=True)
        products[name] = name
    zipped, safe = safe_product(truth, "1C", "05.00"), safe_product(truth, "2A", "05.00")
    products[zipped.stem] = shutil.make_archive(f"in/{zipped}", "zip", ".", zipped)
    products[safe.stem] = shutil.move(safe, "in")
    for name, band in zip(BANDS, counts(truth, 4), strict=True):
        write_raster(f"in/farm/{name}.tif", band)
    products["farm"] = "in/farm"
    write_raster("in/farm/parcels.tif", truth)
    Image.new("RGB", (9, 9)).save("in/holiday.jpg")
    archive = batch("in", merge=False, polygons=False)
    assert statuses(archive) == ["done"] * 5
    for name, source in products.items():
        (path,) = Path("out").glob(f"{name}*/*_landcover.tif")
        assert np.array_equal(read(path), map_of(source))

    mtl = next(Path("in/flat").glob("LC08*MTL.txt"))
    mtl.write_text(mtl.read_text().replace("30.0", "31.0"))
    again = batch("in", merge=False, polygons=False)
    assert [row.folder[:4] for row in again.rows if row.is_new] == ["LC08"]
    assert stems(*Path("in/flat").iterdir()) == stems("in/*/*_MTL.txt") == stems("in/flat")


def test_a_scene_is_not_lost_to_a_word_in_its_name(truth):
    for name in ("B04", "B03", "B02"):
        write_raster(f"in/Michigan_Thumb_2022/{name}.tif", truth)
    for name in ("Westcity", "Main_ST_2020", "TCI"):
        write_scene(f"in/Michigan_Thumb_2022/{name}.tif", truth)
    assert stems("in") == ["Main_ST_2020", "Michigan_Thumb_2022", "Westcity"]
    rasterio.shutil.copy("in/Michigan_Thumb_2022/Westcity.tif", "in/whole.vrt", "VRT")
    assert stems("in") == ["Main_ST_2020", "Michigan_Thumb_2022", "whole"]


def test_globs_links_repeats_and_mosaics(scenes):
    Path("in/loop").symlink_to(Path("in").absolute())
    write_scene("elsewhere/c.tif", landscape(40, 40))
    Path("in/linked").symlink_to(Path("elsewhere").absolute())
    assert stems("in", "in/a.tif", "./in/../in/deep") == ["a", "b b", "c"]
    assert stems("in/*.tif") == ["a"]
    assert stems("in/deep", "elsewhere", mosaic=True) == ["deep", "elsewhere"]
    Path("empty").mkdir()
    for source, message in (
        ("gone", "does not exist"),
        ("*.jp2", "No file"),
        ("empty", "no raster"),
    ):
        with pytest.raises(SceneError, match=message):
            stems(source)


@pytest.mark.parametrize(
    "text",
    [
        "a.tif\ndeep/b b.tif",
        "Path\na.tif\n# source\ndeep/",
        "scene,path\nfirst,a.tif\nsecond,deep",
        '\ufeff# spring\r\n\r\n "a.tif" \r\nin/deep/*.tif;\r\n',
        "My scenes\n\nDate;Path\n2024;a.tif\n;\n2023;deep\n",
    ],
)
def test_a_list_file_as_people_save_it(scenes, text):
    Path("in/list.csv").write_text(text, "utf-8")
    assert stems("in/list.csv") == ["a", "b b"]


def test_a_missing_scene_in_a_list_fails_alone(batch, scenes):
    Path("list.txt").write_text("in/a.tif\nin/gone.tif\n")
    archive = batch("list.txt")
    assert statuses(archive) == ["done", "failed"]
    assert "does not exist" in archive.failed[0].cause


def test_a_job_file_gives_paths_from_its_own_folder_and_yields_to_the_command(
    command, network, weights, scenes
):
    shutil.copy(weights, "in/w.safetensors")
    Path("in/job.toml").write_text(
        'Source = "deep"\noutput = "maps"\nweights = "w.safetensors"\n'
        'polygon-format = "FGB"\nmin_area = 1\nno_merge = true'
    )
    assert command("batch", "in/job.toml")[0] == 0
    assert [path.name for path in Path("in/maps").glob("*/*.fgb")] == ["b b_polygons.fgb"]
    assert command("batch", "in/job.toml", "-o", "other", "--polygon-format", "gpkg")[0] == 0
    assert len(list(Path("other").glob("*/*.gpkg"))) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('sources = ["in"]\nmax_clouds = 5', "Is it max_cloud?"),
        ('sources = ["in"]\nworkers = "many"', "invalid at workers"),
        ('output = "out"', "needs a line"),
        ("sources = in", "not TOML"),
    ],
)
def test_an_invalid_job_file_names_its_error(text, message):
    Path("job.toml").write_text(text)
    with pytest.raises(OptionError, match=message):
        rsmap.batch("job.toml")


def test_a_signature_is_no_part_of_a_url_but_other_queries_are():
    signed = "https://me:pw@host/get.tif?X-Amz-Signature=1&scene=7&sig=2&se=3&skoid=4&token=5"
    assert unsigned(signed) == "https://host/get.tif?scene=7"


def test_what_a_file_holds_decides_and_not_its_name(truth):
    names = ["site_landcover", "low_confidence", "the_thumb_2022", "a_udm_1", "QI_DATA/b", "c?d=e"]
    for name in names:
        write_scene(f"in/{name}.tif", truth)
    saved_map("in/old", truth)
    write_raster("in/x_udm2.tif", np.ones((8, 9, 9), np.uint8))
    expected = sorted(name.partition("?")[0].rpartition("/")[2] for name in names)
    assert stems("in") == stems(*Path("in").rglob("*.tif")) == expected
    assert len(stems(shutil.make_archive("packed", "zip", "in"))) == len(expected)


def test_a_preview_is_one_only_of_its_products_own_ground(truth):
    for name in ("B04", "B03", "B02"):
        write_raster(f"in/{name}.tif", truth)
    write_scene("in/visual.tif", truth)
    write_scene("in/visual_survey.tif", truth, transform=shifted(9))
    assert stems("in") == ["in", "visual_survey"]


def test_a_list_may_be_a_workbook_and_name_a_file_that_starts_as_a_comment(scenes):
    write_scene("in/#1.tif", landscape(40, 40))
    Path("in/list.txt").write_text("# spring\n#1.tif\na.tif")
    pyogrio.write_dataframe(pandas.DataFrame({"Path": ["#1.tif", "a.tif"]}), "in/list.xlsx")
    assert stems("in/list.txt") == stems("in/list.xlsx") == ["#1", "a"]
