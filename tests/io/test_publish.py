"""No command replaces an input or a user's file, and each replaces its own."""

import re
import shutil
from pathlib import Path

import pytest
import rasterio.shutil
import shapely
from helpers import class_folders, colour_weights, landscape, layer, saved_map, tiny_recipe

import rsmap
from rsmap.core.errors import OptionError, OutputError
from rsmap.io.publish import input_files, move_into_place
from rsmap.training.curves import check_curves_free, write_curves

WRITERS = {
    "areas m --zones z.gpkg -o out/t.csv": ["t.csv", "t.csvt"],
    "areas m --zones z.gpkg -o out/t.gpkg": ["t.gpkg"],
    "sample m --count 20 -o out/t.gpkg": ["t.gpkg"],
    "assess m z.gpkg --field class -o out": ["accuracy.csv", "confusion.csv", "confusion.png"],
    "change m m -o out": [
        "change.qml",
        "change.tif",
        "change.tif.aux.xml",
        "change_polygons.gpkg",
        "change_report.html",
        "transitions.csv",
    ],
    "evaluate data --weights w --split all --ground-size 10 -o out": [
        "metrics.csv",
        "predictions.csv",
    ],
    "explain data --weights w --split all --ground-size 10 -o out": [
        "grad_cam.png",
        "features.png",
        "features.csv",
    ],
}


@pytest.fixture
def inputs(tiny_weights, network):
    saved_map("m", landscape(40, 40, 10))
    boxes = [shapely.box(0, 0, 9, 9), shapely.box(20, 20, 30, 30)]
    layer(boxes, **{"class": ["forest", "town"]}).to_file("z.gpkg")
    class_folders("data", count=2)
    shutil.copy(tiny_weights, "w")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.usefixtures("inputs")
@pytest.mark.parametrize("words", WRITERS)
def test_overwrite_replaces_a_commands_own_files_and_no_others(command, words):
    assert command(*words.split())[0] == 0
    assert "Pass --overwrite" in command(*words.split())[2]
    assert command(*words.split(), "--overwrite")[0] == 0
    assert not any(path.is_dir() for path in Path("out").iterdir())
    for name in WRITERS[words]:
        own = Path("out", name).read_bytes()
        Path("out", name).write_text("mine")
        before = contents("out")
        assert re.search(
            f"{name} .*--overwrite leaves it", command(*words.split(), "--overwrite")[2]
        )
        assert contents("out") == before
        Path("out", name).write_bytes(own)


@pytest.mark.usefixtures("inputs")
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_users_column_types_are_kept_though_they_look_like_rsmaps(overwrite):
    Path("t.csvt").write_text("String,Real,Real,Real\n")
    with pytest.raises(OutputError, match=r"t\.csvt exists, and is not from"):
        rsmap.zone_areas("m", "z.gpkg").save("t.csv", overwrite=overwrite)
    assert not Path("t.csv").exists()


@pytest.mark.usefixtures("inputs")
def test_check_points_with_a_field_of_the_users_are_kept():
    import geopandas

    path, _ = rsmap.sample("m", count=20)
    geopandas.read_file(path, layer="sample").assign(seen="oak").to_file(path, layer="sample")
    with pytest.raises(OptionError, match="leaves it"):
        rsmap.sample("m", count=20, overwrite=True)


@pytest.mark.usefixtures("inputs")
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train scene.tif --labels z.gpkg -o scene.tif", "an input"),
        ("train scene.tif --labels z.gpkg|layername=z -o data/../z.gpkg", "an input"),
        ("train scene.tif --labels z.gpkg --start link -o w", "an input"),
        ("train scene.tif --labels z.gpkg -o m/m_landcover.tif", "is not from"),
        ("train data --recipe recipe.toml --start w -o w", "an input"),
        ("train data --recipe recipe.toml -o recipe.toml", "is not from"),
        ("export link -o w", "an input"),
        ("export w -o scene.tif", "is not from"),
    ],
)
def test_weights_are_never_written_over_an_input_or_another_file(command, scene, words, cause):
    tiny_recipe()
    Path("link").hardlink_to("w")
    before = contents(".")
    assert cause in command(*words.split(), "--overwrite")[2]
    assert contents(".") == before


def test_earlier_weights_and_curves_may_be_replaced(command, scene):
    colour_weights(Path("w"))
    assert (
        "nowhere"
        in command("train", scene, "--labels", "nowhere.gpkg", "-o", "w", "--overwrite")[2]
    )
    row = {"loss": 1, "learning_rate": 1, "validation_loss": 1, "validation_accuracy": 1}
    write_curves([row], Path("w"))
    check_curves_free(Path("w"), overwrite=True)
    Path("w_curves.csv").write_text("step,loss\n")
    with pytest.raises(OutputError, match="is not from"):
        check_curves_free(Path("w"), overwrite=True)


@pytest.mark.usefixtures("inputs")
def test_a_map_of_change_is_not_replaced_while_it_is_compared():
    rsmap.change("m", "m", "out")
    with pytest.raises(OutputError, match="an input"):
        rsmap.change("out", "out/change.tif", "out", min_confidence=0, overwrite=True)


def test_an_input_is_known_under_any_spelling(scene):
    rasterio.shutil.copy(scene, "virtual.vrt", "VRT")
    spellings = "./scene.tif", "scene.tif|layername=a", scene.as_uri(), "GPKG:scene.tif:a"
    for source in (*spellings, 'NETCDF:"scene.tif":a', ["virtual.vrt"]):
        assert any(scene.samefile(path) for path in input_files(source)), source
    assert input_files(None, "1,2,3,4", "sentinel2", "x" * 5000) == ()


def test_a_move_that_fails_half_way_is_undone():
    Path("staging").mkdir()
    for name in ("a", "b", "stale", "staging/a"):
        Path(name).write_text(name)
    before, staged = contents("."), {Path("staging", name): Path(name) for name in "ab"}
    with pytest.raises(FileNotFoundError):
        move_into_place(Path("staging"), staged, [Path("stale")])
    assert contents(".") == before
