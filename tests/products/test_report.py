"""The report and a batch's index, in a real browser: Chromium on the PATH, or RSMAP_BROWSER."""

import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
from helpers import (
    CLASSES,
    CORNER,
    FOREST,
    colour_weights,
    landscape,
    layer,
    shifted,
    statuses,
    write_scene,
)
from PIL import Image

import rsmap
from rsmap.core.errors import RsmapError

BROWSER = shutil.which(os.environ.get("RSMAP_BROWSER", "chromium"))
HOSTILE = "<b>&</script><img src=x>"


@pytest.fixture(scope="module")
def browser():
    if not BROWSER:
        pytest.skip("no Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver, driver.chromium.launch(executable_path=BROWSER) as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_page(offline=True) as page:
        errors, fetched = [], []
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: fetched.append(request.url))
        yield page
        assert errors == []
        assert all(url.startswith("data:") or url.endswith(".html") for url in fetched)


@pytest.fixture
def named():
    classes = [CLASSES[0].model_copy(update={"name": HOSTILE}), *CLASSES[1:]]
    return colour_weights(Path("w"), classes=classes, limits=("No <i>snow</i>.",))


def in_grey(page):
    return np.asarray(Image.open(io.BytesIO(page.locator("#view").screenshot())).convert("L"), int)


def share_in_colour(page, colour):
    shown = Image.open(io.BytesIO(page.locator("#view").screenshot())).convert("RGB")
    return (np.asarray(shown) == colour).all(-1).mean()


def test_the_swipe_moves_and_names_show_as_typed(page, classify, named):
    scene = write_scene("a&b.tif", np.full((200, 300), FOREST))
    page.goto(classify(scene, weights=named).save()["report"].absolute().as_uri())
    assert page.title() == "Land cover of a&b"
    assert page.locator(".areas td").all_inner_texts()[:3] == [HOSTILE, "600.48", "100.0%"]
    assert "No <i>snow</i>." in page.inner_text("ul")
    assert "reflectance = value x 0.0001" in page.inner_text("body")
    assert share_in_colour(page, CLASSES[0].rgb) == pytest.approx(0.5, abs=0.03)

    box = page.locator("#view").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 5, box["y"] + 50)
    page.mouse.up()
    assert share_in_colour(page, CLASSES[0].rgb) == pytest.approx(0.8, abs=0.03)
    page.press("#swipe", "Home")
    assert share_in_colour(page, CLASSES[0].rgb) > 0.97
    page.check("[value=confidence]")
    assert share_in_colour(page, CLASSES[0].rgb) == 0
    assert page.is_visible("#confidence")


def test_a_composite_shows_its_dates_and_where_they_were_used(page, classify):
    forest = np.full((200, 300), FOREST)
    write_scene("private/20240501.tif", forest)
    write_scene("private/20240701.tif", forest * (np.arange(300) < 75))
    report = classify(sorted(Path("private").iterdir())).save()["report"]
    page.goto(report.absolute().as_uri())
    assert "from 2 dates, 2024-05-01 to 2024-07-01" in page.inner_text("body")
    assert "20240701.tif" in page.inner_text("body")
    assert "private/" not in report.read_text()
    page.press("#swipe", "Home")
    page.check("[value=count]")
    assert page.is_visible("#scale")
    assert (in_grey(page) > 150).mean() == pytest.approx(0.25, abs=0.04)


def test_a_batchs_index_leads_to_each_report(page, batch, named):
    write_scene("in/a #1%.tif", landscape(60, 60))
    Path("in/b&c.tif").touch()
    batch("in", weights=named)
    page.goto(Path("out/index.html").absolute().as_uri())
    assert HOSTILE in page.inner_text(".areas")
    assert "b&c.tif is empty" in page.inner_text("body")
    assert page.evaluate("document.images[0].naturalWidth") == 60
    page.click("text=a #1%.tif")
    assert page.title() == "Land cover of a #1%"


def scale_bar(page):
    """Its label, and its length in the map's pixels."""
    bar = page.locator(".landcover .scale-bar")
    pixel = page.locator("#landcover").bounding_box()["width"] / page.evaluate(
        "document.getElementById('landcover').naturalWidth"
    )
    return bar.inner_text(), pytest.approx(bar.bounding_box()["width"] / pixel, rel=0.01)


def test_it_zooms_to_the_maps_own_pixels_and_the_scale_bar_follows(page, classify):
    codes = np.full((300, 1500), FOREST)
    codes[:, 1000:] = 4
    page.goto(classify(write_scene("scene.tif", codes)).save()["report"].absolute().as_uri())
    assert page.evaluate("document.getElementById('landcover').naturalWidth") == 1500
    assert scale_bar(page) == ("2 km", 200)
    page.press("#swipe", "Home")
    for _ in range(8):
        page.click("#zoom-in")
    assert page.locator("#landcover").bounding_box()["width"] > 20 * 1500
    assert scale_bar(page) == ("50 m", 5)
    page.click("#zoom-whole")
    box = page.locator("#view").bounding_box()
    for _ in range(2):
        page.mouse.dblclick(box["x"] + 0.9 * box["width"], box["y"] + box["height"] / 2)
    assert share_in_colour(page, CLASSES[3].rgb) > 0.95
    page.mouse.move(box["x"] + 0.1 * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.63 * box["width"], box["y"] + 50)
    page.mouse.up()
    assert share_in_colour(page, CLASSES[0].rgb) == pytest.approx(0.5, abs=0.04)


HALVES = [shapely.box(0, 0, 100, 200), shapely.box(100, 0, 300, 200)]


def test_measures_join_the_report_and_it_prints_whole(page, classify, named, command):
    classify(write_scene("scene.tif", np.full((200, 300), FOREST)), weights=named).save("out")
    layer(HALVES, id=[1, 2], name=[HOSTILE, "east"]).to_file("zones.gpkg")
    points = shapely.points(np.arange(10) + 0.5, 5.5)
    layer(points, **{"class": [HOSTILE] * 8 + ["water"] * 2}).to_file("check.gpkg")
    for _ in range(2):
        command("areas", "out", "--zones", "zones.gpkg", "--overwrite")
        command("assess", "out", "check.gpkg", "--probability-sample", "--overwrite")
    page.goto(Path("out/scene_report.html").absolute().as_uri())

    def cells(table):
        return [row.locator("th, td").all_inner_texts() for row in page.locator(table).all()]

    assert [row[:4] for row in cells("#zones tr")] == [
        ["name", HOSTILE, "unmapped", "total"],
        [HOSTILE, "200.16", "0.00", "200.16"],
        ["east", "400.32", "0.00", "400.32"],
        ["sum of all zones", "600.48", "0.00", "600.48"],
    ]
    assert cells("#confusion tr")[1:] == [[HOSTILE, "8", "0"], ["water", "2", "0"]]
    assert cells("#accuracy tr")[1][-2:] == ["600.48", "480.38 ± 156.93"]
    assert "has not been measured" not in page.content()

    page.set_viewport_size({"width": 680, "height": 1000})  # A4 within its margins
    page.emulate_media(media="print")
    scene, landcover = (page.locator(name).bounding_box() for name in ("#scene", "#landcover"))
    assert scene["x"] + scene["width"] < landcover["x"]
    assert share_in_colour(page, CLASSES[0].rgb) == pytest.approx(0.48, abs=0.03)
    assert not page.is_visible("#swipe")
    assert page.evaluate("document.documentElement.scrollWidth") <= 680


def test_added_figures_are_no_edit_and_an_edit_is_kept(classify, scene, caplog):
    report, zones = classify(scene).save("out")["report"], layer(HALVES, name=["west", "east"])
    rsmap.zone_areas("out", zones).save()
    stale = rsmap.zone_areas("out", zones)
    classify(scene, min_area=50).save("out", overwrite=True)
    stale.save(overwrite=True)
    assert "west" not in report.read_text("utf-8")
    assert not Path("out/edited").exists()

    rsmap.zone_areas("out", zones).save(overwrite=True)
    report.write_bytes(edited := report.read_bytes().replace(b">west<", b">West Farm<"))
    rsmap.zone_areas("out", zones).save(overwrite=True)
    assert "were not added" in caplog.text
    classify(scene).save("out", overwrite=True)
    assert next(Path("out/edited").glob("*/*.html")).read_bytes() == edited


def test_a_mosaic_has_a_report_with_its_scenes_imagery(page, batch):
    write_scene("in/a.tif", np.full((60, 60), FOREST))
    write_scene("in/b.tif", np.full((60, 60), 3), transform=shifted(1, 120))
    mosaic = batch("in").maps[0]
    rsmap.zone_areas(mosaic, layer([shapely.box(0, 0, 30, 30)], name=["farm"])).save()
    assert statuses(batch("in")) == ["done", "done"]
    page.goto(Path("out/index.html").absolute().as_uri())
    page.click("h2 a")
    assert "farm\t9.01" in page.inner_text("#zones")
    assert share_in_colour(page, CLASSES[2].rgb) == pytest.approx(1 / 3, abs=0.03)
    page.press("#swipe", "End")
    shown = in_grey(page)
    forest, gap, town = shown[len(shown) // 2, np.arange(1, 6, 2) * shown.shape[1] // 6]
    assert forest < town < gap


def test_a_change_has_a_swipe_a_chart_and_leads_to_its_largest_patch(page, classify, named):
    codes = np.full((200, 300), FOREST)
    after = classify(write_scene("july.tif", codes), weights=named)
    codes[120:184, 200:280] = 3
    upside_down = CORNER @ CORNER.translation(0, 200) @ CORNER.scale(1, -1)
    before = classify(write_scene("june.tif", codes[::-1], transform=upside_down), weights=named)
    files, rows = rsmap.change(before, after)
    page.goto(files[-1].absolute().as_uri())
    assert page.title() == "Change from june to july"
    assert page.locator("#chart text").all_text_contents()[:2] == [
        f"town to {HOSTILE}",
        f"{rows[0].area_ha:.2f} ha",
    ]
    page.uncheck("#overlay")
    page.check("[name=layer][value=landcover]")
    assert share_in_colour(page, CLASSES[2].rgb) == 0
    page.press("#swipe", "End")
    assert share_in_colour(page, CLASSES[2].rgb) == pytest.approx(64 * 80 / 60_000, abs=0.01)
    page.check("[value=imagery]")
    shown = in_grey(page)
    height, width = shown.shape
    assert shown[height * 3 // 4, width * 4 // 5] > shown[height // 4, width * 4 // 5] + 50
    page.click("#largest button >> nth=0")
    assert page.locator("#scene-before").bounding_box()["width"] > 1.05 * width


def test_a_result_is_taken_wherever_a_map_is(classify, scene, network):
    result, zones = classify(scene), layer(HALVES, name=["west", "east"])
    early = result.save("early")
    chips = len(network.chips)
    assert rsmap.zone_areas(result, zones).rows() == rsmap.zone_areas("early", zones).rows()
    assert rsmap.sample(result, count=20) == rsmap.sample("early", count=20, overwrite=True)
    assert {row.status for row in rsmap.change(result, result)[1]} == {"unchanged"}
    assert rsmap.assess("early", result).overall_accuracy == 1
    rsmap.assess(result, "early").save()
    late = result.save("late")
    rsmap.zone_areas(result, zones).save()
    for text in (
        *(own["report"].read_text("utf-8") for own in (early, late)),
        result._repr_html_(),
    ):
        assert "Confusion matrix" in text
        assert "Hectares by zone" in text
    assert len(network.chips) == chips
    assert Path("scene_zones.csv").exists()
    assert not Path("scene_rsmap").exists()
    with pytest.raises(RsmapError, match="not a DataArray"):
        rsmap.sample(result.landcover)


def test_a_reports_images_do_not_grow_with_the_scene(classify):
    codes = landscape(300, 3000)
    result = classify(write_scene("scene.tif", codes), block_size=3)
    overview = result.summary.overview
    assert overview.shape == (5, 100, 1000)
    assert np.array_equal(overview[3], result.landcover[::3, ::3])
    assert np.array_equal(overview[0] < 50, codes[::3, ::3] == 4)  # water is darkest in red


def test_a_notebook_shows_a_small_result_and_does_not_start_a_large_one(
    classify, scene, network, monkeypatch
):
    assert "Land cover of scene" in classify(scene)._repr_html_()
    monkeypatch.setattr("rsmap.products.result.SHOWN_AT_ONCE", 1)
    network.chips.clear()
    assert (classify(scene)._repr_html_(), network.chips) == (None, [])
