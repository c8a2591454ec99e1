"""The report and a batch's index, in a real browser: Chromium on the PATH, or RSMAP_BROWSER."""

import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import CLASSES, FOREST, colour_weights, landscape, write_scene
from PIL import Image

BROWSER = shutil.which(os.environ.get("RSMAP_BROWSER", "chromium"))
HOSTILE = "<b>&</script><img src=x>"


@pytest.fixture
def page():
    if not BROWSER:
        pytest.skip("no Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver, driver.chromium.launch(executable_path=BROWSER) as browser:
        page, errors, fetched = browser.new_page(offline=True), [], []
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
