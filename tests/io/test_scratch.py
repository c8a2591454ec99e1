import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from rsmap.inference.store import Store
from rsmap.io.scratch import HOST, IDLE_SECONDS, staging_folder

RUN = """
import pathlib
from rsmap.inference.store import Store
from rsmap.io.scratch import staging_folder
with staging_folder(pathlib.Path("out")) as staging:
    store = Store()
    (staging / "half.tif").touch()
    print(store.get("key", lambda: "working"), flush=True)
    input()
"""


@pytest.fixture
def other_run(monkeypatch):
    Path("tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("tmp").absolute()))
    monkeypatch.setattr(tempfile, "tempdir", os.environ["TMPDIR"])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", RUN], **pipes) as process:
        assert process.stdout.readline().strip() == b"working"
        yield process
        process.kill()


def left_after_a_run():
    with staging_folder(Path("out")):
        Store()
    return sorted([*Path("out").iterdir(), *Path("tmp").iterdir()])


def test_a_killed_runs_folders_are_cleared_and_a_live_runs_are_not(other_run):
    mine = [Path("out/.rsmap-settings"), Path("tmp/rsmap-projects")]
    for folder in mine:
        folder.mkdir()
        os.utime(folder, (0, 0))
    assert len(left_after_a_run()) == 4
    assert len([*Path().glob("out/*/half.tif"), *Path().glob("tmp/*/key")]) == 2
    other_run.kill()
    other_run.wait()
    assert left_after_a_run() == mine


def test_another_hosts_folder_goes_only_when_it_has_long_been_idle(other_run):
    other_run.kill()
    other_run.wait()
    (folder,) = Path("out").iterdir()
    (folder / HOST).write_text("another-host")
    assert left_after_a_run() == [folder]
    long_ago = folder.stat().st_mtime - IDLE_SECONDS - 60
    for path in (folder, *folder.iterdir()):
        os.utime(path, (long_ago, long_ago))
    assert left_after_a_run() == []


def test_staging_has_the_permissions_of_a_plain_folder_and_a_store_is_private():
    Path("plain").mkdir()
    with staging_folder(Path("out")) as staging:
        assert staging.stat().st_mode == Path("plain").stat().st_mode
    store = Store()
    assert os.name == "nt" or store.folder.stat().st_mode & 0o077 == 0
