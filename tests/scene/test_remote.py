"""Remote reads, against an HTTP server and an S3 server that the tests start on loopback."""

import json
import traceback
from pathlib import Path

import numpy as np
import pytest
import rasterio.shutil
from helpers import RGB, counts, landscape, write_raster
from servers import SECRET

from rsmap.core.errors import SceneError


@pytest.fixture(scope="module")
def cog(tmp_path_factory):
    folder, pixels = tmp_path_factory.mktemp("cog"), counts(landscape(2048, 2048, 64))
    pixels += np.random.default_rng(0).integers(0, 60, pixels.shape, np.uint16)
    plain = write_raster(folder / "plain.tif", pixels, names=RGB, scale=1e-4)
    rasterio.shutil.copy(
        plain, folder / "scene.tif", "COG", blocksize=256, compress="deflate", level=1
    )
    return folder / "scene.tif"


@pytest.fixture
def local_map(map_of, cog):
    Path("scene.tif").write_bytes(cog.read_bytes())
    return map_of(cog)


def past_the_overviews(cog):
    return cog.stat().st_size // 2


def test_only_the_blocks_that_are_needed_are_fetched(map_of, server, cog, local_map):
    found = map_of(f"{server.url}/scene.tif", aoi="500100,5499000,501000,5499900")
    assert np.array_equal(found[10:100, 10:100], local_map[10:100, 10:100])
    assert sum(request["bytes"] for request in server.take_requests()) < cog.stat().st_size / 5


@pytest.mark.parametrize("errors", [[503, 503], ["drop", "drop"], [429, "drop", 500]])
def test_a_passing_error_is_retried(map_of, server, cog, local_map, errors):
    server.fail(errors, past_the_overviews(cog))
    assert np.array_equal(map_of(f"{server.url}/scene.tif"), local_map)
    assert server.errors_left() == []


@pytest.mark.parametrize("error", [503, 403, "drop"])
def test_a_lasting_error_is_reported_and_never_nodata(
    command, weights, server, cog, local_map, error
):
    server.fail([error] * 1000, past_the_overviews(cog))
    status, printed, notes = command(
        "classify", f"{server.url}/scene.tif?sig={SECRET}", "--weights", weights
    )
    assert status == 2
    assert f"Cannot read {server.url}/scene.tif" in notes
    assert SECRET not in printed + notes
    assert not Path("scene_rsmap").exists()


def test_a_signed_url_is_used_but_never_shown_or_stored(command, weights, server, local_map):
    url = f"{server.url.replace('//', f'//me:{SECRET}@')}/scene.tif?se=2027-01-01&sig={SECRET}%2B"
    status, printed, notes = command("classify", url, "--weights", weights, "--json")
    assert status == 0
    assert all(f"sig={SECRET}%2B" in request["path"] for request in server.take_requests())
    assert SECRET not in printed + notes
    assert not any(SECRET.encode() in path.read_bytes() for path in Path("scene_rsmap").iterdir())


@pytest.mark.parametrize("form", ["/vsicurl/{}/scene.tif?sig=a/{}", "{}/scene.tif?{}"])
def test_other_forms_of_a_signed_url_are_hidden_too(classify, server, local_map, form):
    paths = classify(form.format(server.url, SECRET), aoi="500100,5499000,501000,5499900").save()
    assert paths["item"] == Path("scene_rsmap/scene_item.json")
    assert SECRET not in paths["item"].read_text()


def test_a_missing_url_is_named_without_its_secret(classify, server):
    for name in ("gone.tif", "gone.json"):
        with pytest.raises(SceneError, match=f"{name}.*404") as error:
            classify(f"{server.url}/{name}?token={SECRET}")
        assert SECRET not in "".join(traceback.format_exception(error.value))


def band_files_and_item(truth):
    for role, band in zip(RGB, counts(truth), strict=True):
        write_raster(f"one/{role}.tif", band)
    assets = {role: {"href": f"{role}.tif"} for role in RGB}
    Path("one/item.json").write_text(json.dumps({"id": "one", "properties": {}, "assets": assets}))


def test_an_item_and_its_assets_over_http(map_of, server, truth, expected):
    band_files_and_item(truth)
    server.fail([503, "drop"])
    assert np.array_equal(map_of(f"{server.url}/one/item.json"), expected)


@pytest.fixture
def bucket(s3, truth, local_map):
    band_files_and_item(truth)
    for path in ("scene.tif", *Path("one").iterdir()):
        s3.call_s3(
            "put_object",
            Bucket="scenes",
            Key=Path(path).as_posix(),
            Body=Path(path).read_bytes(),
            ACL="public-read",
        )
    return "s3://scenes"


def test_s3_files_folders_globs_and_items(map_of, bucket, server, cog, local_map, expected):
    server.fail([503, "drop"], past_the_overviews(cog))
    assert np.array_equal(map_of(f"{bucket}/scene.tif"), local_map)
    assert server.errors_left() == []
    for source in ("one/", "one/*.tif", "one/item.json"):
        assert np.array_equal(map_of(f"{bucket}/{source}"), expected)
    assert all("authorization" in request for request in server.take_requests())
    with pytest.raises(SceneError, match=r"s3://scenes/gone\.tif"):
        map_of(f"{bucket}/gone.tif")


def test_s3_anonymous_requester_pays_and_gdals_endpoint(
    map_of, bucket, server, expected, monkeypatch
):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_S3_ENDPOINT", server.url.removeprefix("http://"))
    monkeypatch.setenv("AWS_HTTPS", "NO")
    monkeypatch.setenv("AWS_REQUEST_PAYER", "requester")
    assert np.array_equal(map_of(f"{bucket}/one/item.json"), expected)
    assert all(request["x-amz-request-payer"] == "requester" for request in server.take_requests())

    monkeypatch.delenv("AWS_REQUEST_PAYER")
    monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "YES")
    assert np.array_equal(map_of(f"{bucket}/one/item.json"), expected)
    assert not any("authorization" in request for request in server.take_requests())
