import numpy as np
import pytest
import shapely
from helpers import CORNER, landscape
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pyproj import CRS
from rasterio.features import rasterize
from scipy import ndimage

from rsmap.core.grid import Grid
from rsmap.products import polygons
from rsmap.products.polygons import Features, join_tiles, tile_polygons

maps = arrays(
    np.uint8,
    array_shapes(min_dims=2, max_dims=2, max_side=14),
    elements=st.integers(0, 3),
    fill=st.nothing(),
)


def polygonise(codes, tile, tolerance=0.0):
    grid = Grid(CRS(32632).to_wkt(), CORNER, *codes.shape)
    framed, pieces = np.pad(codes, 1), {}

    def read(box):
        return framed[box.within(grid.box.grow(1))]

    for box in grid.box.split(tile, tile):
        pieces[box.top // tile, box.left // tile] = tile_polygons(
            box, grid, read, read(box) * 10, tolerance
        )
    if not (batches := list(join_tiles(list(pieces), pieces.get))):
        return None
    wkb, *columns = map(np.concatenate, zip(*batches, strict=True))
    return Features(shapely.from_wkb(wkb), *columns)


def count_regions(codes, corners=False):
    reach = ndimage.generate_binary_structure(2, 1 + corners)
    return sum(ndimage.label(codes == code, reach)[1] for code in range(1, 5))


def check_exact(codes, tile):
    found = polygonise(codes, tile)
    if not codes.any():
        assert found is None
        return
    assert shapely.is_valid(found.geometry).all()
    assert (shapely.get_type_id(found.geometry) == shapely.GeometryType.POLYGON).all()
    assert shapely.coverage_is_valid(found.geometry)
    assert len(found.geometry) == len(set(found.region_id)) == count_regions(codes)
    painted = rasterize(
        zip(found.geometry, found.class_id, strict=True), codes.shape, transform=CORNER
    )
    assert np.array_equal(painted, codes)
    np.testing.assert_allclose(
        found.area_ha, shapely.area(found.geometry) / 1e4 / 0.9996**2, rtol=1e-5
    )
    assert np.array_equal(found.confidence, found.class_id * 10)


@given(maps, st.integers(2, 15))
def test_polygons_are_exactly_the_regions(codes, tile):
    check_exact(codes, tile)


@pytest.mark.parametrize("tile", [3, 16, 64])
def test_a_chequerboard_and_holes_that_touch_at_corners(tile):
    check_exact((np.indices((20, 20)).sum(0) % 2 + 1).astype(np.uint8), tile)
    diagonal = np.ones((12, 12), np.uint8)
    diagonal[range(10), range(10)] = 2
    check_exact(diagonal, tile)
    check_exact((np.random.default_rng(0).random((48, 48)) > 0.7).astype(np.uint8) + 1, tile)


@given(maps, st.integers(2, 15), st.sampled_from([0.8, 1, 2, 50]))
def test_any_map_still_fits_together_when_simplified(codes, tile, tolerance):
    if found := polygonise(codes, tile, tolerance):
        assert shapely.is_valid(found.geometry).all()
        assert shapely.coverage_is_valid(found.geometry)
        assert count_regions(codes, corners=True) <= len(found.geometry) <= count_regions(codes)
        assert len(found.geometry) == len(polygonise(codes, 15, tolerance).geometry)
        assert (shapely.get_type_id(found.geometry) == shapely.GeometryType.POLYGON).all()
        assert shapely.is_ccw(shapely.get_exterior_ring(found.geometry)).all()


def test_simplifying_keeps_as_close_to_the_pixels_as_geos_does_with_as_many_vertices():
    codes = landscape(200, 200, 25)
    exact, ours = (polygonise(codes, 200, tolerance).geometry for tolerance in (0, 2))
    theirs = shapely.coverage_simplify(exact, 20, simplify_boundary=False)
    moved = [shapely.area(shapely.difference(exact, own)).sum() for own in (ours, theirs)]
    assert moved[0] < 1.1 * moved[1]
    assert shapely.count_coordinates(ours) < 1.1 * shapely.count_coordinates(theirs)


@pytest.mark.parametrize("tolerance", [1, 2, 20])
@pytest.mark.parametrize("size", [2, 6, 25])
def test_simplified_polygons_have_no_gap_and_no_overlap(size, tolerance):
    codes = landscape(90, 110, size)
    found, exact = polygonise(codes, 40, tolerance), polygonise(codes, 40)
    assert shapely.is_valid(found.geometry).all()
    assert shapely.coverage_is_valid(found.geometry)
    assert (
        shapely.area(found.geometry).sum()
        == shapely.union_all(found.geometry).area
        == 90 * 110 * 100
    )
    assert (
        shapely.get_num_coordinates(found.geometry).sum()
        < shapely.get_num_coordinates(exact.geometry).sum()
    )


@pytest.mark.parametrize("tolerance", [0.5, 2, 20])
@pytest.mark.parametrize("degrees", [0, 5, 27, 45, 62, 90, 135, 160])
def test_a_line_one_pixel_wide_is_one_polygon_that_covers_it(degrees, tolerance):
    codes = landscape(64, 64, 25) % 3 + 1
    step = np.exp(1j * np.radians(degrees))
    points = 32.01 + 32.01j + np.arange(-28, 28) * step / max(abs(step.real), abs(step.imag))
    rows, columns = points.imag.astype(int), points.real.astype(int)
    codes[rows, columns] = 4
    found = polygonise(codes, 32, tolerance)
    [line] = found.geometry[found.class_id == 4]
    assert shapely.contains_xy(line, *CORNER @ (columns + 0.5, rows + 0.5)).all()
    assert line.area == pytest.approx(56 * 100, rel=0.3 if tolerance <= 2 else 0.5)
    assert found.area_ha[found.class_id == 4] == pytest.approx(0.56, rel=0.01)
    assert shapely.is_valid(found.geometry).all()
    assert shapely.coverage_is_valid(found.geometry)
    assert shapely.union_all(found.geometry).area == 64 * 64 * 100


def test_fields_that_touch_at_a_corner_stay_apart():
    codes = np.kron([[1, 2], [3, 1]], np.ones((6, 6))).astype(np.uint8)
    assert sorted(polygonise(codes, 12, 2).class_id) == [1, 1, 2, 3]


def test_a_cut_regions_parts_all_have_a_confidence(monkeypatch):
    monkeypatch.setattr(polygons, "MAX_VERTICES", 4)
    found = polygonise(np.repeat([[1, 2]] * 4, 8, axis=1).astype(np.uint8), 8)
    assert np.array_equal(found.confidence, found.class_id * 10)
    assert found.area_ha.sum() == pytest.approx(0.64, rel=0.01)


def test_a_region_past_the_vertex_limit_is_cut_but_keeps_one_id(monkeypatch):
    codes = np.ones((40, 40), np.uint8)
    codes[1::4, 1::4] = 2
    assert (polygonise(codes, 8).class_id == 1).sum() == 1
    monkeypatch.setattr(polygons, "MAX_VERTICES", 100)
    found = polygonise(codes, 8)
    assert (found.class_id == 1).sum() == 25
    assert len(set(found.region_id[found.class_id == 1])) == 1
    assert len(set(found.region_id)) == 101
