import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import CORNER, class_folders, tiny_recipe, write_raster
from PIL import Image

from rsmap.core.errors import TrainingError
from rsmap.training.folder_plan import plan_training
from rsmap.training.recipe import read_recipe


def plan(folder, **changes):
    changes["data"] = {"ground_size": 10} | changes.get("data", {})
    return plan_training(Path(folder), read_recipe(tiny_recipe(), changes))


def names(images):
    return sorted(f"{image.path.parent.name}/{image.path.name}" for image in images)


def test_the_split_is_stratified_seeded_and_apart():
    split = plan(class_folders("data", 20)).split
    counts = {
        part: np.bincount([i.label for i in images]).tolist() for part, images in split.items()
    }
    assert counts == {"train": [14] * 4, "validation": [2] * 4, "test": [4] * 4}
    assert len({image.path for images in split.values() for image in images}) == 80
    assert names(plan("data", seed=1).split["test"]) != names(split["test"])
    other_recipe = plan("data", model="csat", data={"validation_share": 0.4})
    assert names(other_recipe.split["test"]) == names(split["test"])


def test_a_copy_of_a_training_image_is_never_held_out():
    split = plan(class_folders("data")).split
    shutil.copy(split["train"][0].path, split["test"][0].path)
    assert names(plan("data").split["test"]) == names(split["test"][1:])


def test_an_archive_works_as_it_unpacks():
    clean = plan(class_folders("clean"))
    root = class_folders("download/LandUse/Images")
    shutil.copytree(root, "download/__MACOSX/LandUse")
    for litter in ("../readme.txt", "forest/Thumbs.db", "forest/._0.png"):
        (root / litter).write_text("litter")
    Path("download/w_explained").mkdir()
    Path("download/w_explained/grad_cam.png").write_text("from rsmap explain")
    (root / "forest" / "9.png").rename(root / "forest" / "9.PNG")
    found = plan("download")
    assert [land.name for land in found.info.classes] == ["field", "forest", "town", "water"]
    assert [i.digest for i in found.split["test"]] == [i.digest for i in clean.split["test"]]


def test_split_folders_stand_however_they_are_spelt():
    for seed, (name, count) in enumerate({"train_set": 5, "val": 2, "TEST": 3}.items()):
        class_folders(f"data/{name}", count, seed=seed)
    Path("data/TEST/forest").rename("data/TEST/Forest")
    split = plan("data").split
    folders = {part: [i.path.parts[1] for i in images] for part, images in split.items()}
    assert folders == {
        "train": ["train_set"] * 20,
        "validation": ["val"] * 8,
        "test": ["TEST"] * 12,
    }


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("part", ["train", "validation", "test"])
def test_a_cut_off_image_is_named_before_training(part, suffix):
    images = plan(class_folders("data", suffix=suffix)).split[part]
    images[-1].path.write_bytes(images[-1].path.read_bytes()[:-200])
    with pytest.raises(TrainingError, match=f"Cannot read the image .*{images[-1].path.name}"):
        plan("data")


def test_palette_grey_and_alpha_rgb_images_read_as_colour():
    found = plan(class_folders("data"))
    image = Image.new("RGB", (32, 32), (51, 51, 51))
    for mode in ("P", "L", "RGBA"):
        for suffix in (".png", ".tif")[: 1 if mode == "L" else 2]:
            image.convert(mode).save(f"other{suffix}")
            assert np.unique(found.reader.read(Path(f"other{suffix}"))).tolist() == [51]


def test_the_resolution_is_corrected_for_resizing():
    class_folders("data", side=64)
    assert plan("data").info.resolution == pytest.approx(10 * 64 / 224, 1e-5)
    cropped = plan("data", augment={"test_size": 256})
    assert cropped.info.resolution == 10 * 64 / 256
    assert cropped.reader.read(Path("data/town/0.png")).shape == (256, 256, 3)
    assert cropped.training_images().reader.read(Path("data/town/0.png")).shape == (224, 224, 3)
    assert plan("data", head="dense", schedule={"steps": 1}).info.resolution == 10


def test_the_resolution_comes_from_a_georeference_or_is_asked_for():
    def write(path, values):
        write_raster(
            path, (values[:3] * 900).astype(np.uint8), transform=CORNER @ CORNER.scale(0.7)
        )

    found = plan(class_folders("placed", suffix=".tif", write=write), data={"ground_size": None})
    assert found.info.resolution == pytest.approx(1, 1e-3)
    with pytest.raises(TrainingError, match="--ground-size"):
        plan(class_folders("plain"), data={"ground_size": None})


def test_an_image_with_other_bands_is_named():
    class_folders("data")
    write_raster("data/town/odd.tif", np.ones((5, 32, 32), np.uint16))
    with pytest.raises(TrainingError, match=r"odd\.tif has the bands #1"):
        plan("data")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: shutil.rmtree("data"), "not a folder"),
        (lambda: [shutil.rmtree(f"data/{n}") for n in ("town", "field", "water")], "two or more"),
        (lambda: [path.unlink() for path in Path("data/town").glob("[1-9].png")], "class town"),
    ],
)
def test_too_little_data_is_refused(spoil, message):
    class_folders("data")
    spoil()
    with pytest.raises(TrainingError, match=message):
        plan("data")
