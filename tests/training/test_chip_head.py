import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    ROOT,
    class_folders,
    csv_rows,
    interrupt_at,
    rgb_image,
    tiny_recipe,
    write_raster,
)

import rsmap
from rsmap.core.errors import OptionError, TrainingError
from rsmap.models.weights.file import read_weights
from rsmap.training import loop, steps
from rsmap.training.augment import augmented
from rsmap.training.folder_plan import plan_training
from rsmap.training.head import fit_head
from rsmap.training.loss import cell_loss
from rsmap.training.recipe import Augment, read_recipe
from rsmap.training.run import Run
from rsmap.training.validation import validate

SIZE = {"data": {"ground_size": 10}}


def test_trained_weights_map_squares_of_the_stated_size(command):
    class_folders("data", side=64)
    words = "train data --ground-size 10 -o mine.safetensors --json --recipe"
    status, printed, _ = command(*words.split(), tiny_recipe())
    assert status == 0
    assert json.loads(printed)["scores"]["validation_accuracy"] == 1
    squares = np.array([[1, 2, 3], [4, 3, 1]])
    scene = write_raster("scene.tif", rgb_image(np.kron(squares, np.ones((64, 64), int))))
    found = rsmap.classify(scene, weights="mine.safetensors").landcover.to_numpy()
    by_name = np.array([0, 2, 1, 3, 4])  # the folders' order has field before forest
    assert np.array_equal(found, np.kron(by_name[squares], np.ones((64, 64))))
    curves = csv_rows("mine_curves.csv")
    assert [row["step"] for row in curves if row["validation_accuracy"]] == ["7", "14", "21"]
    assert Path("mine_curves.png").read_bytes().startswith(b"\x89PNG")


def test_an_augmented_run_resumes_exactly_and_only_on_its_own_images(monkeypatch):
    monkeypatch.setattr(steps, "CHECKPOINT_SECONDS", 0)
    more = 'augment = { flip = "both", rotate = 45, random_operations = 2, erase = 0.5 }'
    recipe, data = read_recipe(tiny_recipe(epochs=1.5, more=more), SIZE), class_folders("data")
    loop.train(data, Path("whole"), recipe, device="cpu")
    with pytest.raises(KeyboardInterrupt):
        loop.train(data, Path("resumed"), recipe, device="cpu", progress=interrupt_at(8))
    with pytest.raises(TrainingError, match="other images"):
        loop.train(class_folders("new/data", seed=1), Path("resumed"), recipe, device="cpu")
    loop.train(data, Path("resumed"), recipe, device="cpu")
    assert Path("resumed").read_bytes() == Path("whole").read_bytes()


def test_two_workers_train_as_one_does():
    changes = SIZE | {"schedule": {"steps": 3, "learning_rate": 1e-3}}
    recipe, data, done = read_recipe(tiny_recipe(), changes), class_folders("data"), []
    loop.train(data, Path("one"), recipe, device="cpu", precision="fp32")
    shared = {"workers": 2, "progress": lambda _, step, __: done.append(step)}
    loop.train(data, Path("two"), recipe, device="cpu", precision="fp32", **shared)
    assert done == [1, 2, 3]
    one, two = (read_weights(Path(name)).tensors() for name in ("one", "two"))
    assert np.mean([np.abs(one[name] - two[name]).mean() for name in one]) < 1e-5
    with pytest.raises(OptionError, match="does not divide"):
        loop.train(data, Path("three"), recipe, device="cpu", workers=3)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_follows_fp32(precision):
    plan = plan_training(class_folders("data"), read_recipe(tiny_recipe(), SIZE))
    batch = torch.utils.data.default_collate([plan.training_chips()[n] for n in range(2)])
    device = "cuda" if torch.cuda.is_available() else "cpu"
    full, half = (Run(plan, device, kind).step(*batch) for kind in ("fp32", precision))
    assert half != full
    assert half == pytest.approx(full, abs=0.02)


def test_the_head_alone_learns_from_one_pass():
    plan = plan_training(class_folders("data"), read_recipe(tiny_recipe(), SIZE))
    run = Run(plan, "cpu", "fp32")
    before = [parameter.clone() for parameter in run.scorer.network.encoder.parameters()]
    fit_head(run, plan.training_images(), lambda *_: None)
    assert validate(run, plan.validation_chips())["validation_accuracy"] == 1
    assert all(map(torch.equal, before, run.scorer.network.encoder.parameters(), strict=True))


def test_each_epoch_has_every_image_once():
    plan = plan_training(class_folders("data"), read_recipe(tiny_recipe(epochs=2), SIZE))
    chips = [plan.training_chips()[n].image.tobytes() for n in range(56)]
    assert len(set(chips[:28])) == 28
    assert set(chips[:28]) == set(chips[28:])
    assert chips[:28] != chips[28:]


def test_lace_nets_rates_follow_its_paper():
    small = {"width": 16, "depths": [1, 1]}
    changes = SIZE | {"pretrained": False, "options": small, "schedule": {"steps": 50}}
    recipe = read_recipe(ROOT / "workflows/papers/lace_net.toml", changes)
    run = Run(plan_training(class_folders("data"), recipe), "cpu", "fp32")
    rate_of = {id(p): group for group in run.optimiser.param_groups for p in group["params"]}
    block, rest = (rate_of[id(run.trained[n])] for n in ("encoder.lace.gain", "head.score.weight"))
    for step in range(50):
        cosine = 0.01 + 0.99 * (1 + math.cos(math.pi * (step - 3) / 47)) / 2
        share = 0.001 + 0.999 * step / 3 if step < 3 else cosine
        assert (rest["lr"], block["lr"]) == pytest.approx((1.25e-4 * share, 2.5e-4 * share))
        run.optimiser.step()
        run.rates.step()


def test_the_loss_of_a_chip_is_smoothed_cross_entropy():
    recipe = read_recipe(ROOT / "workflows/papers/fs_lmffnet.toml")
    logits, labels = torch.randn(5, 7), torch.tensor([0, 3, 6, 3, 1])
    shares = torch.eye(7)[labels][..., None, None]
    found = cell_loss(logits[..., None, None], shares, torch.empty(5, 0, 4), recipe)
    expected = torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.1)
    torch.testing.assert_close(found, expected)


def test_flips_and_turns_give_all_eight_views_and_erasing_leaves_the_mean():
    image = np.random.default_rng(0).integers(100, 256, (5, 224, 224), np.uint8)

    def views(**augment):
        rngs = map(np.random.default_rng, range(60))
        return [augmented(rng, image, Augment(**augment), [7] * 5) for rng in rngs]

    eight = {
        np.rot90(side, k, (1, 2)).tobytes() for side in (image, image[..., ::-1]) for k in range(4)
    }
    assert {view.tobytes() for view in views(flip="both", quarter_turns=True)} == eight
    assert len({view.tobytes() for view in views(flip="horizontal")}) == 2
    erased = np.array([(view == 7).mean() for view in views(erase=0.25)])
    assert 8 < np.count_nonzero(erased) < 24
    assert erased.max() < 0.34
    assert not any(np.array_equal(view, image) for view in views(random_operations=2))


PAPER_RECIPES = [*ROOT.glob("workflows/papers/*.toml"), *ROOT.glob("workflows/short/*.toml")]


@pytest.mark.parametrize("path", sorted(PAPER_RECIPES), ids=lambda p: f"{p.parent.name}-{p.stem}")
def test_each_papers_recipe_builds_its_own_network(path):
    recipe = read_recipe(path)
    assert (recipe.model, recipe.head, recipe.data.train_share) == (path.stem, "chip", 0.8)
    with torch.device("meta"):
        network = rsmap.create_model(recipe.model, 7, **recipe.options)
    assert recipe.pretrained == bool(network.encoder.backbone_repo)
    assert recipe.published


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--train-share 80", "train_share"),
        ("--epochs 0", "epochs"),
        ("--head dense --epochs 3", "need head"),
        ("--epochs 1 --steps 1", "either steps or epochs"),
        ("--scale 0.1", "reflectances of"),
        ("--sensor sentinel2", "does not name its bands"),
        ("--recipe loop.toml", "extends itself"),
    ],
)
def test_invalid_options_are_named(command, words, message):
    Path("loop.toml").write_text('extends = "loop.toml"')
    status, _, notes = command(
        "train", class_folders("data"), "--ground-size", 1, "-o", "w", *words.split()
    )
    assert (status, message in notes) == (2, True)
