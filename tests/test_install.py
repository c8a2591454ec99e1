import importlib.util
import subprocess
import tomllib
from pathlib import Path

import pytest
from helpers import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


@pytest.fixture
def installer():
    spec = importlib.util.spec_from_file_location("install", ROOT / "install.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_every_dependency_is_pinned_to_a_version_that_it_allows_and_to_no_url():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pinned = {}
    for pin in (Requirement(line) for line in lines if not line.startswith("#")):
        (version,) = pin.specifier
        assert (version.operator, pin.url) == ("==", None)
        pinned[pin.name] = version.version
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for extra in project["optional-dependencies"].values() for line in extra]
    for wanted in map(Requirement, project["dependencies"] + extras):
        version = pinned.get(canonicalize_name(wanted.name), "0")
        assert version in wanted.specifier, f"{wanted}: run `python3 install.py --pin`"


def test_a_user_who_cannot_get_the_right_python_is_told_where_it_is(installer, monkeypatch):
    monkeypatch.setattr(subprocess, "run", lambda words, **_: subprocess.CompletedProcess(words, 2))
    with pytest.raises(SystemExit, match=r"Python 3\.14.*python\.org/downloads"):
        installer.install(Path("uv"), [])


def test_a_misspelt_extra_is_refused_before_anything_is_downloaded(installer, monkeypatch, capsys):
    monkeypatch.setattr(installer, "fetch_uv", None)
    monkeypatch.setattr("sys.argv", ["install.py", "tests"])
    with pytest.raises(SystemExit):
        installer.main()
    assert "no extra called tests" in capsys.readouterr().err
