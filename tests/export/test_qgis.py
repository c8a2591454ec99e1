"""A real QGIS opens the outputs. RSMAP_QGIS_PYTHON is the command of a Python that has it."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import CLASSES, colour_weights, interior, read
from PIL import Image

QGIS_PYTHON = os.environ.get("RSMAP_QGIS_PYTHON")
NAMES = ["forêt & bois", "<b>field</b>", "=town", 'l\'eau "douce"']


@pytest.mark.skipif(not QGIS_PYTHON, reason="RSMAP_QGIS_PYTHON is not set")
def test_qgis_shows_names_and_colours_with_no_clicks(classify, scene, tmp_path):
    classes = [
        land.model_copy(update={"name": name}) for land, name in zip(CLASSES, NAMES, strict=True)
    ]
    result = classify(scene, weights=colour_weights(tmp_path / "w", classes=classes))
    styled, bare = result.save("styled"), result.save("bare", polygon_format="fgb")
    bare["style"].unlink()  # the attribute table alone must do too
    layers = [str(paths[role]) for paths in (styled, bare) for role in ("landcover", "polygons")]

    probe = [*shlex.split(QGIS_PYTHON), Path(__file__).with_name("qgis_probe.py"), "400", "300"]
    headless = {"QT_QPA_PLATFORM": "offscreen", "QGIS_CUSTOM_CONFIG_PATH": str(tmp_path)}
    printed = subprocess.check_output([*probe, *layers], env=os.environ | headless)

    legend = {str(code): [land.name, land.colour] for code, land in enumerate(classes, 1)}
    assert json.loads(printed) == [{"legend": legend, "crs": "EPSG:32632"}] * 4
    codes = read(styled["landcover"])
    colours, inside = np.array([land.rgb for land in classes])[codes - 1], interior(codes, 3)
    for layer in layers:
        drawn = np.asarray(Image.open(f"{layer}.png").convert("RGB"))
        assert (drawn == colours).all(-1)[inside].mean() > 0.995
