import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, class_folders, colour_weights, csv_rows, tiny_recipe
from PIL import Image
from sklearn import metrics

from rsmap.analysis.confusion import Confusion
from rsmap.training import loop
from rsmap.training.evaluate import _one_label
from rsmap.training.folder_plan import plan_training
from rsmap.training.recipe import read_recipe


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    class_folders(folder / "data")
    for seed, length in enumerate(({"epochs": 3}, {"steps": 1})):
        changes = {"seed": seed, "data": {"ground_size": 10}, "schedule": length}
        loop.train(
            folder / "data", folder / f"w{seed}", read_recipe(tiny_recipe(folder / "r"), changes)
        )
    return folder


@pytest.fixture
def evaluate(command, trained):
    def run(data, *words):
        status, printed, notes = command(
            "evaluate", data, "--weights", trained / "w0", "--json", "--overwrite", *words
        )
        return notes if status else json.loads(printed)

    return run


def test_the_figures_are_scikit_learns():
    rng = np.random.default_rng(0)
    true = rng.integers(0, 5, 300)
    found = np.where(rng.random(300) < 0.6, true, rng.integers(0, 4, 300)).clip(0, 3)
    confusion = Confusion.of(tuple("abcdef"), true, found)
    figures = metrics.precision_recall_fscore_support(true, found, average="macro", zero_division=0)
    macro = confusion.macro()
    assert (macro["precision"], macro["recall"], macro["f1"]) == pytest.approx(figures[:3])
    assert confusion.overall == metrics.accuracy_score(true, found)
    specificity = [metrics.recall_score(true != code, found != code) for code in range(5)]
    assert confusion.by_class()["specificity"][:5] == pytest.approx(specificity)
    assert np.isnan(confusion.by_class()["recall"][5])


def test_only_the_recorded_test_images_are_scored_under_any_names(evaluate, trained):
    recipe = read_recipe(trained / "r", {"data": {"ground_size": 10}})
    test = plan_training(shutil.copytree(trained / "data", Path("data")), recipe).split["test"]
    for path in Path("data").glob("*/*.png"):
        path.rename(path.with_stem(f"x{9 - int(path.stem)}"))
    summary = evaluate("data")
    assert (summary["images"], summary["overall_accuracy"]) == (8, 1)
    scored = {Path(row["image"]) for row in csv_rows("w0_evaluation/predictions.csv")}
    assert scored == {i.path.with_stem(f"x{9 - int(i.path.stem)}") for i in test}
    assert csv_rows("w0_evaluation/confusion.csv")[2]["town"] == "2"
    assert Image.open("w0_evaluation/confusion.png").width > 400
    counts = [
        evaluate("data", "--split", part)["images"] for part in ("validation", "train", "all")
    ]
    assert counts == [4, 28, 40]


def test_new_images_are_scored_without_those_trained_on(evaluate, trained):
    recipe = read_recipe(trained / "r", {"data": {"ground_size": 10}})
    seen = plan_training(trained / "data", recipe).split["train"][0].path
    class_folders("new", count=3, side=50, seed=5)
    for path in Path("new").glob("*/*.png"):
        path.rename(path.with_stem(f"new{path.stem}"))
    shutil.copy(seen, Path("new", seen.parent.name, "seen.png"))
    summary = evaluate("new")
    assert (summary["images"], summary["overall_accuracy"]) == (12, 1)


def test_the_training_data_in_another_format_is_refused(evaluate):
    assert "another format" in evaluate(class_folders("data", suffix=".jpg"))
    assert "another format" in evaluate(class_folders("split/test", 3, suffix=".bmp").parent)
    assert not Path("w0_evaluation").exists()


def test_what_an_earlier_run_learned_from_is_not_scored(command, trained):
    for path in class_folders("more", seed=7).glob("*/*.png"):
        path.rename(path.with_stem(f"new{path.stem}"))
    words = "train more --ground-size 10 --steps 1 -o second --recipe"
    command(*words.split(), trained / "r", "--start", trained / "w0")
    printed = command("evaluate", trained / "data", "--weights", "second", "--json")[1]
    assert json.loads(printed)["images"] == 8


def test_repeats_give_a_mean_and_a_deviation(evaluate, trained):
    summary = evaluate(trained / "data", "--weights", trained / "w1")
    first, second = (run["overall_accuracy"] for run in summary["runs"])
    assert first > second
    assert summary["overall_accuracy"] == pytest.approx((first + second) / 2)
    assert summary["overall_accuracy_std"] == pytest.approx((first - second) / 2**0.5)
    macro = csv_rows("w0_evaluation/metrics.csv")[-1]
    assert float(macro["recall_std"]) == pytest.approx(summary["overall_accuracy_std"])


def test_weights_without_a_record_score_only_a_test_folder(command, network):
    weights = colour_weights(Path("old"))
    status, _, notes = command("evaluate", class_folders("data/train"), "--weights", weights)
    assert (status, "--split all" in notes) == (2, True)
    class_folders("data/test", count=2)
    status, printed, _ = command("evaluate", "data", "--weights", weights)
    assert "100.00% of 8 in the test folder" in printed
    assert "--overwrite" in command("evaluate", "data", "--weights", weights)[2]


def test_a_road_need_only_fill_an_eighth_of_an_image():
    cells = np.zeros((2, 64, 2), np.float32)
    cells[..., 0] = 1
    cells[0, :8], cells[1, :2] = (0.1, 0.9), (0.1, 0.9)
    assert _one_label(cells, narrow=[1]).argmax(1).tolist() == [1, 0]


def test_the_comparison_trains_repeats_and_tabulates(monkeypatch, capsys, trained):
    Path("recipes").mkdir()
    published = 'repeats = 2\npublished = [{ data = "DATA", train_share = 0.8, accuracy = 12.3 }]'
    tiny_recipe("recipes/tiny.toml", more=published)
    words = [trained / "data", "--recipes", "recipes", "--ground-size", 10, "-o", "out"]
    monkeypatch.setattr(sys, "argv", ["compare.py", *map(str, words)])
    monkeypatch.setattr("logging.Logger.addHandler", lambda *_: None)
    runpy.run_path(ROOT / "workflows" / "compare.py", run_name="__main__")
    (row,) = csv_rows("out/comparison.csv")
    assert (row["runs"], row["accuracy"], row["published"]) == ("2", "100.00", "12.30")
    assert "12.30" in capsys.readouterr().out
    sys.argv += ["--train-share", "0.5"]
    with pytest.raises(SystemExit, match="another recipe or split"):
        runpy.run_path(ROOT / "workflows" / "compare.py", run_name="__main__")
