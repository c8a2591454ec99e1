import os
import sys
from pathlib import Path

import pytest
from helpers import MeanColour, colour_weights, landscape, random_weights, write_scene
from hypothesis import settings
from servers import SECRET, Server
from stac_api import serving

import rsmap
from rsmap.cli import commands
from rsmap.runtime import Network

os.environ.setdefault("OMP_NUM_THREADS", "1")  # each core runs tests of its own
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime, which checks the exports
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["RSMAP_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def network(monkeypatch):
    """Puts the mean-colour network in place of every real one."""
    backend = MeanColour()
    monkeypatch.setattr(Network, "load", lambda _: backend)
    return backend


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    return colour_weights(tmp_path_factory.mktemp("weights") / "colour.safetensors")


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    return random_weights(tmp_path_factory.mktemp("weights") / "tiny.safetensors")


@pytest.fixture
def classify(network, weights):
    return lambda scene, **options: rsmap.classify(scene, **{"weights": weights} | options)


@pytest.fixture
def map_of(classify):
    return lambda scene, **options: classify(scene, **options).landcover.to_numpy()


@pytest.fixture(scope="session")
def truth():
    return landscape(size=60)


@pytest.fixture
def scene(tmp_path, truth):
    return write_scene(tmp_path / "scene.tif", truth)


@pytest.fixture
def expected(map_of, truth, tmp_path_factory):
    """The map of the plain scene, which every other encoding of it must give too."""
    return map_of(write_scene(tmp_path_factory.mktemp("plain") / "scene.tif", truth))


@pytest.fixture
def command(monkeypatch, capsys, caplog):
    """Runs `rsmap` in this process, and returns its status, output and notes."""
    caplog.set_level("INFO", "rsmap")

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["rsmap", *map(str, words)])
        with pytest.raises(SystemExit) as exit_:
            commands.run()
        return exit_.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def server(request, monkeypatch):
    monkeypatch.setattr("rsmap.io.retries.RETRY_SECONDS", 0.01)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = Server(*["s3"] * ("s3" in request.fixturenames))
    with server.process:
        yield server
        server.process.kill()


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as api:
        yield api


@pytest.fixture
def s3(server, monkeypatch):
    """With a bucket, `scenes`. Keys are always set, so that no client looks anywhere else."""
    import s3fs

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    keys = {"ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": SECRET}
    for name, value in (
        keys | {"EC2_METADATA_DISABLED": "true", "ENDPOINT_URL": server.url}
    ).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    files = s3fs.S3FileSystem(
        endpoint_url=server.upstream, skip_instance_cache=True, use_listings_cache=False
    )
    files.call_s3("create_bucket", Bucket="scenes")
    return files


@pytest.fixture
def batch(network, weights):
    return lambda *sources, output="out", **options: rsmap.batch(
        list(sources), output, **{"weights": weights} | options
    )


@pytest.fixture(scope="session")
def test_data():
    if not os.environ.get("RSMAP_TEST_DATA"):
        pytest.skip("RSMAP_TEST_DATA does not name a folder of real scenes")
    return Path(os.environ["RSMAP_TEST_DATA"])
