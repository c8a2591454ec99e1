"""`rsmap classify CATALOGUE --aoi --dates`, against servers on loopback."""

import json
import re
import zlib
from datetime import date, timedelta
from itertools import repeat
from pathlib import Path

import numpy as np
import pytest
import shapely
import tifffile
from helpers import (
    FOREST,
    PIXEL_HEAD,
    SPECTRA,
    colour_weights,
    finding,
    landscape,
    layer,
    read,
    statuses,
    write_scene,
)
from servers import SECRET
from stac_api import TEN_METRES, TWENTY_METRES, Catalogue

import rsmap
from rsmap.archive.date_choice import Goal
from rsmap.archive.views import View
from rsmap.core.choices import CATALOGUES
from rsmap.core.errors import OptionError, SceneError
from rsmap.io import planetary_computer

TRUTH = landscape(160, 240, 40)
BOX = "500400,5498800,501600,5499600,EPSG:32632"
INSIDE = np.s_[40:120, 40:160]
SUMMER = {"aoi": BOX, "dates": "2024-05/2024-09"}


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return colour_weights(tmp_path_factory.mktemp("weights") / "pixel.safetensors", **PIXEL_HEAD)


@pytest.fixture(autouse=True)
def _names_lead_to_loopback(api, monkeypatch):
    for name in CATALOGUES:
        monkeypatch.setitem(CATALOGUES, name, api.url)


@pytest.fixture
def catalogue(api, server):
    return Catalogue(api, server.url)


def days_of(findings):
    return [found.value[5:10] for found in findings if found.topic == "date"]


def test_a_place_and_dates_give_one_map(catalogue, server, command, network, weights):
    for day in ("04-20", "05-20", "07-10", "07-15", "07-20", "09-10"):
        catalogue.add(f"2024-{day}", TRUTH, np.s_[:, 200:], stated=40)
    catalogue.add("2024-06-05", TRUTH, INSIDE, stated=1)  # its one cloud is over the farm
    layer([shapely.box(40, 40, 160, 120)]).to_file("farm.gpkg")
    words = "earth-search", "--aoi", "farm.gpkg", "--dates", "2024-05/2024-09", "--json"
    status, out, notes = command("classify", *words, "--weights", weights)
    files = json.loads(out)["files"]
    assert (status, Path(files["landcover"]).parent.name) == (0, "farm_20240501_20240930_rsmap")
    assert np.array_equal(read(files["landcover"]), TRUTH[INSIDE])
    assert (read(files["count"]) == 3).all()
    assert "3 of 6 dates" in notes
    assert re.findall(r"2024-(\S+) S2B\S+ +\(100% of the area", notes) == [
        "05-20",
        "07-15",
        "09-10",
    ]
    assert [terms["collections"] for _, terms, _ in catalogue.api.asked] == [["sentinel-2-l2a"]] * 2
    asked = {request["path"] for request in server.take_requests()}
    assert {path[-7:-4] for path in asked} == {*TEN_METRES, *TWENTY_METRES, "SCL"}
    assert len([path for path in asked if "SCL" not in path]) == 3 * 9


def test_one_clear_date_is_enough_on_request_and_cloudy_ones_fill_each_other(catalogue, classify):
    catalogue.add("2024-05-10", TRUTH, np.s_[:, :100])
    catalogue.add("2024-06-10", TRUTH, np.s_[:, 100:])
    catalogue.add("2024-07-10", TRUTH, np.s_[:, 60:])
    result = classify(catalogue.api.url, **SUMMER, clear_dates=1)
    assert days_of(result.findings) == ["05-10", "06-10"]
    assert np.array_equal(result.landcover, TRUTH[INSIDE])
    catalogue.add("2024-08-10", TRUTH, stated=60)
    span = date(2024, 5, 1), date(2024, 9, 30)
    result = classify("Earth_Search", aoi=BOX, dates=span, clear_dates=1)
    assert days_of(result.findings) == ["08-10"]
    assert "08-10" not in days_of(classify("earth-search", **SUMMER, max_cloud=50).findings)


def test_tiles_of_one_day_are_one_date_and_an_older_version_is_not_read(catalogue, classify):
    catalogue.add("2024-06-10", TRUTH[:, :120])
    catalogue.add("2024-06-10", TRUTH[:, 80:], tile="32UPA", left=80)
    catalogue.describe("2024-06-10", (160, 120), tile="32UAA")
    result = classify("earth-search", **SUMMER)
    assert np.array_equal(result.landcover, TRUTH[INSIDE])
    assert (result.count == 1).all()
    assert not result.warnings


def test_the_planetary_computers_files_are_signed(api, server, classify, monkeypatch):
    catalogue = Catalogue(api, server.url, "planetary-computer")
    for month in range(5, 10):
        catalogue.add(f"2024-0{month}-10", TRUTH)
    monkeypatch.setattr(planetary_computer, "_tokens", {})
    monkeypatch.setattr(planetary_computer, "UNSIGNED_BLOB", re.compile(r".*/()(bands)/[^?]+"))
    monkeypatch.setenv("PC_SDK_SAS_URL", f"{server.url}/tokens")
    Path("bands/token").write_text(token := f"sp=r&sig={SECRET}")
    with pytest.raises(SceneError, match="gave no token"):
        classify("planetary-computer", **SUMMER)
    Path("tokens").mkdir()
    answer = {"msft:expiry": "2100-01-01T00:00:00Z", "token": token}
    Path("tokens/bands").write_text(json.dumps(answer))
    paths = classify("planetary-computer", **SUMMER).save("out")
    assert np.array_equal(read(paths["landcover"]), TRUTH[INSIDE])
    assert "value x 0.0001 - 0.1" in paths["item"].read_text()
    assert not any(SECRET.encode() in path.read_bytes() for path in paths.values())


def test_failures_are_tried_again_and_another_date_replaces_a_lost_one(catalogue, server, classify):
    items = [catalogue.add(f"2024-0{month}-10", TRUTH) for month in range(5, 10)]
    catalogue.errors = [503, None, 429]
    server.fail([500, "drop"])
    Path(f"bands/{items[2]['id']}_B04.tif").unlink()
    Path(f"bands/{items[0]['id']}_SCL.tif").unlink()
    result = classify("earth-search", **SUMMER)
    assert days_of(result.findings) == ["06-10", "08-10", "09-10"]
    assert np.array_equal(result.landcover, TRUTH[INSIDE])
    assert sorted(warning[:26] for warning in result.warnings) == [
        "2024-05-10 was passed over",
        "2024-07-10 was passed over",
    ]
    catalogue.errors = [None, *[502] * 5]  # half of the pages are no answer
    with pytest.raises(SceneError, match="502"):
        classify("earth-search", **SUMMER)


def test_too_little_clear_ground_is_said_plainly(catalogue, classify):
    with pytest.raises(SceneError, match=r"no Item.*longitude 9.00.*latitude 49.6.*--dates"):
        classify("earth-search", **SUMMER)
    catalogue.add("2024-06-10", TRUTH, np.s_[:])
    with pytest.raises(SceneError, match="None of the 1 dates"):
        classify("earth-search", **SUMMER)
    catalogue.add("2024-07-10", TRUTH[:, :100])
    result = classify("earth-search", **SUMMER)
    assert re.match("Only (49|50|51)% of the area is clear", result.warnings[0])
    assert result.areas().set_index("class_name").area_ha["nodata"] == pytest.approx(48, 1e-2)


def test_another_api_is_searched_for_sentinel_2_or_asks_for_a_collection(catalogue, api, classify):
    catalogue.describe("2024-06-01", TRUTH.shape)["collection"] = "sentinel-1-grd"
    catalogue.describe("2024-06-02", TRUTH.shape)["collection"] = "elevation"
    other = api.url.replace("127.0.0.1", "me@127.0.0.1")
    with pytest.raises(OptionError, match=r"--collection.*elevation, sentinel-1-grd"):
        classify(other, **SUMMER)
    catalogue.add("2024-06-03", TRUTH)["collection"] = "s2_l2a"
    assert "in s2_l2a of" in finding(classify(other, **SUMMER).findings, "search")


def test_items_with_no_mask_are_chosen_by_their_stated_cloud(catalogue, classify):
    for day, stated in (("05-10", 70), ("06-10", 2), ("07-10", 30)):
        assets = catalogue.add(f"2024-{day}", TRUTH, stated=stated)["assets"]
        del assets["scl"], assets["scl-jp2"]
    Path("saved.json").write_text(
        json.dumps({"type": "FeatureCollection", "features": catalogue.items})
    )
    findings = classify("saved.json", **SUMMER, clear_dates=1).findings
    assert re.match(
        "2024-06-10.*98% of the area is clear, by its stated", finding(findings, "date")
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs both --aoi and --dates"),
        ({"dates": "2024"}, "needs both --aoi and --dates"),
        ({"aoi": BOX, "dates": "05/06/2024"}, "year first"),
        ({"aoi": "0,40,12,50", "dates": 2024}, "km across"),
        ({"aoi": "500400,5498800,501600,5499600", "dates": 2024}, "EPSG"),
        ({"aoi": shapely.Point(9, 49), "dates": 2024}, "Buffer any points"),
        (SUMMER | {"clear_dates": 0}, "from 1 to"),
        (SUMMER | {"clear_dates": 2.5}, "from 1 to"),
    ],
)
def test_a_bad_search_is_refused_before_any_request(catalogue, options, message):
    with pytest.raises(OptionError, match=message):
        rsmap.classify("earth-search", **options)
    assert not catalogue.api.asked


def test_an_api_is_not_taken_for_a_scene_nor_a_scene_for_an_api(catalogue, server, classify):
    with pytest.raises(OptionError, match="guide a search"):
        classify(write_scene("a.tif", TRUTH), **SUMMER, max_cloud=20)
    with pytest.raises(OptionError, match="nor is it earth-search or"):
        classify("earthserch", **SUMMER)
    Path("v1").write_text(json.dumps(catalogue.api.documents["/"]))
    with pytest.raises(SceneError, match="--aoi and --dates"):
        classify(f"{server.url}/v1", aoi=BOX)


def test_an_area_may_be_wkt_or_geojson_and_items_may_be_the_users_own(catalogue, classify):
    items = [catalogue.add(f"2024-0{month}-10", TRUTH, stated="5") for month in (4, 5, 6)]
    farm = layer([shapely.box(40, 40, 160, 120)]).to_crs(4326)
    for aoi in (farm.geometry[0].wkt, farm.__geo_interface__):
        result = classify("earth-search", aoi=aoi, dates="2024-05/2024-09")
        assert result.areas().area_ha.sum() == pytest.approx(96, 1e-2)
    result = classify(iter(json.loads(json.dumps(items))), **SUMMER)
    assert np.array_equal(result.landcover, TRUTH[INSIDE])
    assert (result.count == 2).all()


def test_a_batch_knows_the_names_too(catalogue, batch):
    catalogue.add("2024-06-10", TRUTH)
    Path("jobs").mkdir()
    Path("jobs/job.toml").write_text('sources = ["earth-search"]\ndates = "2024"')
    assert statuses(batch("jobs/job.toml")) == ["done"]


def test_dates_are_spread_over_the_time_and_none_is_taken_for_nothing():
    days = [date(2024, 1, 1) + timedelta(5 * step) for step in range(73)]
    goal, clear = Goal(3, days[0], days[-1]), np.ones(1000)
    chosen = goal.choose([View(day, (), clear) for day in days])
    assert [view.day.month for view in chosen] == [3, 6, 10]
    clear[:100] = 0  # cloud that never lifts
    assert len(goal.choose([View(day, (), clear) for day in days])) == 3


def write_full_size(path, side, block, pixels):
    """A band of a Sentinel-2 tile as Earth Search lays it out, with one block repeated."""
    size, packed = 109_800 / side, zlib.compress(pixels[:block, :block].tobytes(), 1)
    crs = 1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32632
    corner = 0, 0, 0, 500_000, 5_500_000, 0
    tags = [(33550, "d", 3, (size, size, 0)), (33922, "d", 6, corner), (34735, "H", 12, crs)]
    with tifffile.TiffWriter(path) as file:
        for level in range(5):
            length = -(-side // 2**level)
            layout = {"shape": (length, length), "tile": (block, block), "dtype": pixels.dtype}
            layout |= {"subfiletype": 1} if level else {"extratags": tags}
            file.write(repeat(packed, (-(-length // block)) ** 2), compression="zlib", **layout)


def test_a_search_for_a_hundredth_of_a_tile_reads_under_a_twentieth_of_it(
    catalogue, server, classify
):
    name = catalogue.describe("2024-06-10", (10980, 10980))["id"]
    noise = (np.random.default_rng(0).random((1024, 1024)) < 0.02).astype(np.uint16)
    levels = np.rint(SPECTRA[FOREST] * 1e4).astype(np.uint16)
    Path("bands").mkdir()
    for band, level in zip(TEN_METRES, levels, strict=True):
        write_full_size(f"bands/{name}_{band}.tif", 10980, 1024, level + noise)
    for band in TWENTY_METRES:
        write_full_size(f"bands/{name}_{band}.tif", 5490, 512, levels[1] + noise)
    write_full_size(f"bands/{name}_SCL.tif", 5490, 512, (4 + noise).astype(np.uint8))
    middle = "549410,5439610,560390,5450590,EPSG:32632"
    result = classify("earth-search", aoi=middle, dates="2024")
    assert result.landcover.shape == (1098, 1098)
    assert (result.landcover == FOREST).all()
    served = sum(request["bytes"] for request in server.take_requests())
    whole = sum(path.stat().st_size for path in Path("bands").iterdir())
    assert served < 0.05 * whole
