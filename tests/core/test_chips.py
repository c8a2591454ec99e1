import itertools

import numpy as np
import pytest
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from pyproj import CRS

from rsmap.core.chips import Axis
from rsmap.core.choices import CHIP
from rsmap.core.grid import Box, Grid, Upright

axes = st.builds(
    Axis,
    pixels=st.integers(1, 3000),
    scale=st.just(1.0) | st.floats(0.24, 6),
    overlap=st.integers(0, 14).map(lambda cells: 8 * cells),
    per_block=st.integers(1, 5),
)


@given(axes)
def test_chips_cover_the_axis_and_none_is_spare(axis):
    assert (axis.chips - 1) * axis.stride + CHIP >= axis.length
    assert axis.chips == 1 or (axis.chips - 2) * axis.stride + CHIP < axis.length


@given(axes)
def test_each_chip_and_each_pixel_is_in_one_block(axis):
    blocks = range(axis.blocks)
    assert [chip for block in blocks for chip in axis.chips_of(block)] == list(range(axis.chips))
    assert [pixel for block in blocks for pixel in axis.core(block)] == list(range(axis.pixels))


@given(axes)
def test_a_block_reads_its_core_and_nothing_outside_the_map(axis):
    for block in range(axis.blocks):
        taps = axis.to_network(axis.chips_of(block))
        assert set(axis.core(block)) <= set(taps.span) <= set(range(axis.pixels))
        np.testing.assert_allclose(taps.weights.sum(1), 1, atol=1e-5)


@given(axes)
def test_a_chip_is_resampled_alike_in_any_block(axis):
    whole = axis.to_network(range(axis.chips))
    last = axis.to_network(range(axis.chips - 1, axis.chips))
    assert np.array_equal(whole.places[-CHIP:], last.places)
    assert np.array_equal(whole.weights[-CHIP:], last.weights)


@given(axes)
def test_resampling_keeps_pixels_in_their_place(axis):
    taps = axis.to_network(range(axis.chips))
    inner = slice(9, max(9, axis.length - 9))
    centres = ((taps.places + 0.5) * taps.weights).sum(1)[inner]
    np.testing.assert_allclose(
        centres, (np.arange(len(taps.places))[inner] + 0.5) * axis.scale, atol=0.13
    )


@given(axes, st.data())
def test_pixels_find_every_block_that_they_draw_on(axis, data):
    start = data.draw(st.integers(0, axis.pixels - 1))
    pixels = range(start, data.draw(st.integers(start + 1, axis.pixels)))
    cells = set(axis.from_cells(pixels, smooth=True).span)
    needed = {c // axis.per_block for c in range(axis.chips) if cells & set(axis.cells_of(c))}
    needed |= {block for block in range(axis.blocks) if set(pixels) & set(axis.core(block))}
    assert needed <= set(axis.blocks_under(pixels)) <= set(range(axis.blocks))


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 50), st.integers(1, 50))
def test_the_parts_of_a_box_tile_it(height, width, down, across):
    whole, seen = Box(3, -5, 3 + height, width - 5), np.zeros((height, width))
    for part in whole.split(down, across):
        seen[part.within(whole)] += 1
    assert (seen == 1).all()


@pytest.mark.parametrize(
    ("swap", "x", "y"), list(itertools.product((False, True), (10, -10), (10, -10)))
)
def test_every_way_of_storing_a_grid_is_turned_north_up(swap, x, y):
    transform = Affine(0, x, 5e5, y, 0, 55e5) if swap else Affine(x, 0, 5e5, 0, y, 55e5)
    upright = Upright.of(Grid(CRS(32632).to_wkt(), transform, 5, 7))
    a, b, _, d, e, _ = upright.grid.transform[:6]
    assert (a, b, d, e) == (10, 0, 0, -10)

    def centres(grid):
        return np.array(grid.transform @ tuple(np.indices(grid.box.shape)[::-1] + 0.5))

    box = Box(1, 0, 3, 4)
    stored = centres(upright.stored)[:, *upright.stored_box(box).within(upright.stored.box)]
    assert np.array_equal(upright.from_stored(stored), centres(upright.grid.part(box)))
    assert np.array_equal(upright.to_stored(upright.from_stored(stored)), stored)
