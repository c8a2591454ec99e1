import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import rasterio
from affine import Affine
from helpers import CORNER, SAMPLE, landscape, rgb_image, write_raster, write_scene

from rsmap.cli.commands import app


def test_classify_ends_with_hectares_and_paths(command, scene, weights, network):
    status, printed, notes = command(
        "classify", scene, "--weights", weights, "--model", "FG_Swin_KAN"
    )
    rows = [line.split() for line in printed.splitlines() if line]
    assert status == 0
    assert [row[0] for row in rows[:5]] == ["class", "forest", "field", "town", "water"]
    assert sum(float(row[1]) for row in rows[1:5]) == pytest.approx(1201, abs=0.1)
    assert all(Path(row[1]).is_file() for row in rows[5:])
    assert "red=red" in notes
    assert "Mapping: 100%" in notes


def test_json_is_all_that_is_printed(command, scene, weights, network):
    words = "--weights", weights, "--json", "--no-polygons", "-o", "out", "--per-chip"
    report = json.loads(command("classify", scene, *words)[1])
    assert report["chips"] == 4
    assert "polygons" not in report["files"]
    assert sum(area["share"] or 0 for area in report["areas"]) == pytest.approx(1, abs=1e-5)


def truncated(**layout):
    path = write_scene(Path("cut.tif"), landscape(1300, 1300), **layout)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    return [path]


def text_file(name, text):
    Path(name).write_text(text)
    return [name]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (lambda: ["missing.tif"], "missing.tif does not exist"),
        (lambda: ["missing.zip"], "missing.zip does not exist"),
        (lambda: ["*.jp2"], "No file matches *.jp2"),
        (truncated, "cut.tif is damaged or cut short"),
        (lambda: truncated(driver="COG"), "cut.tif is damaged or cut short"),
        (lambda: text_file("empty.tif", ""), "empty.tif is empty or is not a raster"),
        (
            lambda: text_file("page.tif", "<html>Sign in</html>"),
            "page.tif is empty or is not a raster",
        ),
        (lambda: text_file("item.json", "{"), "item.json is not JSON"),
        (lambda: [SAMPLE, "--model", "resnet"], "fg_swin_kan"),
        (lambda: [SAMPLE, "--weights", "mine"], "--weights mine is neither a file"),
        (lambda: [SAMPLE, "--overlap", "20"], "multiple of 8"),
        (lambda: [SAMPLE, "--overlap", "224"], "from 0 to 112"),
        (lambda: [SAMPLE, "--overlap", "32", "--per-chip"], "takes no --overlap"),
        (lambda: [SAMPLE, "--min-area", "nan"], "--min-area must be 0 or more"),
        (lambda: [SAMPLE, "--offset", "-1000"], "such as -0.1"),
        (lambda: [SAMPLE, "--workers", "0"], "--workers must be"),
    ],
)
def test_bad_input_gets_a_clear_error_and_writes_nothing(command, weights, network, words, message):
    status, printed, notes = command("classify", "--weights", weights, *words())
    assert (status, printed) == (2, "")
    assert message in notes
    assert not list(Path().glob("*_rsmap"))


def test_damage_in_the_middle_of_a_file_stops_the_run(command, weights, network):
    path = write_scene(Path("holed.tif"), landscape(2100, 2100), driver="COG", compress="deflate")
    content = bytearray(path.read_bytes())
    with rasterio.open(path) as file:
        start = int(file.get_tag_item("BLOCK_OFFSET_2_2", "TIFF", 1))
    content[start + 50 : start + 550] = b"\xff" * 500
    path.write_bytes(content)
    status, _, notes = command("classify", path, "--weights", weights)
    assert status == 2
    assert "holed.tif is damaged" in notes
    assert not Path("holed_rsmap").exists()


def test_inspect_gives_each_decision_with_its_evidence(command, scene, weights):
    status, printed, _ = command("inspect", scene, "--weights", weights, "--json")
    findings = {entry["topic"]: entry for entry in json.loads(printed)["findings"]}
    assert status == 0
    assert list(findings) == ["grid", "bands", "scaling", "masks", "weights", "chips"]
    assert findings["chips"]["value"] == "4"
    assert all(entry["reason"] for entry in findings.values())


@pytest.mark.parametrize(("metres", "network_metres"), [(0.5, 1), (2, 1), (5, 2.5)])
def test_an_rgb_image_gets_the_aerial_weights(command, truth, metres, network_metres):
    scene = write_raster(
        "ortho.tif", rgb_image(truth), transform=CORNER @ Affine.scale(metres / 10)
    )
    printed = command("inspect", scene, "--model", "csat")[1]
    assert "8-bit RGB image" in printed
    assert "aerial_csat (8 classes)" in printed
    assert f"224 pixels of {network_metres} m" in printed


def imported_by(code, *modules):
    script = f"import sys\n{code}\nprint([m for m in {modules} if m in sys.modules])"
    return subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1]


def test_help_and_inspect_import_nothing_heavy(weights):
    run = "from rsmap.cli.commands import app; app({}, standalone_mode=False)".format
    assert imported_by(run(["classify", "--help"]), "numpy", "rasterio", "rich") == "[]"
    inspect = ["inspect", str(SAMPLE), "--weights", str(weights)]
    assert imported_by(run(inspect), "torch", "openvino", "pandas", "dask") == "[]"


def test_networks_runtime_and_training_need_no_geospatial_package():
    code = "import rsmap.training.loop, rsmap.runtime.gpu, rsmap.runtime.cpu"
    assert imported_by(code, "rasterio", "pyproj", "shapely", "geopandas", "xarray") == "[]"


def test_every_commands_help_has_an_example(command):
    for name in (entry.callback.__name__ for entry in app.registered_commands):
        assert f"  rsmap {name} " in command(name, "--help")[1].partition("Example")[2]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("cl", "classify"), ("batch --max", "--max-cloud"), ("classify a --model rm", "rmsenet")],
)
def test_the_shell_completes_commands_options_and_choices(typed, offered):
    asked = {"COMP_WORDS": f"rsmap {typed}", "COMP_CWORD": str(len(typed.split()))}
    environment = os.environ | asked | {"_RSMAP_COMPLETE": "complete_bash"}
    program = shutil.which("rsmap", path=Path(sys.executable).parent)
    assert subprocess.check_output([program], env=environment, text=True).split() == [offered]
