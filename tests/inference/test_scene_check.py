import json
from pathlib import Path

import numpy as np
import pytest
from affine import Affine
from helpers import (
    CORNER,
    FIELD,
    FOREST,
    TOWN,
    WHITE,
    colour_weights,
    rgb_image,
    weights_info,
    write_raster,
    write_scene,
)

from rsmap.core.errors import SceneError
from rsmap.core.scaling import Scaling
from rsmap.inference.ndwi import RGB_IMAGE, water_evidence
from rsmap.models.weights.colour_range import colour_table
from rsmap.models.weights.file import COLOUR_TABLE, write_weights


@pytest.fixture
def rural():
    """Weights that have seen forest and fields."""
    table = colour_table(rgb_image(np.full((224, 224), code)) for code in (FOREST, FIELD))
    write_weights(Path("rural"), weights_info(), {COLOUR_TABLE: table}, int8=True)
    return "rural"


def test_a_result_says_when_its_ground_is_out_of_distribution(classify, rural, command, caplog):
    codes = np.full((224, 224), FOREST)
    assert classify(write_scene("known.tif", codes), weights=rural).warnings == []
    codes[:, 96:] = TOWN
    strange = write_scene("strange.tif", codes)
    report = json.loads(command("classify", strange, "--weights", rural, "--json")[1])
    (warning,) = report["warnings"]
    assert warning.startswith("57% of the mapped ground is unlike anything")
    assert caplog.text.count(warning) == 1
    assert all(warning in Path(report["files"][role]).read_text() for role in ("item", "report"))


def test_only_the_area_of_interest_is_judged_and_shown(classify, rural):
    codes = np.full((500, 700), TOWN)
    codes[192:256, 192:256] = FOREST
    scene = write_scene("scene.tif", codes)
    wood = classify(scene, weights=rural, aoi="501920,5497440,502560,5498080", block_size=1)
    assert wood.warnings == []
    assert max(wood.summary.overview.shape) <= 68
    assert (wood.summary.overview[3] == FOREST).mean() > 0.8
    town = classify(scene, weights=rural, aoi="502600,5497440,502900,5498080")
    assert town.warnings[0].startswith("100%")


def test_an_rgb_images_near_infrared_tells_lakes_from_bare_fields_and_shadow():
    lake, bare, shadow, crop = np.array([[95, 20], [150, 115], [48, 32], [95, 190]], "f4") / 255
    steps = water_evidence(*np.stack([lake, bare, shadow, crop]).T, RGB_IMAGE)
    assert steps[0] == 32
    assert steps[1] < -16
    assert steps[2] == 0
    assert steps[3] == -32


def test_weights_of_any_stretch_take_rgb_images_and_reflectance_alike(
    map_of, network, expected, truth
):
    scaling = Scaling(white=WHITE, mean=(0, 0, 0), std=(1, 1, 1), any_stretch=True)
    satellite = colour_weights(Path("satellite"), scaling=scaling)
    found = map_of(write_raster("s.tif", rgb_image(truth)), weights=satellite)
    assert (found == expected).mean() > 0.999
    coarse = write_raster("l.tif", rgb_image(truth), transform=CORNER @ Affine.scale(3))
    with pytest.raises(SceneError, match="--scale"):
        map_of(coarse, weights=satellite)

    flown = colour_weights(Path("flown"), scaling=scaling.model_copy(update={"white": None}))
    network.chips.clear()
    map_of(write_scene("r.tif", np.full((50, 50), FIELD)), weights=flown)
    # 255 (reflectance / 0.4) ** (1 / 1.7)
    assert network.chips[0][:, 0, 0].tolist() == [154, 129, 122]
