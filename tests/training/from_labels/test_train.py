import json
from pathlib import Path

import numpy as np
import pytest
import shapely
from helpers import (
    CLASSES,
    CORNER,
    TINY,
    WATER,
    counts,
    interior,
    landscape,
    layer,
    mapped,
    matches,
    random_weights,
    read,
    reflectance,
    write_raster,
)

import rsmap
from rsmap.core.errors import RsmapError
from rsmap.models.weights.file import read_weights
from rsmap.training.from_labels.folds import GAP, make_folds

NAMES = ["B04", "B03", "B02", "B08", "B11"]
TRUTH = landscape(200, 260, size=40)


def write(path, codes, order=range(5), seed=0, **settings):
    """Forest and field differ only in the fifth band, and every band is noisy."""
    looks = reflectance(np.where(codes == 2, 1, codes), 4)
    values = np.concatenate([looks, np.where(codes == 2, 0.3, 0.1)[None]])
    values = values + np.random.default_rng(seed).normal(0, 0.004, values.shape)
    return write_raster(path, (values[list(order)] * 1e4).clip(1).astype(np.uint16), **settings)


def named(path, codes, order=range(5), **settings):
    return write(path, codes, order, names=[NAMES[band] for band in order], scale=1e-4, **settings)


def drawn(codes=TRUTH, each=4, shape=lambda x, y: shapely.box(x - 3, y - 3, x + 3, y + 3)):
    rng, shapes, labels = np.random.default_rng(0), [], []
    for code in range(1, 5):
        inside = np.argwhere(interior(codes, 4) & (codes == code))
        for row, column in rng.permutation(inside)[:each]:
            shapes.append(shape(column + 0.5, row + 0.5))
            labels.append(code)
    return layer(shapes, 4326, kind=[CLASSES[code - 1].name for code in labels], id=labels)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    return random_weights(tmp_path_factory.mktemp("start") / "start")


@pytest.fixture(scope="module")
def trained(tmp_path_factory, start):
    folder = tmp_path_factory.mktemp("trained")
    rsmap.teach(named(folder / "scene.tif", TRUTH), drawn(), folder / "w", weights=start)
    return folder / "w"


def test_another_scene_with_its_bands_in_another_order(trained):
    other = landscape(1100, 150, size=40, seed=1)  # over two tiles
    found = mapped(named("other.tif", other, [4, 2, 3, 1, 0], seed=1), trained)
    assert (found == other).mean() > 0.995
    with pytest.raises(RsmapError, match="needs a swir16 band"):
        mapped(named("short.tif", other, range(4)), trained)


def test_probabilities_and_groups_use_each_pixels_own_bands(trained):
    Path("groups.csv").write_text("class,group\nforest,1\nfield,2\ntown,2\nwater,3\n")
    scene = named("a.tif", TRUTH)
    result = rsmap.classify(scene, weights=trained, reclass="groups.csv", probabilities=True)
    found = result.probabilities.to_numpy().astype(int)
    assert (found.argmax(0) == np.array([0, 0, 1, 1, 2])[TRUTH]).mean() > 0.995
    assert np.abs(found.sum(0) - 100).max() <= 2
    assert np.array_equal(read(result.save("out")["probabilities"]), found[0])


def test_a_stream_one_pixel_wide_survives(trained):
    codes = np.full((100, 100), 3)
    codes[:, 40] = WATER
    codes[60:, :30] = 0
    named("stream.tif", codes.clip(1), mask=codes > 0)
    assert np.array_equal(mapped("stream.tif", trained), codes)


def test_unnamed_numbers_through_the_command(command, start):
    labels = drawn()
    labels = labels[(labels.kind != "town") | (labels.groupby("kind").cumcount() == 0)]
    labels.to_file("labels.gpkg")
    Path("legend.csv").write_text(
        "name;colour\nWater;navy\nTown;red\nField;\nForest;green\nice;white"
    )
    words = "--labels labels.gpkg --field KIND --legend legend.csv -o w --json --start"
    report = json.loads(command("train", write("scene.tif", TRUTH), *words.split(), start)[1])
    rows = [(row["class_name"], row["producers_accuracy"]) for row in report["classes"]]
    assert rows == [("Water", 1), ("Town", None), ("Field", 1), ("Forest", 1)]
    info = read_weights(Path("w")).info
    assert (info.bands, info.classes[0].colour) == (("#1", "#2", "#3", "#4", "#5"), "#000080")
    assert matches(5 - mapped("scene.tif", "w"), TRUTH, 2)
    with pytest.raises(RsmapError, match="--bands 5,4,3,2,1 for the order"):
        mapped(write("turned.tif", TRUTH, range(4, -1, -1)), "w")
    assert matches(5 - mapped("turned.tif", "w", bands="5,4,3,2,1"), TRUTH, 2)


@pytest.mark.parametrize("model", list(TINY)[1:])
def test_every_network_learns_from_points(model):
    start = random_weights(Path("start"), model=model, options=TINY[model])
    rsmap.teach(named("scene.tif", TRUTH), drawn(each=12, shape=shapely.Point), "w", weights=start)
    assert matches(mapped("scene.tif", "w"), TRUTH, 2)


def test_a_raster_of_labels_over_two_scenes_with_a_rare_class(start):
    truth = np.kron([[1, 2], [3, 3]], np.ones((100, 130), int))
    truth[150:154, 200:205] = WATER
    east = CORNER @ CORNER.translation(130, 0)
    scenes = [
        named("west.tif", truth[:, :130]),
        named("east.tif", truth[:, 130:], [4, 3, 2, 1, 0], transform=east),
    ]
    confusion = rsmap.teach(
        scenes, write_raster("labels.tif", truth.astype(np.uint8)), "w", weights=start
    )
    assert confusion.names == ("1", "2", "3", "4")
    assert confusion.counts[3].sum() == 0  # it lies in one place
    assert (mapped(named("whole.tif", truth), "w")[truth == WATER] == WATER).all()


def test_fine_tuning_changes_the_network_and_still_maps(start):
    rsmap.teach(named("scene.tif", TRUTH), drawn(), "w", weights=start, steps=3)
    before, after = (read_weights(Path(path)).tensors() for path in (start, "w"))
    name = "encoder.trunk.patch_embed.proj.weight"
    assert 0 < np.abs(before[name] - after[name]).max() < 0.01
    assert after["colours.mix.weight"][:, 4].any()  # the fifth band now reaches the network
    assert matches(mapped("scene.tif", "w"), TRUTH, 2)
    assert not list(Path().glob("*.checkpoint"))


def test_no_ground_is_shared_between_the_splits():
    rng = np.random.default_rng(0)
    corners = rng.integers(0, 300, (30, 2))
    ground = (corners[:, None] + np.indices((12, 12)).reshape(2, -1).T).reshape(-1, 2)
    polygon = np.arange(30).repeat(144)
    folds = make_folds(rng, polygon % 3, ground, np.hstack([corners, corners + 12])[polygon])
    assert np.array_equal(sum(fold.validate.astype(int) for fold in folds), np.ones(len(ground)))
    for train, validate in folds:
        assert not set(polygon[train]) & set(polygon[validate])
        assert set(polygon[validate] % 3) == {0, 1, 2}
        assert np.linalg.norm(ground[train][:, None] - ground[validate], axis=2).min() >= GAP


def test_a_class_that_cannot_be_told_apart_is_named(start, caplog):
    labels = drawn(each=8)
    labels.loc[0, "kind"] = "oak"
    labels.loc[0, "geometry"] = labels.geometry[0].centroid
    rsmap.teach(named("scene.tif", TRUTH), labels, "w", weights=start, field="kind")
    assert "labelled oak maps as it; most looks like forest" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda labels: labels[labels.id == 1], "two classes or more"),
        (lambda labels: labels.set_geometry(labels.translate(1, 0)), "off the scene"),
        (lambda labels: labels.set_crs(None, allow_override=True), "no CRS"),
        (lambda labels: labels.assign(kind=None), "is empty"),
    ],
)
def test_labels_that_cannot_be_trained_on_are_refused(start, change, message):
    with pytest.raises(RsmapError, match=message):
        rsmap.teach(named("scene.tif", TRUTH), change(drawn()), "w", weights=start, field="kind")
    assert not Path("w").exists()


def test_options_of_the_other_kind_of_training_are_refused(command, scene):
    assert "pass --labels" in command("train", scene, "-o", "w")[2]
    assert (
        "--epochs is for class"
        in command("train", scene, "--labels", "x", "--epochs", 1, "-o", "w")[2]
    )


def test_a_band_that_is_mostly_zero_spoils_no_other(start):
    height = np.where(TRUTH == 1, 25, 0)[None]
    write_raster(
        "scene.tif", np.concatenate([counts(TRUTH, 4), height, 0 * height]).astype(np.float32)
    )
    rsmap.teach("scene.tif", drawn(), "w", weights=start)
    assert matches(mapped("scene.tif", "w"), TRUTH, 2)


def test_held_out_counts_are_of_the_labels_and_not_of_a_sample(start):
    truth = np.kron([[1, 1, 3, 1]] * 2, np.ones((100, 60), np.uint8)).astype(np.uint8)
    found = rsmap.teach(named("scene.tif", truth), write_raster("l.tif", truth), "w", weights=start)
    assert found.counts.sum(1).tolist() == pytest.approx([36_000, 12_000], abs=2)
