"""No password, token or signature is shown, whichever way a URL came in or goes out."""

import logging
import socket
import subprocess
import sys
import traceback
from pathlib import Path

import pytest
import shapely
from helpers import landscape, layer, saved_map, write_raster, write_scene
from servers import SECRET

import rsmap
from rsmap.core.errors import SceneError
from rsmap.core.secrets import without_secrets


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("https://me:{}@host/a.tif?se=1&sig={}%2B", "https://host/a.tif"),
        ("https://{}@host:8080/a.tif?{}", "https://host:8080/a.tif"),
        ("https://me:a@b'{}@host/a.tif", "https://host/a.tif"),
        ("https://me:a/b?{}@host/a.tif", "https://host/a.tif"),
        ("https://me:{}@host/a@2x.tif?to=a@b&sig={}", "https://host/a@2x.tif"),
        ("https://host/a.tif?name=UTF-8''a.tif&sig={}", "https://host/a.tif"),
        ("No file 'https:/me:{}@host/a?sig={}'.", "No file 'https:/host/a'."),
        (r"https:\me:{}@host\a?sig={}", r"https:\host\a"),
        ("Cannot read http://host/a?sig={}: gone.", "Cannot read http://host/a: gone."),
        ('"GET /a.tif?token={} HTTP/1.1" 200', '"GET /a.tif HTTP/1.1" 200'),
        ("proxy 'me:{}@host:3128'", "proxy 'host:3128'"),
        ("/vsicurl?url=https%3A%2F%2Fme%3A{}%40host", "/vsicurl"),
        ("/vsis3/b/a.tif|credential:AWS_SECRET_ACCESS_KEY={}", "/vsis3/b/a.tif"),
        ("PG:dbname=a password='a {}' user=me", "PG:dbname=a password= user=me"),
        ("> Authorization: Bearer {}", "> Authorization:"),
    ],
)
def test_a_secret_is_cut_out(text, clean):
    assert without_secrets(text.replace("{}", SECRET)) == clean


@pytest.mark.parametrize(
    "text",
    [
        "https://host:8080/tiles/a@2x.tif",
        r"C:\Users\me@work\a.tif",
        "No file matches S2?_*.jp2. Is it --bands red=3?",
        "parcels.gpkg|layername=farm",
        "Write to me@example.org: at 10:30",
    ],
)
def test_other_text_is_kept(text):
    assert without_secrets(text) == text


def test_the_causes_of_an_error_are_cleaned_too():
    url = f"https://me:{SECRET}@host/a?sig={SECRET}"

    def fail():
        try:
            try:
                Path(url).read_bytes()
            except OSError:
                raise ValueError(url) from None
        except ValueError as error:
            raise SceneError(f"Cannot read {url}") from error

    with pytest.raises(SceneError, match="Cannot read https://host/a") as caught:
        fail()
    assert SECRET not in all_of(caught.value)


def all_of(error):
    """Also the causes that a traceback leaves out, which error trackers collect."""
    below = error.__cause__ or error.__context__
    return (
        "".join(traceback.format_exception(error)) + repr(error) + (all_of(below) if below else "")
    )


@pytest.fixture
def signed(server):
    return lambda name: f"{server.url.replace('//', f'//me:{SECRET}@')}/{name}?sig={SECRET}"


def written():
    files = [path for path in Path().rglob("*") if path.name != "requests.jsonl"]
    return b"".join(bytes(path) + (path.read_bytes() if path.is_file() else b"") for path in files)


@pytest.mark.parametrize(
    "call",
    [
        lambda url, weights: rsmap.inspect(url("gone.tif"), weights=weights),
        lambda url, weights: rsmap.inspect(url("gone.json"), weights=weights),
        lambda url, weights: rsmap.inspect("scene.tif", weights=url("gone.safetensors")),
        lambda url, weights: rsmap.inspect("scene.tif", weights=weights, aoi=url("gone.gpkg")),
        lambda url, weights: rsmap.inspect("scene.tif", weights=weights, aoi=url("gone.parquet")),
        lambda url, weights: rsmap.inspect("scene.tif", weights=weights, mask=url("gone.tif")),
        lambda url, weights: rsmap.classify("scene.tif", weights=weights).save(url("out")),
        lambda url, weights: rsmap.batch("scene.tif", url("out"), weights=weights),
        lambda url, weights: rsmap.batch("scene.tif", f"s3://key:a/{SECRET}@b", weights=weights),
        lambda url, weights: rsmap.batch(url("search"), "out", weights=weights, dates="2024"),
        lambda url, weights: rsmap.batch(url("gone.txt"), "out", weights=weights),
        lambda url, weights: rsmap.assess(url("gone.tif"), url("gone.csv")),
        lambda url, weights: rsmap.assess(saved_map("map", landscape()), url("gone.csv")),
        lambda url, weights: rsmap.zone_areas(saved_map("map", landscape()), url("gone.shp")),
    ],
)
def test_no_error_or_log_record_holds_a_secret(call, signed, scene, weights, network, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(rsmap.RsmapError) as caught:
        call(signed, weights)
    assert SECRET not in all_of(caught.value) + caplog.text
    assert SECRET.encode() not in written()


def test_an_invalid_job_file_is_not_quoted():
    Path("job.toml").write_text(f'sources = ["a"]\nscheduler = ["tls://me:{SECRET}@host"]')
    with pytest.raises(rsmap.RsmapError, match="scheduler") as caught:
        rsmap.batch("job.toml")
    assert SECRET not in all_of(caught.value)


def test_a_schedulers_login_is_not_shown(batch, scene, caplog, monkeypatch):
    monkeypatch.setattr("rsmap.inference.cluster.CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(rsmap.RsmapError, match="No Dask scheduler") as caught:
            batch(scene, scheduler=f"tcp://me:{SECRET}@127.0.0.1:{closed.getsockname()[1]}")
    assert SECRET not in all_of(caught.value) + caplog.text


def test_signed_areas_masks_and_lists_leave_no_trace(signed, scene, batch, caplog, recwarn, capfd):
    caplog.set_level(logging.DEBUG)
    layer([shapely.box(0, 0, 200, 200)]).to_file("area.gpkg")
    write_raster("mask.tif", (landscape() == 1).astype("uint8"))
    Path("list.txt").write_text(f"{signed('scene.tif')}\n{signed('gone.tif')}")
    archive = batch("list.txt", aoi=signed("area.gpkg"), mask=signed("mask.tif"))
    assert [row.status for row in archive.rows] == ["failed", "done"]
    Path("list.txt").unlink()
    warned = [str(warning.message) for warning in recwarn]
    assert SECRET not in "".join([caplog.text, *warned, *capfd.readouterr()])
    assert SECRET.encode() not in written()


def test_gdals_own_threads_print_no_url(server, signed):
    write_scene("scene.tif", landscape(600, 600, 3), tiled=True, compress="deflate")
    server.fail([503, 503], from_byte=20_000)
    code = (
        "import sys; from rsmap.scene.file_raster import FileRaster\n"
        "grid = (raster := FileRaster(sys.argv[1])).header.grid; raster.read([0], grid, grid.box)"
    )
    ended = subprocess.run([sys.executable, "-c", code, signed("scene.tif")], capture_output=True)
    assert (ended.returncode, server.errors_left()) == (0, [])
    assert SECRET.encode() not in ended.stderr


def test_a_usage_error_is_cleaned(signed):
    command = [sys.executable, "-c", "from rsmap.cli import main; main()", "models"]
    ended = subprocess.run([*command, signed("a")], capture_output=True, text=True)
    assert "127.0.0.1" in ended.stderr
    assert SECRET not in ended.stderr
