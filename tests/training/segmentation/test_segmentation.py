"""Training a pixel head on a folder of imagery."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    CLASSES,
    PIXEL_HEAD,
    SPECTRA,
    class_folders,
    colour_weights,
    counts,
    landscape,
    mapped,
    write_raster,
    write_scene,
)
from torch.utils.data import default_collate

from rsmap.core.errors import TrainingError
from rsmap.core.scaling import from_16_bit
from rsmap.training import loop
from rsmap.training.recipe import read_recipe
from rsmap.training.segmentation import plan as planning
from rsmap.training.segmentation.imagery import BANDS, GAIN, HAZE, Imagery, read_index
from rsmap.training.segmentation.layouts import pixel_numbers

CPU = torch.device("cpu")
STILL = dict.fromkeys(
    ("season", "terrain", "rough_water", "cloud", "corrected", "coarse", "landsat"), 0
)


@pytest.fixture
def folder():
    rows = ["file,level,place"]
    for number in range(8):
        codes = landscape(130, 150, seed=number)
        bands = counts(codes, 4)[[2, 1, 0, 0, 3, 3, 3, 3, 0]]
        write_raster(f"data/images/{number}.tif", bands[: 3 if number == 7 else 9])
        is_class = codes == np.arange(1, len(CLASSES) + 2)[:, None, None]
        write_raster(f"data/labels/{number}.tif", is_class * np.uint8(255))
        rows.append(f"{number}.tif,L1C,place {number // 2}")
    Path("data/index.csv").write_text("\n".join(rows))
    return Path("data")


def recipe(**changes):
    classes = "".join(f'[[classes]]\nname = "{c.name}"\ncolour = "{c.colour}"\n' for c in CLASSES)
    Path("recipe.toml").write_text(
        'head = "pixel"\noptions = { encoder = false }\ndata = { validation_share = 0.4 }\n'
        "schedule = { steps = 45, batch_size = 2, learning_rate = 0.02, validation_chips = 2, "
        "validations = 1 }\n" + classes
    )
    return read_recipe(Path("recipe.toml"), changes)


def batch_of(plan, count):
    layouts = plan.training_chips()
    return default_collate([layouts[index] for index in range(count)])


def test_no_place_is_in_both_splits(folder):
    split = planning.plan_segmentation(folder, recipe(), None).split
    train, validation = ({entry.place for entry in own} for own in split.values())
    assert train
    assert validation
    assert not train & validation


def test_pasted_pixels_keep_their_labels(folder):
    plan = planning.plan_segmentation(folder, recipe(pasting={"pasted": 1}), None)
    pieces, sources, is_rgb, _ = batch_of(plan, 12)
    imagery, numbers = plan.imagery["train"], pixel_numbers(pieces, sources).numpy()
    colours = from_16_bit(imagery.levels[numbers][..., :3])
    assert np.allclose(colours, SPECTRA[imagery.labels[numbers].argmax(-1) + 1, :3], atol=1e-4)
    assert pieces.max() > 20
    assert imagery.levels[numbers[~is_rgb.numpy()]].all()


def test_level_2a_is_brought_to_the_top_of_the_atmosphere(folder):
    first = read_index(folder)[0]
    plain, corrected = (
        from_16_bit(Imagery.read(folder, [first._replace(level=level)], 5).levels)
        for level in ("L1C", "L2A")
    )
    assert np.allclose(corrected, plain * GAIN + HAZE, atol=1e-4)


def test_chips_have_each_usual_set_of_bands_and_are_the_same_each_time(folder):
    plan = planning.plan_segmentation(folder, recipe(sensing={"any_bands": 0}), None)
    chips, again = (plan.on_device(batch_of(plan, 24), CPU, True)[0] for _ in range(2))
    assert torch.equal(chips, again)
    sets = {tuple(np.flatnonzero(chip.amin((1, 2)))) for chip in chips}
    assert sets == {tuple(range(count)) for count in (3, 4, 6, len(BANDS))}


def test_painted_cloud_is_bright_and_takes_the_place_of_the_grounds_label(folder):
    plan = planning.plan_segmentation(folder, recipe(sensing=STILL | {"cloud": 1}), None)
    chips, labels, _ = plan.on_device(batch_of(plan, 8), CPU, True)
    is_cloud, blue = labels[:, -1] == 1, from_16_bit(chips[:, 2].numpy())
    assert 0.1 < is_cloud.float().mean() < 0.95
    assert labels.sum(1).max() == 1
    assert blue[is_cloud].mean() > 1.5 * blue[labels[:, :-1].sum(1) == 1].mean()


def test_trained_weights_map_a_scene_pixel_by_pixel(folder, monkeypatch):
    monkeypatch.setattr(loop, "RANGE_CHIPS", 8)
    monkeypatch.setattr(planning, "ENVELOPE_CHIPS", 4)
    info = loop.train(folder, Path("w.safetensors"), recipe(sensing=STILL | {"picture": 0}))
    assert info.scores["validation_mean_iou"] > 0.8
    truth = landscape(200, 200, size=12, seed=99)
    assert (mapped(write_scene("a.tif", truth, 4), "w.safetensors") == truth).mean() > 0.9


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ("file,level\n0.tif,L3", "Line 2 .* level 'L3'"),
        ("file;level;weight\n0.tif;l2a;-1", "needs a weight over 0"),
        ("name,kind\n0.tif,L1C", "'file' and 'level'"),
    ],
)
def test_a_faulty_index_is_explained(folder, index, message):
    (folder / "index.csv").write_text(index)
    with pytest.raises(TrainingError, match=message):
        read_index(folder)


def test_labels_of_another_size_are_named(folder):
    write_raster(folder / "labels/0.tif", np.zeros((5, 9, 9), np.uint8))
    with pytest.raises(TrainingError, match=r"labels.0\.tif must be of its image's size"):
        Imagery.read(folder, read_index(folder), 5)


def test_weights_for_pixels_are_not_scored_on_whole_images(command):
    weights = colour_weights(Path("w.safetensors"), **PIXEL_HEAD)
    status, _, notes = command("evaluate", class_folders("images", 2), "--weights", weights)
    assert status
    assert "rsmap assess" in notes
