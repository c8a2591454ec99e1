import numpy as np
import pytest
from helpers import landscape
from scipy import ndimage

from rsmap.core.choices import CLOUD
from rsmap.core.grid import Box
from rsmap.core.regions import Joints, Runs
from rsmap.inference.label import Labels
from rsmap.inference.sieve import sieve_tile, sieved_confidence


def sieve(codes, min_pixels, tile=1024, lines=False):
    bounds, out = Box(0, 0, *codes.shape), np.empty_like(codes)
    for box in bounds.split(tile, tile):
        out[box.within(bounds)] = sieve_tile(
            box, bounds, min_pixels, lambda window: codes[window.within(bounds)], lines
        )
    confidence = np.where(np.isin(codes, (0, CLOUD)), 0, 80).astype(np.uint8)
    return Labels(out, sieved_confidence(Labels(codes, confidence), out))


def smallest_region(codes):
    sizes = [np.bincount(ndimage.label(codes == code)[0].ravel())[1:] for code in range(1, 5)]
    return np.concatenate(sizes).min()


@pytest.mark.parametrize(("size", "min_pixels"), [(3, 10), (8, 25), (8, 300), (20, 1500)])
def test_tiles_give_the_whole_maps_result_and_nothing_small_is_left(size, min_pixels):
    codes = landscape(260, 300, size)
    whole = sieve(codes, min_pixels)
    assert smallest_region(codes) < min_pixels <= smallest_region(whole.codes)
    assert np.array_equal(sieve(codes, min_pixels, tile=100), whole)


def test_a_diagonal_line_is_one_region_in_a_map_of_pixels():
    lines = np.ones((90, 90), np.uint8)
    lines[range(90), range(90)], lines[range(10, 30), range(80, 60, -1)] = 2, 3
    codes = lines.copy()
    codes[range(50, 54), range(4)] = 2
    assert np.array_equal(sieve(codes, 5, tile=40, lines=True).codes, lines)
    assert (sieve(codes, 5).codes == 1).all()


@pytest.mark.parametrize("min_pixels", [5, 100])
def test_speckle_leaves_no_small_region_and_no_seam(min_pixels):
    codes, rng = landscape(260, 300, 8), np.random.default_rng(0)
    codes = np.where(rng.random(codes.shape) < 0.4, rng.integers(1, 5, codes.shape, "uint8"), codes)
    whole = sieve(codes, min_pixels, lines=True).codes
    runs = Runs.of(whole)
    assert np.bincount(runs.regions(Joints.of(np.pad(whole, 1))), runs.lengths).min() >= min_pixels
    assert np.array_equal(sieve(codes, min_pixels, tile=100, lines=True).codes, whole)


def test_a_speck_joins_the_class_with_most_border_and_loses_confidence():
    codes = np.ones((20, 20), np.uint8)
    codes[:, 14:] = 2
    expected = codes.copy()
    codes[5:8, 14:17] = 3
    found = sieve(codes, 10)
    assert np.array_equal(found.codes, expected)
    assert np.array_equal(found.confidence, np.where(codes == 3, 20, 80))


def test_nodata_and_cloud_are_neither_filled_nor_spread():
    codes = landscape(60, 60, 4)
    codes[10, 10], codes[20, 20], codes[40:] = 0, CLOUD, 0
    codes[50, 5:9] = 1, 2, 2, 3  # an island, too small however it is merged
    found = sieve(codes, 25).codes
    assert np.array_equal(found == 0, codes == 0)
    assert np.array_equal(found == CLOUD, codes == CLOUD)
    assert found[50, 5:9].tolist() == [2] * 4


def test_small_fields_grow_together_before_a_lake_can_take_them():
    codes = np.full((100, 200), 4, np.uint8)
    codes[:, :100] = landscape(100, 100, 6) % 2 + 1
    assert (sieve(codes, 3000).codes[:, :100] == 4).mean() < 0.2
