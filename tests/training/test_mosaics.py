import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CLASSES, ROOT, landscape, matches, picture, weights_info, write_scene
from PIL import Image

import rsmap
from rsmap.errors import TrainingError
from rsmap.models import load_trunk
from rsmap.models.trained import load_scorer, untrained_network
from rsmap.training import loop, steps
from rsmap.training.loss import cell_loss
from rsmap.training.low_rank import add_updates, trained_tensors
from rsmap.training.mosaics import UNLABELLED, Mosaics
from rsmap.training.plan import plan_training
from rsmap.training.recipe import Layout, read_recipe
from rsmap.weights.file import read_weights, write_weights
from rsmap.weights.trunks import pinned_trunk

RECIPE = """
pretrained = false
[options]
width = 8
depths = [1, 1, 1, 1]
spline_rank = 2
[data]
ground_size = 10
validation_share = 0.2
[scaling]
white = 0.275
mean = [90, 90, 90]
std = [40, 40, 40]
[schedule]
steps = {steps}
batch_size = 2
learning_rate = 0.004
validation_chips = 2
""" + "".join(
    f'[[classes]]\nname = "{land.name}"\ncolour = "{land.colour}"\nfolders = ["{land.name}"]\n'
    for land in CLASSES
)


@pytest.fixture
def data(tmp_path):
    rng = np.random.default_rng(0)
    for code, land in enumerate(CLASSES, 1):
        (folder := tmp_path / "data" / "train" / land.name).mkdir(parents=True)
        for number in range(5):
            pixels = picture(np.full((64, 64), code)) + rng.integers(0, 4, (3, 64, 64), np.uint8)
            Image.fromarray(pixels.transpose(1, 2, 0)).save(folder / f"{number}.png")
    return tmp_path / "data"


def recipe_file(steps):
    Path("recipe.toml").write_text(RECIPE.format(steps=steps))
    return Path("recipe.toml")


def test_trained_weights_map_a_scene(data, command):
    status, printed, _ = command(
        "train", data, "--recipe", recipe_file(60), "-o", "mine.safetensors", "--json"
    )
    assert status == 0
    assert json.loads(printed)["scores"]["validation_cell_accuracy"] > 0.9
    truth = landscape(size=100)
    result = rsmap.classify(write_scene("scene.tif", truth), weights="mine.safetensors")
    assert matches(result.landcover.to_numpy(), truth, margin=20)
    assert not list(Path().glob("*.checkpoint"))
    assert (
        "--overwrite"
        in command("train", data, "--recipe", "recipe.toml", "-o", "mine.safetensors")[2]
    )


def test_an_interrupted_run_resumes_exactly(data, monkeypatch):
    def interrupt(_stage, done, _total):
        if done == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(steps, "CHECKPOINT_SECONDS", 0)
    recipe = read_recipe(recipe_file(4))
    loop.train(data, Path("whole"), recipe, device="cpu")
    with pytest.raises(KeyboardInterrupt):
        loop.train(data, Path("resumed"), recipe, device="cpu", progress=interrupt)
    with pytest.raises(TrainingError, match="another recipe"):
        loop.train(data, Path("resumed"), read_recipe(recipe_file(5)), device="cpu")
    taken = []
    loop.train(
        data, Path("resumed"), recipe, device="cpu", progress=lambda _, done, __: taken.append(done)
    )
    assert taken == [3, 4]
    assert Path("resumed").read_bytes() == Path("whole").read_bytes()


def test_a_second_run_extends_the_recipe_and_starts_from_the_first(data):
    loop.train(data, Path("first"), read_recipe(recipe_file(2)), device="cpu")
    first = read_weights(Path("first"))
    Path("more.toml").write_text('extends = "recipe.toml"\n[schedule]\nlearning_rate = 1e-9')
    info = loop.train(
        data, Path("second"), read_recipe(Path("more.toml")), device="cpu", start=first
    )
    assert [recipe["schedule"]["learning_rate"] for recipe in info.training.recipes] == [4e-3, 1e-9]
    for name, tensor in read_weights(Path("second")).tensors().items():
        np.testing.assert_allclose(tensor, first.tensors()[name], atol=1e-6)
    # Another seed would validate on images that the first run trained on.
    Path("other.toml").write_text('extends = "recipe.toml"\nseed = 1')
    with pytest.raises(TrainingError, match="another trunk or split"):
        loop.train(data, Path("third"), read_recipe(Path("other.toml")), device="cpu", start=first)


def test_low_rank_updates_are_stored_alone_and_merged_on_load(tmp_path):
    info = weights_info(options={}, trunk=pinned_trunk(rsmap.models.FgSwinKan.trunk_repo))
    network = untrained_network(info).eval()
    add_updates(network, load_trunk(network, info.trunk), rank=2)
    torch.manual_seed(0)
    for name, parameter in network.named_parameters():
        if name.endswith(".up"):
            parameter.data.normal_(std=0.02)
    write_weights(tmp_path / "w", info, trained_tensors(network))
    image = torch.randn(1, 3, 224, 224)
    with torch.no_grad():
        merged = load_scorer(read_weights(tmp_path / "w")).network(image)
        torch.testing.assert_close(merged, network(image), atol=1e-3, rtol=0)
    assert (tmp_path / "w").stat().st_size < 5e6


def test_only_the_train_folder_is_read_and_validation_is_apart(data):
    (data / "test" / "forest").mkdir(parents=True)
    (data / "test" / "forest" / "0.png").write_text("never decoded")
    plan = plan_training(data, read_recipe(recipe_file(1)))
    training, validation = plan.training_chips().patches, plan.validation_chips().patches
    assert [(len(t), len(v)) for t, v in zip(training, validation, strict=True)] == [(4, 1)] * 4
    assert not any(np.array_equal(image, validation[0][0]) for image in training[0])


def test_a_corrupt_image_is_named(data):
    (data / "train" / "town" / "3.png").write_text("not an image")
    with pytest.raises(TrainingError, match=r"town.3\.png"):
        plan_training(data, read_recipe(recipe_file(1)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps = [", "not TOML"),
        (RECIPE.format(steps=0), "schedule.steps"),
        ("colour = 1\n" + RECIPE.format(steps=1), "colour"),
    ],
)
def test_a_faulty_recipe_names_its_fault(tmp_path, text, message):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(TrainingError, match=message):
        read_recipe(tmp_path / "r.toml")


@pytest.mark.parametrize("layout", [Layout(), Layout(small_pieces=99, small_classes={"forest": 1})])
def test_mosaic_labels_follow_the_pixels(data, layout):
    recipe = read_recipe(recipe_file(1)).model_copy(update={"mosaic": layout})
    image, shares, _ = plan_training(data, recipe).training_chips()[0]
    colours = picture(np.arange(1, 5)[None])[:, 0] + 1.5
    cells = image.reshape(3, 28, 8, 28, 8).mean((2, 4))
    np.testing.assert_allclose(cells, np.einsum("bc,cij->bij", colours, shares), atol=1)


def test_the_shipped_recipe_makes_cloud_and_leaves_narrow_classes_unlabelled():
    recipe = read_recipe(ROOT / "workflows" / "sentinel2_fg_swin_kan.toml")
    patches = [[np.full((64, 64, 3), 20 * code, np.uint8)] for code in range(10)]
    mosaics = [Mosaics(patches, recipe, 40)[index] for index in range(40)]
    totals = np.sum([mosaic.shares.sum((1, 2)) for mosaic in mosaics], axis=0)
    assert [total > 0 for total in totals] == [not c.narrow for c in recipe.classes] + [True]
    assert {code for mosaic in mosaics for code in mosaic.narrow[:, 0]} == {UNLABELLED, 3, 8}


def test_a_narrow_road_costs_less_than_none_or_a_wide_one():
    recipe = read_recipe(ROOT / "workflows" / "sentinel2_fg_swin_kan.toml")

    def loss(road_rows):
        logits = torch.zeros(1, 10, 28, 28)
        logits[0, 0], logits[0, 3, :road_rows] = 10, 20
        return cell_loss(logits, torch.zeros_like(logits), torch.tensor([[[3, 0, 0]]]), recipe)

    assert loss(2) < 0.01 < min(loss(0), loss(8))
