"""Training a pixel head on images and masks."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    CLASSES,
    PIXEL_HEAD,
    RGBN,
    TINY,
    WATER,
    counts,
    csv_rows,
    interrupt_at,
    landscape,
    mapped,
    random_weights,
    rgb_image,
    shifted,
    write_raster,
    write_scene,
)

import rsmap
from rsmap.models.scorer import load_scorer
from rsmap.models.weights.file import read_weights
from rsmap.runtime import Network
from rsmap.runtime.gpu import TorchBackend
from rsmap.training import loop, steps
from rsmap.training.loss import mask_loss
from rsmap.training.pixels import crops
from rsmap.training.pixels.from_masks import plan_masks
from rsmap.training.recipe import DEFAULTS, Masks, read_recipe
from rsmap.training.run import Run

NAMES = tuple(land.name for land in CLASSES)


@pytest.fixture(autouse=True)
def _uncompiled(monkeypatch):
    monkeypatch.setattr(Network, "load", lambda own: TorchBackend(own.weights, "cpu", batch_size=1))


def ground(seed, side=64):
    """Its only water is a stream one pixel wide, which most tiles lack."""
    codes = landscape(side, side, size=16, seed=seed).clip(1, 3)
    if seed % 4 == 0:
        codes[:, 20 + seed] = WATER
    return codes


def tiles(
    write=lambda path, codes, **place: write_scene(path, codes, 4, **place), count=10, root="data"
):
    for number in range(count):
        write(f"{root}/images/{number}.tif", ground(number), transform=shifted(number))
        write_raster(f"{root}/masks/{number}.tif", ground(number), transform=shifted(number))
    Path("legend.csv").write_text(
        "code,name\n" + "".join(f"{n},{x}\n" for n, x in enumerate(NAMES, 1))
    )
    Path("recipe.toml").write_text(
        f"extends = '{DEFAULTS / 'masks.toml'}'\nmasks = {{ crop = 32 }}\n"
        "schedule = { steps = 50, batch_size = 4 }\n"
    )
    return Path(root)


def started(data, start, **masks):
    recipe = read_recipe(Path("recipe.toml"), {"masks": masks})
    plan = plan_masks(data, recipe, read_weights(start))
    loop.start_decoder(run := Run(plan, "cpu", "fp32"), plan)
    run.scorer.eval()
    return run, plan, plan.split["train"][0].read(plan.info, True)


def test_from_pairs_to_a_map_with_its_rare_thin_class(command, tiny_weights):
    words = "--legend legend.csv --recipe recipe.toml --train-share 0.8 -o w --json --start"
    report = json.loads(command("train", tiles(), *words.split(), tiny_weights)[1])
    assert report["mean_iou"] > 0.9
    assert tuple(row["class_name"] for row in report["classes"]) == NAMES
    truth = ground(40, 200)
    found = mapped(write_scene("scene.tif", truth, 4), "w")
    assert (found == truth).mean() > 0.97
    assert (found[truth == WATER] == WATER).mean() > 0.9

    scored = json.loads(command("evaluate", "data", "--weights", "w", "--json")[1])
    assert (scored["images"], scored["pixels"]) == (2, 2 * 64**2)
    assert "test split" in scored["runs"][0]["split"]
    assert scored["mean_iou"] > 0.9
    assert [row["name"] for row in csv_rows("w_evaluation/metrics.csv")] == [*NAMES, "(macro)"]

    # Against masks that are wrong in a known way, the figures are those of the map.
    write_scene("other/images/a.tif", truth, 4)
    write_raster("other/masks/a.tif", wrong := np.roll(truth, 5, 0))
    scored = json.loads(command("evaluate", "other", "--weights", "w", "--json", "-o", "o")[1])
    ious = [
        ((found == n) & (wrong == n)).sum() / ((found == n) | (wrong == n)).sum()
        for n in range(1, 5)
    ]
    assert [row["iou"] for row in scored["classes"]] == pytest.approx(ious, abs=1e-3)
    assert scored["mean_iou"] == pytest.approx(np.mean(ious), abs=1e-3)


def test_two_bands_of_raw_values_for_as_long_as_asked(tiny_weights, monkeypatch):
    def write(path, codes, **place):
        return write_raster(path, counts(codes, 4)[[0, 3]], **place)

    ticks = iter(range(10**6))
    monkeypatch.setattr(steps, "time", type("Clock", (), {"monotonic": lambda: next(ticks) / 2}))
    rsmap.train(tiles(write), "w", recipe="recipe.toml", start=tiny_weights, minutes=0.75)
    rates = [float(row["learning_rate"]) for row in csv_rows("w_curves.csv")]
    assert 44 <= len(rates) <= 46  # two readings of the clock a step
    assert rates[-1] < max(rates) / 50
    assert (mapped(write("scene.tif", truth := ground(41, 100)), "w") == truth).mean() > 0.95


@pytest.mark.parametrize("model", TINY)
def test_kept_features_stand_in_for_the_encoder(model):
    start = random_weights(Path("start"), model=model, options=TINY[model])
    run, plan, chip = started(tiles(count=2), start)
    for parameter in run.scorer.network.head.projections.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    bands = run.scorer.standardise(torch.from_numpy(chip.levels[None]))
    encoded = plan.features.of(chip)
    with torch.no_grad():
        whole = run.scorer.network(bands)
        kept = run.scorer.network(bands, encoded.features(0, 0, 224)[None])
        other = run.scorer.network(bands, encoded.features(0, 0, 224)[None].flip(1))
    assert (whole - kept).abs().mean() < (whole - other).abs().mean() / 20
    assert torch.allclose(
        encoded.features(16, 40, 32), encoded.features(0, 0, 224)[2:6, 5:9], atol=1e-5
    )


def test_a_pixel_start_keeps_its_features_and_its_cloud():
    start = random_weights(Path("start"), **PIXEL_HEAD)
    run, plan, chip = started(tiles(count=2), start)
    assert (plan.info.bands, plan.info.optional_bands, plan.info.chip) == (RGBN, (), 448)
    nine = np.pad(chip.levels, [(0, 5), (0, 0), (0, 0)])
    with torch.no_grad():
        before = load_scorer(read_weights(start)).logits(torch.from_numpy(nine[None]))[0]
        after = run.scorer.logits(torch.from_numpy(chip.levels[None]))[0]
    assert torch.allclose(after[-1], before[-1] - before[:-1].logsumexp(0), atol=1e-3)


def test_more_tiles_than_memory_and_an_interrupted_run(tiny_weights, monkeypatch):
    monkeypatch.setattr(crops, "MEMORY", 4 * crops.FEATURE_BYTES)
    monkeypatch.setattr(crops, "PIXELS_A_TILE", 2 * 32**2)
    monkeypatch.setattr(steps, "CHECKPOINT_SECONDS", 0)
    _, plan, _ = started(tiles(), tiny_weights)
    chips, used = plan.training_chips(), set()
    for index in range(30):
        chips[index]
        used |= chips.held.keys()
        assert max(len(chips.held), len(plan.features.held)) <= 3
    assert len(used) > 6

    settings = {"recipe": "recipe.toml", "start": tiny_weights, "steps": 3}
    rsmap.train("data", "whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        rsmap.train("data", "parts", progress=interrupt_at(1), **settings)
    rsmap.train("data", "parts", **settings)
    assert Path("whole").read_bytes() == Path("parts").read_bytes()


def test_the_whole_network_learns_from_partial_labels_with_or_without_near_infrared():
    towns, woods = [0, 0, 0, 1, 0], [0, 1, 0, 0, 0]
    for name, bands, table in (("towns", 4, towns), ("woods", 4, woods), ("rgb", 3, woods)):
        for number in range(3):
            codes = landscape(100, 100, size=16, seed=number).clip(1, 3)
            write_raster(f"data/{name}/images/{number}.tif", rgb_image(codes, bands), None)
            write_raster(f"data/{name}/masks/{number}.tif", np.uint8(table)[codes], None)
    Path("recipe.toml").write_text(
        'head = "pixel"\ndata = { ground_size = 10 }\nmasks = { zoom = 1.2 }\n'
        "disturbance = { noise = 0.5, shadow = 0.05 }\n"
        'schedule = { steps = 30, batch_size = 2, optimiser = "muon", learning_rate = 0.02, '
        'rates = { encoder = 0.002, "head.score" = 0.06 } }\n'
        'sets = [{ folder = "towns", legend = { 0 = "forest|field", 1 = "town" } },\n'
        '  { folder = "woods", legend = { 0 = "field|town", 1 = "forest" } },\n'
        '  { folder = "rgb", legend = { 0 = "field|town", 1 = "forest" } }]\n'
    )
    start = random_weights(Path("start"), options={"width": 8, "depths": [1], "kan": False})
    info = rsmap.train("data", "w", recipe="recipe.toml", start=start)
    assert info.class_names == ("town", "forest", "field")
    before, after = (read_weights(Path(path)).tensors() for path in (start, "w"))
    name = "encoder.trunk.patch_embed.proj.weight"
    assert 0 < np.abs(before[name] - after[name]).mean() < np.abs(before[name]).mean() / 2
    truth = landscape(100, 100, size=16, seed=9).clip(1, 3)
    for bands in (3, 4):
        found = mapped(write_raster("scene.tif", rgb_image(truth, bands), names=RGBN[:bands]), "w")
        assert (found == np.array([0, 2, 3, 1])[truth]).mean() > 0.85  # no mask names a field


def test_a_partial_label_asks_for_the_sum_of_its_classes():
    logits = torch.randn(1, 3, 4, 4, generator=torch.Generator().manual_seed(0)).requires_grad_()
    allowed = torch.tensor([True, True, False])[:, None, None].repeat(1, 1, 4, 4)
    allowed[..., 0] = False
    (found,) = torch.autograd.grad(mask_loss(logits, allowed, Masks(), 0), logits)
    (wanted,) = torch.autograd.grad(-logits.softmax(1)[:, :2, :, 1:].sum(1).log().mean(), logits)
    assert torch.allclose(found, wanted, atol=1e-6)
