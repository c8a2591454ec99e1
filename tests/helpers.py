"""Generated scenes, and a network that labels by mean colour."""

import csv
import os
import shlex
import time
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from scipy import ndimage

import rsmap
from rsmap.core.choices import CELL, CELLS, CHIP, RGB
from rsmap.core.legend import LandClass
from rsmap.core.scaling import Scaling, from_16_bit
from rsmap.models.weights.file import write_weights
from rsmap.models.weights.info import WeightsInfo
from rsmap.runtime import Network

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "examples" / "virginia.tif"
QGIS_PYTHON = shlex.split(os.environ.get("RSMAP_QGIS_PYTHON", ""))
needs_qgis = pytest.mark.skipif(not QGIS_PYTHON, reason="RSMAP_QGIS_PYTHON is not set")

FOREST, FIELD, TOWN, WATER = 1, 2, 3, 4
# Red, green, blue and near infrared of each class at the top of the atmosphere, from code 0 up.
SPECTRA = np.array(
    [
        [0, 0, 0, 0],
        [0.045, 0.085, 0.09, 0.30],
        [0.17, 0.125, 0.115, 0.25],
        [0.22, 0.22, 0.23, 0.26],
        [0.02, 0.04, 0.07, 0.015],
    ]
)
CLASSES = (
    LandClass(name="forest", colour="#1e6b37"),
    LandClass(name="field", colour="#f2d974"),
    LandClass(name="town", colour="#d7402e"),
    LandClass(name="water", colour="#1f5fa8", water=True),
)
RGBN = (*RGB, "nir")
NINE_BANDS = (*RGBN, "swir16", "swir22", "rededge1", "rededge2", "rededge3")
WHITE = 0.275
UTM = "EPSG:32632"
CORNER = Affine(10, 0, 500_000, 0, -10, 5_500_000)
TINY_NETWORK = {"width": 8, "depths": [1, 1, 1, 1], "spline_rank": 2}
TINY = {
    "fg_swin_kan": TINY_NETWORK,
    "lace_net": {"width": 8, "depths": [1, 1, 1, 1]},
    "fs_lmffnet": {"widths": [8, 16, 16], "depths": [1, 1, 1]},
    "rmsenet": {"width": 8, "depths": [2, 1, 1, 1], "slave_depths": [0, 1, 1, 1]},
    "csat": {"width": 16, "depth": 2},
}


class MeanColour:
    """A cell gets the class nearest to its colour, with a little of its whole chip's mixed in."""

    description = "mean colour"

    def __init__(self):
        self.chips = []

    def score(self, chips):
        if chips.dtype == np.int16:
            return self.score_pixels(chips)
        assert chips.shape[1:] == (3, CHIP, CHIP)
        assert chips.dtype == np.uint8
        self.chips.extend(chips)
        if log := os.environ.get("SLOW_NETWORK_LOG"):  # gives a test time to kill the process
            time.sleep(0.1)
            with Path(log).open("a") as file:
                print(os.getpid(), len(chips), file=file)
        cells = chips.reshape(-1, 3, CELLS, CELL, CELLS, CELL).mean((3, 5))
        cells = 0.95 * cells + 0.05 * cells.mean((2, 3), keepdims=True)
        offsets = cells.transpose(0, 2, 3, 1)[..., None, :] - SPECTRA[1:, :3] * 255 / WHITE
        odds = np.exp(-np.linalg.norm(offsets, axis=-1) / 15)
        return (odds / odds.sum(-1, keepdims=True)).astype(np.float32)

    def score_pixels(self, chips):
        """As a pixel head: each pixel's own colour decides, and white is cloud."""
        assert chips.shape[1:] == (len(NINE_BANDS), 2 * CHIP, 2 * CHIP)
        self.chips.extend(chips)
        colours = from_16_bit(chips[:, None, :3])
        offsets = colours - SPECTRA[1:, :3, None, None].astype(np.float32)
        odds = np.exp(-60 * np.sqrt((offsets**2).sum(2)))
        shares = np.concatenate([odds / odds.sum(1, keepdims=True), colours.min(2) > 0.5], 1)
        return np.rint(255 * shares).astype(np.uint8)


def use_mean_colour():
    """For a worker process, which a fixture cannot reach."""
    Network.load = lambda _: MeanColour()


def dask_setup(_worker):
    """What `dask worker --preload helpers` calls."""
    use_mean_colour()


PIXEL_HEAD = {
    "head": "pixel",
    "chip": 2 * CHIP,
    "cloud_output": True,
    "optional_bands": NINE_BANDS[3:],
    "scaling": Scaling(bits=16, white=WHITE, mean=(90,) * 3, std=(40,) * 3, any_stretch=True),
}


def weights_info(**changes):
    fields = {
        "model": "fg_swin_kan",
        "options": TINY_NETWORK,
        "head": "dense",
        "classes": CLASSES,
        "bands": RGB,
        "optional_bands": ("nir",),
        "scaling": Scaling(white=WHITE, mean=(90, 90, 90), std=(40, 40, 40), smooth_chroma=True),
        "ground_size": 10,
    }
    return WeightsInfo(**fields | changes)


def colour_weights(path, **changes):
    """Metadata alone, which is all that the mean-colour network needs."""
    write_weights(path, weights_info(**changes), {})
    return path


def rgb_weights(path, **changes):
    return colour_weights(path, scaling=Scaling(mean=(0, 0, 0), std=(1, 1, 1)), **changes)


def random_weights(path, seed=0, **changes):
    """A real, tiny network in which every layer does something."""
    import torch

    from rsmap.models.scorer import untrained_network

    torch.manual_seed(seed)
    info = weights_info(**changes)
    network = untrained_network(info)
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    write_weights(path, info, {n: t.numpy() for n, t in network.state_dict().items()})
    return path


def landscape(height=300, width=400, size=30, seed=0):
    """Class codes in irregular blobs of about `size` pixels."""
    coarse = np.random.default_rng(seed).random((4, height // size + 2, width // size + 2))
    fields = [ndimage.zoom(plane, size, order=1)[:height, :width] for plane in coarse]
    return (np.argmax(fields, axis=0) + 1).astype(np.uint8)


def reflectance(codes, bands=3):
    return SPECTRA[codes].transpose(2, 0, 1)[:bands]


def counts(codes, bands=3):
    """Reflectance x 10000."""
    return np.rint(reflectance(codes, bands) * 1e4).astype(np.uint16)


def rgb_image(codes, bands=3):
    return np.rint(reflectance(codes, bands) * 255 / WHITE).clip(0, 255).astype(np.uint8)


def landscape_chips(count):
    return np.stack([rgb_image(landscape(CHIP, CHIP, seed=seed)) for seed in range(count)])


def write_raster(path, pixels, crs=UTM, transform=CORNER, driver="GTiff", **settings):
    """`names`, `scale`, `offset`, `colours`, `tags` and `mask` describe it; the rest is GDAL's."""
    pixels = pixels[None] if pixels.ndim == 2 else pixels
    extras = {
        key: settings.pop(key, None)
        for key in ("names", "scale", "offset", "colours", "tags", "mask")
    }
    count, height, width = pixels.shape
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(
        path, "w", driver, width, height, count, crs, transform, pixels.dtype, **settings
    ) as file:
        if extras["colours"]:
            file.colorinterp = [rasterio.enums.ColorInterp[name] for name in extras["colours"]]
        file.write(pixels)
        if extras["names"]:
            file.descriptions = extras["names"]
        if extras["scale"]:
            file.scales, file.offsets = [extras["scale"]] * count, [extras["offset"] or 0] * count
        if extras["tags"]:
            file.update_tags(**extras["tags"])
        if extras["mask"] is not None:
            file.write_mask(extras["mask"])
    return path


def write_scene(path, codes, bands=3, **settings):
    """A scene that says what its bands and scaling are."""
    return write_raster(path, counts(codes, bands), names=RGBN[:bands], scale=1e-4, **settings)


def interior(codes, margin=10):
    """Pixels far enough from any other class for a cell to get them right."""
    size = 2 * margin + 1
    return ndimage.minimum_filter(codes, size) == ndimage.maximum_filter(codes, size)


def matches(found, truth, margin=10):
    inside = interior(truth, margin)
    return inside.any() and np.array_equal(found[inside], truth[inside])


def read(path):
    with rasterio.open(path) as file:
        return file.read(1)


def mapped(scene, weights, **options):
    return rsmap.classify(scene, weights=weights, **options).landcover.to_numpy()


def agreement(codes, other):
    """The share of pixels. A constant network, with NDWI, would agree on two classes."""
    assert len(np.unique(other[other > 0])) > 2
    return (codes == other).mean()


def agreement_with_fp32(scene, weights, monkeypatch):
    """The share of pixels. fp32 runs in torch, which for a few chips is quicker than compiling."""
    from rsmap.runtime.gpu import TorchBackend

    default = mapped(scene, weights)
    monkeypatch.setattr(Network, "load", lambda own: TorchBackend(own.weights, "cpu", batch_size=1))
    return agreement(default, mapped(scene, weights))


def csv_rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def full_disk(*_):
    raise OSError(28, "No space left on device")


def interrupt_at(step):
    def progress(_stage, done, _total):
        if done == step:
            raise KeyboardInterrupt

    return progress


def headless_qgis(settings_folder):
    own = {"QT_QPA_PLATFORM": "offscreen", "QGIS_CUSTOM_CONFIG_PATH": str(settings_folder)}
    return os.environ | own


def finding(findings, topic):
    return next(f"{f.value} ({f.reason})" for f in findings if f.topic == topic)


def class_folders(root, count=10, side=32, suffix=".png", write=None, seed=0):
    """`count` noisy images of each class. `write(path, reflectance)` saves one of four bands."""
    from PIL import Image

    rng = np.random.default_rng(seed)
    for code, land in enumerate(CLASSES, 1):
        (folder := Path(root, land.name)).mkdir(parents=True)
        for number in range(count):
            values = reflectance(np.full((side, side), code), 4) + rng.random((4, side, side)) / 200
            if write:
                write(folder / f"{number}{suffix}", values)
            else:
                pixels = (values[:3] * 255 / WHITE).astype(np.uint8).transpose(1, 2, 0)
                Image.fromarray(pixels).save(folder / f"{number}{suffix}")
    return Path(root)


def tiny_recipe(path="recipe.toml", epochs=3, more=""):
    """A chip head on a network that learns the four colours in a few seconds."""
    Path(path).write_text(
        'head = "chip"\npretrained = false\n'
        "options = { width = 16, depths = [1], kan = false, dct = false, gsfe = false }\n"
        "data = { train_share = 0.8, validation_share = 0.15 }\n"
        f"schedule = {{ epochs = {epochs}, batch_size = 4, learning_rate = 0.01, "
        'shape = "cosine" }\n' + more
    )
    return Path(path)


def saved_map(folder, codes, confidence=90, classes=CLASSES, crs=UTM, transform=CORNER):
    """A result's two rasters, as `rsmap classify` writes them. Returns the map's path."""
    from rsmap.core.grid import Grid
    from rsmap.products.rasters import write_confidence, write_map

    Path(folder).mkdir()
    grid = Grid(rasterio.CRS.from_user_input(crs).to_wkt(), transform, *codes.shape)
    legend, path = dict(enumerate(classes, 1)), Path(folder, f"{Path(folder).name}_landcover.tif")
    write_map(path, "landcover", grid, [(grid.box, codes)], legend, dict.fromkeys(legend, 0))
    sure = np.where(codes > 0, confidence, 0)
    write_confidence(
        path.with_name(f"{Path(folder).name}_confidence.tif"), grid, [(grid.box, sure)]
    )
    return path


def layer(shapes, crs=UTM, **columns):
    """A GeoDataFrame in any CRS, of shapes in the pixels of a scene at CORNER."""
    import geopandas

    drawn = geopandas.GeoSeries(shapes, crs=UTM)
    drawn = drawn if crs == UTM else drawn.segmentize(2)  # so that edges keep their course
    placed = drawn.affine_transform(CORNER.to_shapely())
    return geopandas.GeoDataFrame(columns, geometry=placed).to_crs(crs)


def shifted(scenes, pixels=150):
    """The transform of a scene that lies so many scenes' widths east of CORNER."""
    return CORNER @ Affine.translation(scenes * pixels, 0)


def assert_same_results(one, other):
    """Of two batches."""
    import geopandas

    files = [
        {p.relative_to(root) for p in Path(root).rglob("*") if p.is_file()} for root in (one, other)
    ]
    assert files[0] == files[1]
    for name in files[0]:
        if name.suffix == ".tif":
            assert np.array_equal(read(one / name), read(other / name))
        elif name.suffix == ".gpkg":
            tables = (geopandas.read_file(root / name, layer="landcover") for root in (one, other))
            assert next(tables).to_wkb().equals(next(tables).to_wkb())
        elif name.name.endswith(("areas.csv", "catalog.json", ".vrt", ".png")):
            assert (one / name).read_bytes() == (other / name).read_bytes()


def statuses(archive):
    return [row.status for row in archive.rows]
