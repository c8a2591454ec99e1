"""`--probabilities`, for every kind of head."""

import json
from pathlib import Path

import numpy as np
import pystac
import pytest
import rasterio
from affine import Affine
from helpers import (
    CLASSES,
    FOREST,
    NINE_BANDS,
    PIXEL_HEAD,
    colour_weights,
    counts,
    landscape,
    statuses,
    write_raster,
    write_scene,
)
from rasterio.enums import ColorInterp

from rsmap.core.errors import OptionError
from rsmap.inference import store

NAMES = tuple(land.name for land in CLASSES)
HEADS = {
    "pixel": (PIXEL_HEAD, {}),
    "pixel, by chip": (PIXEL_HEAD, {"per_chip": True}),
    "dense": ({}, {}),
    "dense, by chip": ({}, {"per_chip": True}),
    "chip": ({"head": "chip"}, {}),
}


@pytest.mark.parametrize("head", HEADS)
def test_they_add_up_and_the_largest_is_the_maps_confidence(classify, head):
    truth = landscape(230, 1100, 40)
    truth[:50, :70] = 0
    changes, options = HEADS[head]
    options = options | {"weights": colour_weights(Path("w.safetensors"), **changes)}
    scene = write_scene("a.tif", truth, bands=4, nodata=0)
    result = classify(scene, probabilities=True, block_size=1, **options)
    found, codes = result.probabilities.to_numpy(), result.landcover.to_numpy()
    assert np.array_equal(codes, classify(scene, **options).landcover)
    assert (found[:, truth == 0] == 255).all()
    mapped = found[:, truth > 0].astype(int)
    assert np.abs(mapped.sum(0) - 100).max() <= 2
    chosen = np.take_along_axis(mapped, codes[truth > 0][None] - 1, 0)[0]
    assert np.array_equal(chosen, mapped.max(0))
    assert np.abs(chosen - result.confidence.to_numpy()[truth > 0]).max() <= 1


def test_the_file_is_a_cog_of_named_bands_on_the_scenes_own_axes(command, network):
    values = counts(landscape(600, 90))
    values[..., :30] = 8000
    south_up = Affine(10, 0, 500_000, 0, 10, 5_500_000)
    write_raster("a.tif", values, transform=south_up, names=NINE_BANDS[:3], scale=1e-4)
    weights = colour_weights(Path("w.safetensors"), **PIXEL_HEAD)
    _, out, _ = command("classify", "a.tif", "--weights", weights, "--probabilities", "--json")
    files = json.loads(out)["files"]
    assert Path(files["probabilities"]).name == "a_probabilities.tif"
    with rasterio.open(files["probabilities"]) as raster:
        assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (raster.descriptions, raster.units) == (NAMES, ("percent",) * 4)
        assert (raster.nodata, raster.transform, raster.overviews(1)) == (255, south_up, [2])
        assert not {ColorInterp.alpha, ColorInterp.red} & set(raster.colorinterp)
        found = raster.read()
    assert (found[..., :30] == 255).all()  # cloud
    assert np.array_equal(found.argmax(0)[:, 30:] + 1, landscape(600, 90)[:, 30:])
    asset = pystac.Item.from_file(files["item"]).assets["probabilities"].extra_fields
    assert tuple(band["name"] for band in asset["eo:bands"]) == NAMES
    assert [band["nodata"] for band in asset["raster:bands"]] == [255] * 4

    command("classify", "a.tif", "--weights", weights, "--overwrite")
    assert not list(Path("a_rsmap").rglob("*probabilities*"))


def test_the_array_is_lazy_and_needs_the_option(classify, network):
    scene = write_scene("a.tif", np.full((100, 5000), FOREST))
    result = classify(scene, probabilities=True, block_size=2)
    corner = result.probabilities.sel(band="forest")[:5, :5]
    assert (result.probabilities.rio.nodata, network.chips) == (255, [])
    assert (corner > 50).all()
    assert len(network.chips) < sum(result._job.chip_counts.values())
    with pytest.raises(OptionError, match="probabilities=True"):
        _ = classify(scene).probabilities


def test_a_batch_writes_them_and_does_not_take_them_for_scenes(batch, classify):
    scene = write_scene("scenes/a.tif", landscape(60, 60))
    classify(scene, probabilities=True).save("scenes/a_rsmap")
    batch("scenes", output="scenes/out")
    [row] = batch("scenes", output="scenes/out", probabilities=True).rows
    assert row.is_new
    assert Path("scenes/out", row.folder, "a_probabilities.tif").is_file()
    assert statuses(batch("scenes", output="other", dry_run=True)) == ["waiting"]


def test_large_blocks_do_not_pile_up_in_memory(monkeypatch):
    monkeypatch.setattr(store, "RECENT_BYTES", 2500)
    kept = store.Store()
    values = [kept.get(str(n), lambda n=n: (np.full(1000, n, np.uint8), "")) for n in range(4)]
    assert kept.get("3", list) is values[3]
    assert kept.get("0", list) is not values[0]
    assert np.array_equal(kept.get("0", list)[0], values[0][0])
