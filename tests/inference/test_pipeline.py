import gc
import tracemalloc

import numpy as np
import pytest
import rioxarray
from affine import Affine
from distributed import Client, LocalCluster
from helpers import (
    CORNER,
    FIELD,
    FOREST,
    RGBN,
    WATER,
    MeanColour,
    colour_weights,
    counts,
    full_disk,
    landscape,
    matches,
    read,
    use_mean_colour,
    write_raster,
    write_scene,
)

import rsmap
from rsmap.inference import store
from rsmap.runtime import Network


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    codes = landscape(1100, 1300, size=25)
    codes[400:700, 500:900] = 0
    return write_scene(
        tmp_path_factory.mktemp("large") / "large.tif", codes, 4, tiled=True, compress="deflate"
    )


def layers(result):
    return np.stack([result.landcover, result.confidence])


@pytest.mark.parametrize("pixel", [10, 7, 23])
def test_the_map_is_the_same_for_any_blocks_and_workers(classify, pixel):
    codes = landscape(11000 // pixel, 9000 // pixel, size=20)
    codes[100:300, 200:350] = 0
    scene = write_scene(
        "s.tif",
        codes,
        4,
        transform=CORNER @ Affine.scale(pixel / 10),
        tiled=True,
        compress="deflate",
    )
    maps = []
    for block_size, workers in ((1, 4), (3, 1), (8, 2)):
        result = classify(scene, block_size=block_size, workers=workers, min_area=1)
        result.areas()
        maps.append(layers(result))
    assert np.array_equal(maps[0], maps[1])
    assert np.array_equal(maps[0], maps[2])
    assert np.array_equal(maps[0][0] == 0, codes == 0)


def test_worker_processes_make_the_same_map(classify, large, network, monkeypatch):
    alone = classify(large, min_area=1)
    expected, polygons = layers(alone), alone.polygons().to_wkb()
    network.chips.clear()
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        client.run(use_mean_colour)
        on_scheduler = classify(
            large, scheduler=cluster.scheduler_address, block_size=2, min_area=1
        )
        with monkeypatch.context() as here:
            for work in ("label._strips", "tiles.sieve_tile"):
                here.setattr(f"rsmap.inference.{work}", full_disk)
            here.setattr("rsmap.products.tracing.tile_polygons", None)
            assert on_scheduler.polygons().to_wkb().equals(polygons)
        assert np.array_equal(layers(on_scheduler), expected)
        on_default_client = classify(large, block_size=2, min_area=1)
        assert np.array_equal(layers(on_default_client), expected)
    assert network.chips == []


def test_chips_leave_no_seam(classify):
    ramp = np.linspace(counts(np.array([[FOREST]])), counts(np.array([[FIELD]])), 1800, axis=2)
    scene = write_raster("s.tif", ramp[:, :, :700, 0].repeat(50, 1).astype("u2"), scale=1e-4)

    def largest_step(**options):
        return np.abs(np.diff(classify(scene, **options).confidence.to_numpy().astype(int))).max()

    assert largest_step() <= 1 < largest_step(per_chip=True)


def test_a_chips_rim_counts_for_little_where_another_chip_sees_it_better(
    map_of, network, monkeypatch
):
    def wrong_at_the_rim(chips):
        scores = np.full((len(chips), 28, 28, 4), (0.0, 0.0, 1.0, 0.0), np.float32)
        scores[:, 1:-1, 1:-1] = 0.7, 0.1, 0.1, 0.1
        return scores

    monkeypatch.setattr(network, "score", wrong_at_the_rim)
    found = map_of(write_scene("s.tif", np.full((416, 416), FOREST)))
    assert (found[16:-16, 16:-16] == FOREST).all()


def test_the_network_sees_mirrored_ground_in_a_gap_and_never_black(map_of, network):
    codes = np.full((224, 224), FIELD)
    codes[:40] = codes[100:130, 100:130] = 0
    assert np.array_equal(map_of(write_scene("s.tif", codes, nodata=0)), codes)
    (chip,) = network.chips
    assert (chip == chip[:, -1:, -1:]).all()


def test_each_chip_is_classified_once_and_empty_ones_never(classify, large, network):
    result = classify(large, block_size=2)
    assert network.chips == []
    layers(result), result.polygons(), result.areas(), result.save("out"), layers(result)
    assert len(network.chips) == result.summary.chips == 6 * 7
    codes = landscape(1100, 1300)
    codes[:, 190:] = 0
    assert classify(write_scene("half.tif", codes)).summary.chips == 6


def test_a_slice_computes_only_what_it_needs(classify, network):
    result = classify(write_scene("long.tif", landscape(200, 8000), tiled=True))
    assert result.landcover[:50, :50].to_numpy().all()
    assert 0 < len(network.chips) <= 16 < result.summary.chips


def test_the_arrays_are_lazy_and_georeferenced_as_the_saved_files_are(classify, scene):
    result = classify(scene)
    paths = result.save()
    for name in ("landcover", "confidence"):
        array, saved = getattr(result, name), rioxarray.open_rasterio(paths[name])[0]
        assert array.chunks
        assert (array.rio.crs, array.rio.transform(), array.rio.nodata) == (
            saved.rio.crs,
            CORNER,
            0,
        )
        assert np.array_equal(array.x, saved.x)
        assert np.array_equal(array, saved)


def test_temporary_files_last_as_long_as_the_arrays(classify, scene, truth):
    result = classify(scene)
    folder, landcover = result._pipeline.store.folder, result.landcover
    del result
    gc.collect()
    assert matches(landcover.to_numpy(), truth)
    del landcover
    gc.collect()
    assert not folder.exists()


def test_progress_counts_chips(classify, large):
    seen = []
    classify(large, block_size=2, progress=lambda *call: seen.append(call)).areas()
    done = [done for _, done, _ in seen]
    assert done == sorted(done)
    assert len(set(done)) > 10
    assert seen[-1] == ("Mapping", 42, 42)


def test_per_chip_gives_one_label_a_chip(map_of):
    chips = np.array([[1, 2, 3], [4, 1, 2]])
    codes = chips.repeat(224, 0).repeat(224, 1)[:400, :600]
    speckled = codes.copy()
    speckled[20:70, 30:100] = WATER
    assert np.array_equal(map_of(write_scene("s.tif", speckled, 4), per_chip=True), codes)


def test_weights_with_a_chip_head_label_whole_chips(map_of, network, monkeypatch, tmp_path):
    by_cell = network.score
    monkeypatch.setattr(network, "score", lambda chips: by_cell(chips).mean((1, 2), keepdims=True))
    codes = np.array([[1, 2], [3, 4]]).repeat(224, 0).repeat(224, 1)
    weights = colour_weights(tmp_path / "chip", head="chip")
    assert np.array_equal(map_of(write_scene("s.tif", codes), weights=weights), codes)


def test_near_infrared_finds_a_creek_narrower_than_a_cell(map_of):
    codes = np.full((100, 100), FOREST)
    codes[:, 43:45] = WATER
    scene = write_scene("s.tif", codes, 4)
    assert np.array_equal(map_of(scene), codes)
    assert (map_of(scene, bands="red=1,green=2,blue=3") == FOREST).all()


@pytest.mark.parametrize(
    ("spectrum", "code"),
    [
        ((0.17, 0.18, 0.12, 0.15), FIELD),  # bare ground that is brighter in green than in infrared
        ((0.045, 0.085, 0.09, 0.072), FOREST),  # woods in shadow, under haze
        ((0.02, 0.04, 0.07, -0.05), WATER),  # over-corrected water
        ((0.02, -0.01, 0.07, 0.012), WATER),
        ((0.02, 0.04, 0.07, np.nan), WATER),
    ],
)
def test_near_infrared_does_not_mislead(map_of, spectrum, code):
    pixels = np.broadcast_to(np.float32(spectrum)[:, None, None], (4, 50, 50))
    assert (map_of(write_raster("s.tif", pixels, names=RGBN), scale=1, offset=0) == code).all()


def test_cloud_that_the_network_finds_is_no_class(tmp_path, scene, network, monkeypatch):
    def with_cloud(chips, by_colour=network.score):
        scores = by_colour(chips)
        return np.concatenate([scores * (1 - scores[..., 2:3]), scores[..., 2:3]], axis=-1)

    monkeypatch.setattr(network, "score", with_cloud)
    weights = colour_weights(tmp_path / "w", cloud_output=True)
    areas = rsmap.classify(scene, weights=weights).areas().set_index("class_name").area_ha
    assert areas["cloud"] > 20 * areas["town"]
    unmasked = rsmap.classify(scene, weights=weights, clouds="mask")
    assert unmasked.landcover.to_numpy().all()


def test_memory_does_not_grow_with_the_scene(weights, monkeypatch):
    """With small tiles, so that small scenes show it. benchmarks/pipeline.py has the real sizes."""
    monkeypatch.setattr(Network, "load", lambda _: MeanColour())
    monkeypatch.setattr("rsmap.inference.tiles.TILE", 256)
    monkeypatch.setattr("rsmap.inference.sieve.HALOS", (32,))
    monkeypatch.setattr(store, "RECENT", 12)
    monkeypatch.setattr("rsmap.products.polygons.MAX_VERTICES", 2000)

    def peak(side, sparse):
        codes = np.tile(np.where(landscape(256, 256, 16) == 1, FIELD, FOREST), (side // 256,) * 2)
        if sparse:
            codes[256:] = codes[:, 256:] = 0
        result = rsmap.classify(
            write_scene("s.tif", codes, tiled=True), weights=weights, block_size=2, workers=1
        )
        tracemalloc.start()
        landcover = result.save(overwrite=True)["landcover"]
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert np.array_equal(read(landcover) > 0, codes > 0)
        return used

    small = peak(1280, sparse=False)
    assert peak(2816, sparse=False) < 1.5 * small
    assert peak(2816, sparse=True) < 1.5 * small


def test_blank_tiles_keep_their_reason_and_need_no_files(classify, monkeypatch):
    monkeypatch.setattr("rsmap.inference.tiles.TILE", 256)
    codes = np.zeros((1280, 1280), np.uint8)
    codes[:200, :200] = FOREST
    top_half = "500000,5493600,512800,5500000"
    result = classify(write_scene("s.tif", codes), aoi=top_half, block_size=1)
    assert np.array_equal(read(result.save()["landcover"]), codes)
    areas = result.areas().set_index("class_name").area_ha
    assert areas["nodata"] == pytest.approx((640 * 1280 - 200 * 200) / 100, rel=0.002)
    assert len(list(result._pipeline.store.folder.glob("map-*-?"))) < 20


def test_plot_has_the_map_its_coordinates_and_a_legend(classify, scene, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr("rsmap.inference.overview.LONGEST_SIDE", 150)
    result = classify(scene)
    ax = result.plot()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [
        "forest",
        "field",
        "town",
        "water",
    ]
    assert ax.get_xlim() == (500_000, 504_000)
    colours = np.array([(0, 0, 0), *(land.rgb for land in result.legend.values())])
    assert np.array_equal(ax.images[0].get_array()[..., :3], colours[result.landcover[::3, ::3]])
