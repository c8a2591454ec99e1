"""Several dates of one place, to one map."""

import json
import tracemalloc
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas
import pytest
import rasterio
import rioxarray
import xarray
from affine import Affine
from helpers import (
    CLASSES,
    CORNER,
    FIELD,
    FOREST,
    PIXEL_HEAD,
    RGBN,
    TOWN,
    UTM,
    WATER,
    colour_weights,
    counts,
    finding,
    landscape,
    matches,
    read,
    shifted,
    write_raster,
    write_scene,
)
from rasterio.vrt import WarpedVRT

import rsmap
from rsmap.core.class_groups import Grouping
from rsmap.core.errors import OptionError, SceneError
from rsmap.core.legend import LandClass
from rsmap.inference.observation import CLEAR, HAZY, SOIL
from rsmap.inference.sums import HELD_BYTES
from rsmap.inference.tally import Compositor

NAMES = "trees", "grass", "crops", "bare", "snow_ice"
WHITE = 6000


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return colour_weights(tmp_path_factory.mktemp("weights") / "pixel.safetensors", **PIXEL_HEAD)


def named(*names):
    return tuple(LandClass(name=name, colour="#000000") for name in names)


def combined(*dates):
    """The class and confidence of one pixel, from each date's per cent by class."""
    compositor = Compositor(NAMES, Grouping(named(*NAMES)))
    tally = compositor.empty((1, 1), len(dates))
    for date in dates:
        values = [*(date.get(name, 0) for name in NAMES), date.get("rank", CLEAR)]
        compositor.add(tally, np.s_[:, :], np.array(values, np.uint8)[:, None, None])
    (codes, confidence), count = compositor.combined(tally)
    return NAMES[codes.item() - 1], confidence.item(), count.item()


def test_probabilities_are_combined_and_not_votes():
    dates = [{"trees": 51, "grass": 49}] * 2 + [{"trees": 3, "grass": 97}]
    assert {combined(*order) for order in permutations(dates)} == {("grass", 65, 3)}


def test_a_hazy_date_counts_only_where_none_is_clear():
    hazy, clear = {"bare": 99, "rank": HAZY}, {"trees": 60, "grass": 40}
    assert combined(hazy, clear, hazy) == combined(clear, hazy) == ("trees", 60, 1)
    assert combined(hazy, hazy) == ("bare", 99, 2)


def test_ground_that_is_bare_and_then_green_is_a_crop():
    bare, green = {"bare": 90, "crops": 10}, {"grass": 90, "crops": 10}
    tilled = {"crops": 80, "grass": 20, "rank": CLEAR | SOIL}
    assert combined(bare, green)[:2] == ("crops", 100)
    assert combined(bare, *[green] * 5)[0] == combined(tilled, green, green)[0] == "crops"
    assert combined(bare, *[green] * 30)[0] == "grass"
    assert combined(bare, {"trees": 95, "grass": 5})[0] == "trees"
    sparse = {"bare": 52, "grass": 48}
    assert combined(sparse, sparse, sparse) == ("bare", 52, 3)


def test_snow_hides_nothing_and_lasting_snow_stays():
    snow, grass = {"snow_ice": 95, "bare": 5}, {"grass": 70, "trees": 30}
    assert combined(snow, snow, grass, snow) == ("grass", 70, 1)
    assert combined(snow, snow) == ("snow_ice", 95, 2)


def date(path, codes, cloud=np.s_[:0], **settings):
    pixels = counts(codes, 4)
    pixels[:, *np.index_exp[cloud]] = WHITE
    return write_raster(path, pixels, names=RGBN, scale=1e-4, **settings)


def cloudy_dates(truth):
    return [
        date("in/s_20240501.tif", truth, np.s_[:, :150]),
        date("in/s_20240701.tif", truth, np.s_[:, 250:]),
    ]


def test_each_date_fills_the_others_cloud(command, network, weights, truth):
    status, out, _ = command(
        "classify", *cloudy_dates(truth), "--weights", weights, "--probabilities", "--json"
    )
    files = json.loads(out)["files"]
    assert (status, json.loads(out)["warnings"]) == (0, [])
    assert np.array_equal(read(files["landcover"]), truth)
    count = (read(files["count"]) * (truth <= FIELD)).max(0)  # the others look hazy or shaded
    assert count.tolist() == [1] * 160 + [2] * 80 + [1] * 160  # a cloud's edge is in doubt too
    with rasterio.open(files["probabilities"]) as file:
        assert np.array_equal(file.read().max(0), read(files["confidence"]))
    stated = json.loads(Path(files["item"]).read_text())["properties"]
    assert (stated["start_datetime"][:10], stated["end_datetime"][:10]) == (
        "2024-05-01",
        "2024-07-01",
    )
    assert "s_20240701.tif" in Path(files["report"]).read_text()


def test_haze_and_shadow_do_not_count(classify):
    forest = np.full((60, 300), FOREST)
    spoilt = counts(forest, 4)
    spoilt[:, :, :20] = WHITE
    spoilt[:, :, 50:80] = counts(np.full((60, 30), WATER), 4)
    spoilt[:3, :, 200:] += 1500
    for name in "ab":
        write_raster(f"in/{name}.tif", spoilt, names=RGBN, scale=1e-4)
    assert {WATER, TOWN} < set(np.unique(classify("in").landcover))
    date("in/c.tif", forest)
    result = classify("in")
    assert (result.landcover == FOREST).all()
    assert result.count[0, [10, 60, 150, 250]].to_numpy().tolist() == [1, 1, 3, 1]


def test_ground_that_no_date_sees_is_cloud_and_is_warned_of(classify, truth):
    result = classify([date(f"{name}.tif", truth, np.s_[:30]) for name in "ab"])
    assert result.areas().set_index("class_name").area_ha["cloud"] == pytest.approx(120, 1e-2)
    assert not result.count[:30].any()
    assert result.warnings[0].startswith("10% of the ground is under cloud")


@pytest.mark.parametrize("head", [PIXEL_HEAD, {}])
def test_dates_may_differ_in_grid_and_scaling(classify, head):
    truth = landscape(330, 1140, size=90)
    date("in/fine.tif", truth[:, :600])
    coarse = counts(truth[1::3, 1::3], 4) + np.uint16(1000)
    thirty = {"transform": CORNER @ Affine.scale(3), "scale": 1e-4, "offset": -0.1}
    write_raster("in/coarse.tif", coarse[:, :, :300], names=RGBN, **thirty)
    with rasterio.open(date("whole.tif", truth)) as file, WarpedVRT(file, crs=4326) as turned:
        settings = {"crs": turned.crs, "transform": turned.transform, "scale": 1e-4}
        write_raster("in/degrees.tif", turned.read(), names=RGBN, **settings)
    whole = 500_000, 5_496_700, 511_400, 5_500_000
    result = classify("in", weights=colour_weights(Path("w"), **head), aoi=whole)
    assert (result.landcover.rio.crs, result.landcover.rio.transform()) == (UTM, CORNER)
    assert matches(result.landcover.to_numpy()[2:-2, 2:-2], truth[2:-2, 2:-2], margin=20)
    assert result.count[150, [300, 750, 1100]].to_numpy().tolist() == [3, 2, 1]


def test_a_flipped_date_is_put_right(map_of, truth):
    south_up = CORNER @ Affine(1, 0, 0, 0, -1, len(truth))
    date("in/a.tif", truth[::-1], np.s_[:, :200], transform=south_up)
    date("in/b.tif", truth[::-1], np.s_[:, 200:], transform=south_up)
    assert np.array_equal(map_of("in"), truth[::-1])


def cube_of(paths):
    times = pandas.date_range("2024-05-01", periods=len(paths), freq="MS", name="time")
    return xarray.concat([rioxarray.open_rasterio(path) for path in paths], times)


def test_a_time_axis_or_a_list_of_arrays_gives_the_same_map(classify, map_of, truth):
    cube = cube_of(cloudy_dates(truth))
    variables = cube.assign_coords(band=list(RGBN)).drop_attrs(deep=False).to_dataset("band")
    variables.rio.write_crs(UTM).to_netcdf("cube.nc")
    for source in (cube, cube.transpose("band", "y", "x", "time"), list(cube), "cube.nc"):
        assert np.array_equal(map_of(source, scale=1e-4), truth)
    for source in (cube, "cube.nc"):
        dates = finding(classify(source, scale=1e-4).findings, "dates")
        assert dates.startswith("2, 2024-05-01 to 2024-06-01")
    with pytest.raises(SceneError, match="0 dates"):
        classify(cube[:0])


def test_dates_choose_among_a_folders_scenes_and_an_arrays_steps(classify, truth):
    forest = np.full_like(truth, FOREST)
    paths = [*cloudy_dates(truth), date("in/s_20240801.tif", forest)]
    result = classify(Path("in").glob("*.tif"), dates="2024-05/2024-07")
    assert result.stem == "s_20240501_20240731"
    assert np.array_equal(result.landcover, truth)
    for cube in (cube_of(paths), cube_of(paths)[2]):
        assert np.array_equal(classify(cube, dates="2024-07/..", scale=1e-4).landcover, forest)
    with pytest.raises(SceneError, match="run from 2024-05-01 to 2024-08-01"):
        classify("in", dates=2023)
    date("in/other.tif", truth)
    with pytest.raises(SceneError, match=r"other\.tif, which has no date"):
        classify("in", dates=2024)


def test_a_batch_does_not_take_a_time_axis_for_tiles(batch, truth):
    cube_of(cloudy_dates(truth)).drop_attrs(deep=False).to_dataset("band").rename(
        dict(enumerate(RGBN, 1))
    ).rio.write_crs(UTM).to_netcdf("cube.nc")
    assert "has a time axis" in batch("cube.nc").failed[0].cause


def test_a_date_whose_scaling_cloud_hides_is_left_out(classify, truth):
    write_raster("in/clear.tif", counts(truth, 4), names=RGBN)
    write_raster("in/white.tif", np.full((4, *truth.shape), WHITE, np.uint16), names=RGBN)
    result = classify("in")
    assert np.array_equal(result.landcover, truth)
    assert "1 of 2 dates are left out" in result.warnings[0]
    Path("in/damaged.tif").write_bytes(Path("in/clear.tif").read_bytes()[:5000])
    with pytest.raises(SceneError, match=r"damaged\.tif is damaged"):
        classify("in")


def test_an_area_of_interest_cuts_the_map_and_the_work_down(classify, network):
    truth = landscape(100, 2000)
    date("in/a.tif", truth), date("in/b.tif", truth), date("in/c.tif", truth[:, :500])
    result = classify("in", aoi="510000,5499200,512000,5499900")
    assert np.array_equal(result.landcover, truth[10:80, 1000:1200])
    assert len(network.chips) == 2


def test_other_places_and_other_legends_are_refused(network, truth):
    date("a.tif", truth), date("b.tif", truth), date("far.tif", truth, transform=shifted(20))
    with pytest.raises(SceneError, match="not dates of one place"):
        rsmap.classify(["a.tif", "b.tif", "far.tif"])
    aerial = np.random.default_rng(0).integers(1, 255, (3, 300, 300), np.uint8)
    write_raster("photo.tif", aerial, transform=CORNER @ Affine.scale(0.1))
    with pytest.raises(SceneError, match="One map has one legend"):
        rsmap.classify(["a.tif", "photo.tif"])
    with pytest.raises(OptionError, match="several dates"):
        _ = rsmap.classify("a.tif").count


@pytest.mark.parametrize("head", [PIXEL_HEAD, {}])
@pytest.mark.parametrize("reclass", [None, "ipcc"])
def test_a_batch_gives_the_same_composite(classify, batch, head, reclass):
    """The network's four classes are here grass, bare, crops and water."""
    classes = (*named("grass", "bare", "crops"), CLASSES[3])
    options = {"weights": colour_weights(Path("w"), classes=classes, **head), "reclass": reclass}
    spring, summer = landscape(120, 160, 60), landscape(120, 160, 60, seed=1)
    date("in/a.tif", spring, np.s_[:20]), date("in/b.tif", summer), date("in/c.tif", summer)
    own, mosaic = classify("in", **options).save("own"), batch("in", **options).maps[0]
    for layer in ("landcover", "confidence", "count"):
        assert np.array_equal(read(mosaic.replace("_landcover", f"_{layer}")), read(own[layer]))
    sown = read(mosaic)[40:][((spring == FIELD) & (summer == FOREST))[40:]]
    assert np.bincount(sown).argmax() == (2 if reclass else 3)


@pytest.mark.parametrize("held", [0, HELD_BYTES])
def test_an_interrupted_run_counts_no_date_twice(classify, truth, monkeypatch, held):
    monkeypatch.setattr("rsmap.inference.sums.HELD_BYTES", held)
    seen = []

    def stop_once(_stage, done, _total):
        seen.append(done)
        if done == 2 and seen.count(2) == 3:  # the second date has just been added
            raise KeyboardInterrupt

    result = classify([date(f"{name}.tif", truth) for name in "abc"], progress=stop_once)
    with pytest.raises(KeyboardInterrupt):
        result.areas()
    assert (result.count == 3).all()


def test_memory_and_temporary_files_do_not_grow_with_the_dates(
    classify, network, tmp_path, monkeypatch
):
    monkeypatch.setattr("rsmap.inference.sums.HELD_BYTES", 0)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    dates = [write_scene(f"{number}.tif", landscape(448, 448)) for number in range(9)]

    def peaks(count):
        files = []

        def watch(*_):
            network.chips.clear()
            files.append(sum(path.suffix == "" for path in tmp_path.glob("rsmap-*/*")))

        result = classify(dates[:count], progress=watch)
        tracemalloc.start()
        result.areas()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak, max(files) - files[0]

    few, many = peaks(3), peaks(9)
    assert many[0] < 1.05 * few[0]
    assert many[1] <= few[1] + 2
