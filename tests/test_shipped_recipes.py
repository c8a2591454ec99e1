"""workflows/shipped/, against the files that its recipes stand for."""

import os
import subprocess
from pathlib import Path
from typing import get_args

import pytest
from helpers import ROOT

from rsmap.core.choices import ModelName
from rsmap.models.weights.file import read_weights
from rsmap.models.weights.registry import SHIPPED
from rsmap.training.recipe import Recipe, read_recipe

RECIPES = ROOT / "workflows" / "shipped"
KINDS = "sentinel2", "aerial"
NAMES = {path.stem for path in SHIPPED.iterdir()}


def test_there_is_one_recipe_for_each_shipped_file():
    assert {path.stem for path in RECIPES.glob("*.toml")} == {*KINDS, *NAMES}
    for name in NAMES:
        assert read_recipe(RECIPES / f"{name}.toml").model == name.partition("_")[2]


@pytest.mark.parametrize("model", get_args(ModelName))
def test_each_network_has_a_recipe_for_landcover(model):
    recipe = read_recipe(ROOT / "workflows" / "landcover" / "recipes" / f"{model}.toml")
    assert (recipe.model, recipe.head) == (model, "pixel")


@pytest.mark.parametrize("path", sorted(SHIPPED.iterdir()), ids=lambda path: path.stem)
def test_a_shipped_file_has_a_recipe_of_its_augmentation_and_length(path):
    info, recipe = read_weights(path).info, read_recipe(RECIPES / f"{path.stem}.toml")
    assert (recipe.model, recipe.head) == (info.model, info.head)
    assert tuple(land.name for land in recipe.classes) == info.class_names
    if info.head == "dense":  # trained in several runs, which the recipe joins into one
        runs = [Recipe.model_validate(run) for run in info.training.recipes]
        assert runs[-1].model_copy(update={"schedule": recipe.schedule}) == recipe
        own = [run.schedule for run in runs if run.data.name == recipe.data.name]
        chips = sum(schedule.steps * schedule.batch_size for schedule in own)
        assert recipe.schedule.steps * recipe.schedule.batch_size == chips


@pytest.mark.skipif(os.name == "nt", reason="needs bash")
def test_the_script_trains_each_recipe_once_and_after_what_it_needs(monkeypatch):
    for name in "rsmap", "python":
        Path(name).write_text('#!/usr/bin/env bash\necho "$@"; touch "${!#}"\n')
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    command, made = ["bash", RECIPES / "make.sh", *KINDS, "imagery", "."], set()
    *lines, decoder = subprocess.check_output(command, text=True).splitlines()
    for line in lines:
        given = dict(zip(*[iter(line.split())] * 2, strict=True))
        needed = {Path(given[key]).stem for key in ("--start", "--teacher") if key in given}
        name = Path(given["-o"]).stem
        kind, _, model = name.partition("_")
        assert (given["train"], Path(given["--recipe"]).stem) == (kind, name)
        assert needed <= made
        assert kind == "sentinel2" or given["--start"] == f"./sentinel2_{model}.safetensors"
        made.add(name)
    script, data, recipe, start, output = map(Path, decoder.split())
    assert script.is_file()
    assert (data.name, recipe.stem, start.stem in made) == ("imagery", output.stem, True)
    assert {*made, output.stem} == NAMES
    assert not subprocess.check_output(command)
