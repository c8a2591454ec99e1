"""Images and masks as they come, read up to the point where training would start."""

from pathlib import Path

import numpy as np
import pytest
from helpers import CLASSES, CORNER, RGBN, counts, landscape, rgb_image, write_raster
from PIL import Image

from rsmap.core.errors import TrainingError
from rsmap.core.scaling import from_16_bit
from rsmap.training.pixels.from_masks import plan_masks
from rsmap.training.pixels.pairs import find_pairs
from rsmap.training.recipe import read_recipe

TRUTH = [landscape(40, 56, size=12, seed=seed) for seed in range(3)]
COLOURS = np.array([(0, 0, 0), *(land.rgb for land in CLASSES)], np.uint8)
NAMES = tuple(land.name for land in CLASSES)
BY_CODE = "code,name\n" + "".join(f"{n},{name}\n" for n, name in enumerate(NAMES, 1))
BY_COLOUR = "Class;Color\n" + "".join(f"{land.name};{land.colour}\n" for land in CLASSES)


def save(path, pixels, **settings):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **settings)


def with_palette(codes, turn=0):
    image = Image.fromarray((codes + turn) % 5).convert("P")
    image.putpalette(np.roll(COLOURS, turn, 0).tobytes())
    return image


def pairs(write=lambda stem, codes: save(f"{stem}.png", codes), truth=TRUTH, root="data"):
    for number, codes in enumerate(truth):
        save(f"{root}/images/{number}.png", rgb_image(codes).transpose(1, 2, 0))
        write(f"{root}/masks/{number}", codes)


def planned(legend=None, changes=None, **data):
    if legend:
        Path("legend.csv").write_text(legend)
        data["legend"] = "legend.csv"
    own = {"masks": {"frozen": False}, "pretrained": False, "data": {"ground_size": 1} | data}
    return plan_masks(Path("data"), read_recipe(None, own | (changes or {})), None)


def labels_of(plan):
    tiles = sorted((t for own in plan.split.values() for t in own), key=lambda t: t.whole.pair)
    return np.array([tile.read(plan.info, True).codes[:40, :56] for tile in tiles])


MASKS = {
    "grey": (lambda s, c: save(f"{s}.png", c), BY_CODE),
    "grey in three bands": (lambda s, c: save(f"{s}.PNG", np.dstack([c] * 3)), BY_CODE),
    "16 bits": (lambda s, c: save(f"{s}.png", c.astype(np.uint16)), BY_CODE),
    "floats": (lambda s, c: write_raster(f"{s}.tif", c.astype(np.float32)), BY_CODE),
    "colours": (lambda s, c: save(f"{s}_mask.png", COLOURS[c]), BY_COLOUR),
    "colours in a TIFF": (
        lambda s, c: write_raster(f"{s}.tif", COLOURS[c].transpose(2, 0, 1)),
        BY_COLOUR,
    ),
    "a palette by code": (lambda s, c: save(f"{s}.png", with_palette(c)), BY_CODE),
    "palettes in any order": (
        lambda s, c: save(f"{s}.png", with_palette(c, int(s[-1]))),
        BY_COLOUR,
    ),
}


@pytest.mark.parametrize("kind", MASKS)
def test_every_kind_of_mask_gives_the_same_labels(kind):
    write, legend = MASKS[kind]
    pairs(write)
    plan = planned(legend)
    assert plan.info.class_names == NAMES
    assert np.array_equal(labels_of(plan), TRUTH)


def test_a_jpeg_mask_takes_the_nearest_colour():
    pairs(lambda stem, codes: save(f"{stem}.jpg", COLOURS[codes], quality=95, subsampling=0))
    assert (labels_of(planned(BY_COLOUR)) == TRUTH).mean() > 0.99
    with pytest.raises(TrainingError, match="is a JPEG"):
        planned()


def test_with_no_legend_the_codes_are_the_classes_and_255_is_none():
    pairs(lambda stem, codes: save(f"{stem}.png", np.uint8([0, 10, 2, 255, 0])[codes]))
    plan = planned()
    assert plan.info.class_names == ("2", "10")
    assert np.array_equal(labels_of(plan), np.array([0, 2, 1, 0, 0])[TRUTH])


def test_0_is_a_class_only_if_it_is_named():
    pairs(lambda stem, codes: save(f"{stem}.png", np.uint8(255) * (codes == 3)))
    with pytest.raises(TrainingError, match="If 0 is the other"):
        planned()
    assert np.array_equal(
        labels_of(planned("code,name\n0,background\n255,town")), 1 + np.equal(TRUTH, 3)
    )


@pytest.mark.parametrize(("name", "ignore"), [("water", "4"), ("Unlabeled", None)])
def test_an_ignored_code(name, ignore):
    pairs()
    plan = planned(BY_CODE.replace("water", name), ignore=ignore)
    assert plan.info.class_names == NAMES[:3]
    assert np.array_equal(labels_of(plan), np.remainder(TRUTH, 4))


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}_sat.jpg", "masks/{}_mask.png"),
        ("Images/img{}.TIF", "Labels/mask{}.tif"),
        ("images/S2_{}.tif", "masks/{}.tif"),
        ("set/images/val/a-{}.png", "set/masks/val/A-{}-label.png"),
    ],
)
def test_partners_are_found_by_name(image, mask):
    wanted = [tuple(Path("data", name.format(n)) for name in (image, mask)) for n in (1, 2, 10)]
    for path in (*np.ravel(wanted), Path("data", image).with_name("._1.png")):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert [pair[:2] for pair in find_pairs(Path("data"))] == wanted


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: Path("data/masks/1.png").unlink(), r"images.1\.png has no mask"),
        (lambda: Path("data/images/1.png").unlink(), r"masks.1\.png has no image"),
        (lambda: save("data/masks/1.bmp", COLOURS[TRUTH[1]]), "have the same name"),
        (lambda: save("data/masks/1.png", COLOURS[TRUTH[1][1:]]), r"1\.png is 56 x 39 pixels"),
        (lambda: save("data/masks/2.png", COLOURS[TRUTH[2]] // 2), r"2\.png has the colour #0f"),
        (lambda: Path("data/images/2.png").write_text("text"), r"Cannot read .*2\.png"),
        (lambda: save("data/images/2.png", TRUTH[2].astype(np.uint16)), "bands differ"),
    ],
)
def test_what_is_wrong_is_named_before_training(spoil, message):
    pairs(lambda stem, codes: save(f"{stem}.png", COLOURS[codes]))
    spoil()
    with pytest.raises(TrainingError, match=message):
        planned(BY_COLOUR)


def test_images_with_no_georeference_need_a_size():
    pairs()
    with pytest.raises(TrainingError, match="--ground-size"):
        planned(ground_size=None)


def cut(codes, corners, side, folder="data"):
    for top, left in corners:
        own, place = (
            codes[top : top + side, left : left + side],
            CORNER @ CORNER.translation(left, top),
        )
        write_raster(
            f"{folder}/images/{top}_{left}.tif",
            counts(own, 4),
            transform=place,
            names=RGBN,
            scale=1e-4,
        )
        write_raster(f"{folder}/masks/{top}_{left}.tif", own, transform=place)


def ground_of(tiles, shape):
    covered = np.zeros(shape, bool)
    for tile in tiles:
        top, left = map(int, tile.whole.pair.image.stem.split("_"))
        covered[top:, left:][tile.reach.within(tile.whole.box)] = True
    return covered


def test_a_mask_of_other_ground_is_refused():
    cut(TRUTH[0], [(0, 0), (0, 20)], 20)
    write_raster("data/masks/0_20.tif", TRUTH[0][:20, :20])
    with pytest.raises(TrainingError, match="covers other ground"):
        planned()


@pytest.mark.parametrize(
    ("step", "side", "fewest"), [(20, 20, 0.7), (10, 20, 0.5), (500, 500, 0.6)]
)
def test_held_out_ground_is_not_trained_on(step, side, fewest):
    codes = landscape(max(side, 60), 500 if side > 20 else 100, size=8)
    cut(
        codes,
        [
            (a, b)
            for a in range(0, len(codes) - side + 1, step)
            for b in range(0, codes.shape[1] - side + 1, step)
        ],
        side,
    )
    split = planned(ground_size=None, train_share=0.85).split
    ground = np.array([ground_of(tiles, codes.shape) for tiles in split.values()])
    assert ground.sum(0).max() == 1
    assert ground.any((1, 2)).all()
    assert ground[0].mean() > fewest


def test_split_folders_stand_and_copies_are_left_out():
    pairs(root="data/train")
    pairs(root="data/val", truth=TRUTH[:1])
    split = planned().split
    assert [[t.whole.pair.image.stem for t in own] for own in split.values()] == [
        ["1", "2"],
        ["0"],
        [],
    ]


def test_a_class_of_one_image_is_trained_on():
    truth = [landscape(40, 56, seed=seed).clip(1, 3) for seed in range(4)]
    truth[2][5, 5] = 4
    pairs(truth=truth)
    for seed in range(4):
        tiles = planned(changes={"seed": seed}, validation_share=0.7).split["train"]
        assert sum(tile.counts[4] for tile in tiles)


def test_sets_with_partial_labels_other_sizes_and_other_bands(caplog):
    pairs(root="data/whole")
    for number, codes in enumerate(TRUTH):
        fine = codes.repeat(2, 0).repeat(2, 1)
        write_raster(f"data/roofs/images/{number}.tif", rgb_image(fine, 4), None)
        save(f"data/roofs/masks/{number}.png", np.uint8([0, 7, 0, 1, 0])[fine])
    sets = [
        {"folder": "whole", "legend": {str(code): name for code, name in enumerate(NAMES, 1)}},
        {
            "folder": "roofs",
            "ground_size": 0.5,
            "legend": {"0": "not town", "1": "town", "7": "forest | field"},
        },
    ]
    classes = [land.model_dump() for land in CLASSES]
    plan = planned(
        changes={"sets": sets, "classes": classes, "masks": {"frozen": False, "resolution": 1}}
    )
    assert (plan.info.bands, plan.info.optional_bands) == (RGBN[:3], ("nir",))
    assert "with the band nir labels field, forest, water," in caplog.text
    allowed = np.array([[0] * 4, [1, 1, 0, 0], [1, 1, 0, 1], [0, 0, 1, 0], [1, 1, 0, 1]], bool)
    for tile in plan.split["train"]:
        levels, codes = (x[..., :40, :56] for x in tile.read(plan.info, True))
        truth, is_roofs = TRUTH[int(tile.whole.pair.image.stem)], tile.whole.resolution < 1
        bands = 4 if is_roofs else 3
        assert np.allclose(255 * from_16_bit(levels[:bands]), rgb_image(truth, bands), atol=0.1)
        assert not levels[bands:].any()
        assert np.array_equal(
            plan.allowed[codes], (allowed if is_roofs else np.eye(5)[:, 1:])[truth]
        )
