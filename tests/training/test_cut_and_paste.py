import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    CLASSES,
    FIELD,
    FOREST,
    ROOT,
    WATER,
    MeanColour,
    full_disk,
    interrupt_at,
    landscape,
    matches,
    rgb_image,
    weights_info,
    write_scene,
)
from PIL import Image

import rsmap
from rsmap.core.errors import TrainingError
from rsmap.models.factory import load_backbone
from rsmap.models.fg_swin_kan import FgSwinKan
from rsmap.models.scorer import load_scorer, untrained_network
from rsmap.models.weights.backbones import pinned_backbone
from rsmap.models.weights.file import read_weights, write_weights
from rsmap.training import loop, steps
from rsmap.training.cut_and_paste import PastedChips
from rsmap.training.folder_plan import plan_training
from rsmap.training.lora import add_updates, trained_tensors
from rsmap.training.loss import cell_loss
from rsmap.training.muon import orthogonalised
from rsmap.training.patches import UNLABELLED, Patch
from rsmap.training.recipe import Layout, read_recipe
from rsmap.training.shores import water_of
from rsmap.training.teacher import mapped_by

SHIPPED = ROOT / "workflows" / "shipped"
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
            pixels = rgb_image(np.full((64, 64), code)) + rng.integers(0, 4, (3, 64, 64), np.uint8)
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


@pytest.mark.parametrize("optimiser", ["adamw", "muon"])
def test_an_interrupted_run_resumes_exactly(data, monkeypatch, optimiser):
    monkeypatch.setattr(steps, "CHECKPOINT_SECONDS", 0)
    recipe = read_recipe(recipe_file(4), {"schedule": {"optimiser": optimiser}})
    loop.train(data, Path("whole"), recipe, device="cpu")
    with pytest.raises(KeyboardInterrupt):
        loop.train(data, Path("resumed"), recipe, device="cpu", progress=interrupt_at(2))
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
    with pytest.raises(TrainingError, match="another backbone or split"):
        loop.train(data, Path("third"), read_recipe(Path("other.toml")), device="cpu", start=first)


def test_int8_ranges_are_stored_once_enough_chips_were_seen(data, monkeypatch):
    monkeypatch.setattr(loop, "RANGE_CHIPS", 8)
    monkeypatch.setattr("rsmap.training.folder_plan.COLOUR_TABLE_CHIPS", 8)

    def trained(name, start=None):
        loop.train(data, Path(name), read_recipe(recipe_file(2)), start=start)
        return read_weights(Path(name))

    first = trained("first")
    assert first.int8_tensors() == {}
    with monkeypatch.context() as patched:  # weights are written only once they are whole
        patched.setattr(loop, "int8_tensors", full_disk)
        with pytest.raises(OSError, match="No space"):
            trained("second", first)
    assert not Path("second").exists()
    second = trained("second", first)
    assert second.int8_tensors()
    assert second.colour_table.any()


def test_lora_updates_are_stored_alone_and_merged_on_load(tmp_path):
    info = weights_info(options={}, backbone=pinned_backbone(FgSwinKan.backbone_repo))
    network = untrained_network(info).eval()
    add_updates(network, load_backbone(network, info.backbone), rank=2)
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
    training, validation = plan.training_chips().known, plan.validation_chips().known
    assert [(len(t), len(v)) for t, v in zip(training, validation, strict=True)] == [(4, 1)] * 4
    assert not any(np.array_equal(p.image, validation[0][0].image) for p in training[0])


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
def test_an_invalid_recipe_names_its_error(tmp_path, text, message):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(TrainingError, match=message):
        read_recipe(tmp_path / "r.toml")


@pytest.mark.parametrize(
    "layout",
    [
        Layout(),
        Layout(small_pieces=99, small_classes={"forest": 1}),
        Layout(zoom=2, roads={"town": 9}),
    ],
)
def test_pasted_labels_follow_the_pixels(data, layout):
    recipe = read_recipe(recipe_file(1)).model_copy(update={"mosaic": layout})
    image, shares, _ = plan_training(data, recipe).training_chips()[0]
    colours = rgb_image(np.arange(1, 5)[None])[:, 0] + 1.5
    cells = image.reshape(3, 28, 8, 28, 8).mean((2, 4))
    np.testing.assert_allclose(cells, np.einsum("bc,cij->bij", colours, shares), atol=1)


def test_the_shipped_recipe_makes_cloud_and_channels_and_leaves_roads_unlabelled():
    recipe = read_recipe(SHIPPED / "sentinel2.toml")
    patches = [
        Patch(np.full((64, 64, 3), 20 * code, np.uint8), code, land.share_in(land.folders[0]))
        for code, land in enumerate(recipe.classes)
    ]
    chips = [PastedChips(patches, recipe, 40)[index] for index in range(40)]
    totals = np.sum([chip.shares.sum((1, 2)) for chip in chips], axis=0)
    assert [total > 0 for total in totals] == [c.name != "highway" for c in recipe.classes] + [True]
    assert {code for chip in chips for code in chip.squares[:, 0]} == {UNLABELLED, 3, 8}


def test_a_continued_run_sees_new_chips_and_some_are_all_water():
    recipe = read_recipe(SHIPPED / "sentinel2_csat.toml", {"disturbance": {"cloud": 0}})
    grey = np.full((64, 64, 3), 60, np.uint8)
    patches = [Patch(grey, c, 0.25 if land.narrow else 1) for c, land in enumerate(recipe.classes)]
    first, second = (PastedChips(patches, recipe, 40, series) for series in (0, 1))
    assert not np.array_equal(first[0].shares, second[0].shares)
    assert 0 < sum(first[index].shares[-1].all() for index in range(40)) < 10


def test_open_water_takes_the_colour_of_the_river_and_not_of_its_banks():
    trees = np.random.default_rng(0).integers(0, 200, (77, 77, 3), np.uint8)
    river = trees.copy()
    river[:, :20], river[:, 30:50] = (210, 200, 170), (40, 60, 70)
    shore, *open_water = water_of([Patch(river, 4, 0.3), Patch(trees, 4, 0.3)], [Patch(trees, 3)])
    assert np.array_equal(shore.labels == 4, (river == (40, 60, 70)).all(2))
    assert len(open_water) == 2
    for water in open_water:
        assert water.image.mean((0, 1)) == pytest.approx((40, 60, 70), abs=0.1)
        assert water.image.std((0, 1)).max() < 4.2


def test_a_teacher_labels_each_image_that_only_contains_its_class():
    codes = [landscape(72, 72, 40, seed) for seed in range(11)]
    codes[0][:] = FOREST
    for own in codes[1:]:
        own[own == WATER], own[:, 24:48] = FIELD, WATER
    patches = [Patch(rgb_image(own).transpose(1, 2, 0), WATER - 1, 0.3) for own in codes]
    patches[0] = Patch(patches[0].image, FOREST - 1)
    whole, *mapped = mapped_by(MeanColour(), patches, read_recipe(recipe_file(1)))
    assert whole.labels is None
    assert all(matches(p.labels + 1, own, 7) for p, own in zip(mapped, codes[1:], strict=True))


def test_a_student_needs_a_teacher_of_its_own_classes_and_split(data, command):
    loop.train(data, Path("teacher"), read_recipe(recipe_file(1)), device="cpu")
    words = "train", data, "--recipe", "recipe.toml", "-o", "student", "--teacher"
    assert "same classes" in command(*words, "sentinel2")[2]
    assert "another split" in command(*words, "teacher", "--seed", 1)[2]
    assert command(*words, "teacher")[0] == 0
    (recorded,) = read_weights(Path("student")).digests("teacher")
    assert read_weights(Path("teacher")).sha256.startswith(f"{recorded:016x}")


def test_a_start_with_other_classes_lends_all_but_its_last_layer(data):
    recipe = read_recipe(recipe_file(1), {"schedule": {"learning_rate": 1e-9}})
    loop.train(data, Path("first"), read_recipe(recipe_file(2)), device="cpu")
    first = read_weights(Path("first"))
    fewer = recipe.model_copy(update={"classes": recipe.classes[:3]})
    loop.train(data, Path("second"), fewer, device="cpu", start=first)
    second = read_weights(Path("second")).tensors()
    assert len(second.pop("head.score.3.weight")) == len(second.pop("head.score.3.bias")) == 3
    for name, tensor in second.items():
        np.testing.assert_allclose(tensor, first.tensors()[name], atol=1e-6)


def test_muon_evens_out_a_matrixs_singular_values():
    torch.manual_seed(0)
    matrix = torch.randn(40, 12) * torch.logspace(0, 1.5, 12)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    sizes = left.T @ orthogonalised(matrix[None])[0] @ right.T
    torch.testing.assert_close(sizes, torch.diag(sizes.diag()), atol=1e-3, rtol=0)
    assert 0.6 < sizes.diag().min() < sizes.diag().max() < 1.3


def test_a_narrow_road_costs_less_than_none_or_a_wide_one():
    recipe = read_recipe(SHIPPED / "sentinel2.toml")

    def loss(road_rows):
        logits = torch.zeros(1, 10, 28, 28)
        logits[0, 0], logits[0, 3, :road_rows] = 10, 20
        return cell_loss(
            logits, torch.zeros_like(logits), torch.tensor([[[3, 0, 0, 0.25]]]), recipe
        )

    assert loss(2) < 0.01 < min(loss(0), loss(8))
