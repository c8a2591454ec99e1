"""A real QGIS opens the outputs. RSMAP_QGIS_PYTHON is the command of a Python that has it."""

import json
import subprocess
from pathlib import Path

import numpy as np
from helpers import (
    CLASSES,
    QGIS_PYTHON,
    colour_weights,
    headless_qgis,
    interior,
    landscape,
    needs_qgis,
    read,
    saved_map,
    write_scene,
)
from PIL import Image

import rsmap

NAMES = ["forêt & bois", "<b>field</b>", "=town", 'l\'eau "douce"']


pytestmark = needs_qgis


def opened(*layers):
    probe = [*QGIS_PYTHON, Path(__file__).with_name("qgis_probe.py"), "400", "300"]
    return json.loads(subprocess.check_output([*probe, *layers], env=headless_qgis(Path.cwd())))


def test_qgis_shows_change_and_a_form_for_check_points():
    before, after = (
        saved_map(name, np.full((300, 400), code, np.uint8)) for name, code in (("a", 3), ("b", 4))
    )
    files, sample = rsmap.change(before, after)[0], rsmap.sample(before, count=20)[0]
    change, patches, points = opened(files[0], files[-2], sample)
    assert patches["legend"] == {"304": change["legend"]["304"]}
    assert change["legend"]["304"][0] == "town to water"
    assert points["choices"][1:] == [land.name for land in CLASSES]
    assert points["hidden"] == ["stratum", "stratum_ha", "drawn_at"]
    red, green, _ = np.asarray(Image.open("a_sample.gpkg.png").convert("RGB"), int).T
    assert (red > green + 150).any()  # all are still to do
    assert not (green > red + 100).any()


def test_qgis_opens_a_mosaic_of_sheets_as_one_styled_layer(batch, monkeypatch):
    monkeypatch.setattr("rsmap.archive.mosaic.SHEET_TILES", 1)
    codes = landscape(900, 1200, size=200)
    (mosaic,) = batch(write_scene("scene.tif", codes), polygons=False).maps
    assert mosaic.endswith(".vrt")
    legend = {str(code): [land.name, land.colour] for code, land in enumerate(CLASSES, 1)}
    assert opened(mosaic) == [{"legend": legend, "crs": "EPSG:32632"}]
    drawn = np.asarray(Image.open(f"{mosaic}.png").convert("RGB"))
    colours = np.array([land.rgb for land in CLASSES])[codes[1::3, 1::3] - 1]
    assert (drawn == colours).all(-1).mean() > 0.9


def test_qgis_shows_names_and_colours_with_no_clicks(classify, scene, tmp_path):
    classes = [
        land.model_copy(update={"name": name}) for land, name in zip(CLASSES, NAMES, strict=True)
    ]
    result = classify(scene, weights=colour_weights(tmp_path / "w", classes=classes))
    styled, bare = result.save("styled"), result.save("bare", polygon_format="fgb")
    bare["style"].unlink()  # the attribute table alone must do too
    layers = [str(paths[role]) for paths in (styled, bare) for role in ("landcover", "polygons")]

    legend = {str(code): [land.name, land.colour] for code, land in enumerate(classes, 1)}
    assert opened(*layers) == [{"legend": legend, "crs": "EPSG:32632"}] * 4
    codes = read(styled["landcover"])
    colours, inside = np.array([land.rgb for land in classes])[codes - 1], interior(codes, 3)
    for layer in layers:
        drawn = np.asarray(Image.open(f"{layer}.png").convert("RGB"))
        assert (drawn == colours).all(-1)[inside].mean() > 0.995
