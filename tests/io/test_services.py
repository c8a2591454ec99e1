"""Proxies, stalls, public buckets and signing, against servers on loopback."""

import json
import os
import re
import socket
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
import rasterio.shutil
import shapely
from helpers import landscape, layer, write_scene
from servers import SECRET

from rsmap.core.errors import SceneError
from rsmap.core.grid import Box
from rsmap.io import planetary_computer
from rsmap.io.retries import ReadError
from rsmap.io.s3 import is_anonymous
from rsmap.io.storage import list_files, read_bytes, remote_version
from rsmap.scene.file_raster import FileRaster


def pixels(raster):
    return raster.read([0], raster.header.grid, raster.header.grid.box)


@pytest.fixture
def silent():
    """The URL of a server that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY"])
def test_all_requests_follow_the_proxy_unless_excused(server, scene, silent, monkeypatch, variable):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv(variable, server.url.replace("//", f"//me:{SECRET}@"))
    url = f"{silent}/scene.tif"
    assert read_bytes(url) == scene.read_bytes()
    assert str(scene.stat().st_size) in remote_version(url)
    assert np.array_equal(pixels(FileRaster(url)), pixels(FileRaster("scene.tif")))
    assert all("proxy-authorization" in request for request in server.take_requests())

    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    read_bytes(f"{server.url}/scene.tif"), pixels(FileRaster(f"{server.url}/scene.tif"))
    assert {request["path"] for request in server.take_requests()} == {"/scene.tif"}


@pytest.mark.parametrize("read", [read_bytes, lambda url: FileRaster(url).header])
def test_a_stalled_server_is_reported_during_the_wait(silent, read, monkeypatch, caplog):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("rsmap.io.retries.NOTICE_SECONDS", 0.05)
    monkeypatch.setattr("rsmap.io.web.TIMEOUT_SECONDS", 0.5)
    monkeypatch.setenv("GDAL_HTTP_LOW_SPEED_TIME", "1")
    with pytest.raises(SceneError, match="does not answer"):
        read(f"{silent}/a.tif?sig={SECRET}")
    said = [record.message for record in caplog.records if record.name.startswith("rsmap")]
    assert said[0].startswith(f"Still waiting for {silent}/a.tif after")
    assert sum(line.startswith("Trying") for line in said) == 1


@pytest.mark.parametrize("error", [403, "drop"])
@pytest.mark.parametrize("through_a_vrt", [False, True])
def test_a_failed_read_of_an_uncompressed_file_is_never_zeros(
    server, error, through_a_vrt, monkeypatch
):
    monkeypatch.setenv("GDAL_NUM_THREADS", "2")
    write_scene("a.tif", landscape(600, 600), tiled=True)
    source = f"{server.url}/a.tif"
    if through_a_vrt:
        rasterio.shutil.copy("a.tif", source := "a.vrt", "VRT")
        remote = f'relativeToVRT="0">/vsicurl/{server.url}/a.tif'
        Path(source).write_text(Path(source).read_text().replace('relativeToVRT="1">a.tif', remote))
    raster = FileRaster(source)
    raster.read([0], raster.header.grid, Box(0, 0, 8, 8))
    server.fail([error] * 1000)
    with pytest.raises(SceneError):
        pixels(raster)


@pytest.fixture
def no_keys(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(Path.cwd()))


def test_with_no_keys_s3_is_anonymous_and_no_metadata_service_is_asked(
    s3, no_keys, server, scene, classify, monkeypatch
):
    layer([shapely.box(0, 0, 200, 200)]).to_file("area.geojson")
    s3.call_s3("put_bucket_acl", Bucket="scenes", ACL="public-read")
    for name in ("scene.tif", "area.geojson"):
        content = Path(name).read_bytes()
        s3.call_s3("put_object", Bucket="scenes", Key=name, Body=content, ACL="public-read")
    s3.call_s3("put_object", Bucket="scenes", Key="private.tif", Body=b"never read", ACL="private")
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.setenv("https_proxy", server.url)  # so that a slip cannot leave this machine
    # The mock stands in for the metadata service of both libraries.
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", server.url)
    monkeypatch.setenv("CPL_AWS_EC2_API_ROOT_URL", server.url)
    monkeypatch.setenv("CPL_AWS_AUTODETECT_EC2", "NO")

    assert "s3://scenes/scene.tif" in list_files("s3://scenes")
    assert read_bytes("s3://scenes/scene.tif") == scene.read_bytes()
    found = classify("s3://scenes/scene.tif", aoi="s3://scenes/area.geojson").landcover
    assert (found > 0).sum() == 200 * 200
    for read in (read_bytes, classify):
        with pytest.raises(SceneError, match="No AWS keys were found"):
            read("s3://scenes/private.tif")
    for request in server.take_requests():
        assert request["path"].startswith("/scenes")
        assert "authorization" not in request


def test_keys_are_found_in_the_profile_in_use(no_keys, monkeypatch):
    Path(".aws").mkdir()
    Path(".aws/config").write_text("[default]\nregion=a\n[profile work]\nsso_account_id=1")
    assert is_anonymous()
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert not is_anonymous()
    monkeypatch.delenv("AWS_PROFILE")
    monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "NO")
    assert not is_anonymous()
    monkeypatch.delenv("AWS_NO_SIGN_REQUEST")
    Path(".aws/credentials").write_text("[default]\naws_access_key_id = a")
    assert not is_anonymous()


@pytest.fixture
def issue_token(server, monkeypatch):
    """Sets the one token that the folder `bands` takes, and that the token service gives."""
    monkeypatch.setenv("PC_SDK_SAS_URL", f"{server.url}/tokens")
    monkeypatch.setattr(planetary_computer, "_tokens", {})

    def issue(number, minutes=45):
        token, expiry = f"sp=r&sig={SECRET}{number}", datetime.now(UTC) + timedelta(minutes=minutes)
        answer = json.dumps({"token": token, "msft:expiry": f"{expiry:%FT%TZ}"})
        for path, text in (("bands/token", token), ("tokens/account/bands", answer)):
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_text(text)

    return issue


@pytest.fixture
def azure(server, issue_token, monkeypatch):
    """The server, taken for a storage account."""
    blob = re.compile(rf"{server.url}/()(bands)/[^?]+")
    monkeypatch.setattr(planetary_computer, "UNSIGNED_BLOB", blob)
    monkeypatch.setenv("PC_SDK_SAS_URL", f"{server.url}/tokens/account")
    return f"{server.url}/bands"


def tokens_asked(server):
    return sum(request["path"].startswith("/tokens") for request in server.take_requests())


def test_files_are_signed_when_opened_and_tokens_are_renewed(azure, issue_token, server, batch):
    issue_token(1)
    expected = pixels(FileRaster(str(write_scene("bands/a.tif", landscape(), tiled=True))))
    raster = FileRaster(f"{azure}/a.tif")
    assert raster.header.grid.width == 400
    assert tokens_asked(server) == 1
    issue_token(2, minutes=1)  # the first is withdrawn while the file is open
    assert np.array_equal(pixels(raster), expected)
    assert tokens_asked(server) == 1
    issue_token(3)  # the second is about to run out, and so is not even tried
    assert batch(f"{azure}/a.tif").rows[0].status == "done"
    paths = [request["path"] for request in server.take_requests()]
    assert paths[0].startswith("/tokens")
    assert all(path.endswith(f"{SECRET}3") for path in paths[1:])
    stored = [path.read_bytes() for path in Path("out").rglob("*") if path.is_file()]
    assert SECRET.encode() not in b"".join(stored)


def test_with_no_token_to_be_had_a_batch_says_so_and_stops(azure, issue_token, batch):
    issue_token(1)
    Path("tokens/account/bands").unlink()
    archive = batch(*(f"{azure}/{number}.tif" for number in range(40)))
    assert re.search("409. If it needs signing, .* gave no token", archive.stopped)


def test_only_refused_and_unsigned_files_on_azure_get_a_token(issue_token, server):
    def private(url):
        if SECRET not in url:
            raise ReadError("refused", 404)
        return url

    issue_token(1)
    blob = "https://account.blob.core.windows.net/bands/a.tif"  # which no reader here requests
    assert planetary_computer.with_token(blob, str) == blob
    for other in (f"{blob}?sig=mine", blob.replace(".net", ".net.example")):
        with pytest.raises(ReadError):
            planetary_computer.with_token(other, private)
    assert not Path("requests.jsonl").exists()
    assert planetary_computer.with_token(blob, private) == f"{blob}?sp=r&sig={SECRET}1"
