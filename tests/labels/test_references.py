"""Every kind of labels, as `rsmap.assess` reads them."""

from pathlib import Path

import numpy as np
import pytest
import shapely
from helpers import CORNER, UTM, layer, saved_map, write_raster

import rsmap
from rsmap.core.errors import RsmapError
from rsmap.core.legend import LandClass
from rsmap.labels import read_labels
from rsmap.labels.class_raster import open_classes
from rsmap.labels.legend_file import read_legend

CODES = np.kron([[1, 2], [3, 4]], np.ones((20, 20))).astype(np.uint8)
SQUARES = [shapely.box(x, y, x + 10, y + 10) for x, y in ((0, 0), (15, 0), (25, 25))]
NAMES = ["forest", "field", "water"]
EXPECTED = [[100, 0, 0, 0], [50, 50, 0, 0], [0, 0, 0, 0], [0, 0, 0, 100]]


@pytest.fixture
def path():
    return saved_map("m", CODES)


def counts(path, reference, **options):
    return rsmap.assess(path, reference, **options).confusion.counts.tolist()


@pytest.mark.parametrize(
    ("suffix", "crs"),
    [("gpkg", UTM), ("geojson", 4326), ("shp", 3857), ("fgb", 3035), ("parquet", 4326)],
)
def test_polygons_in_any_format_and_crs(path, suffix, crs):
    polygons = layer(SQUARES, crs, label=NAMES)
    (polygons.to_parquet if suffix == "parquet" else polygons.to_file)(f"labels.{suffix}")
    found = rsmap.assess(path, f"labels.{suffix}")
    assert found.confusion.counts.tolist() == EXPECTED
    forest, field, town, _ = found.classes
    assert forest["users_accuracy"] == pytest.approx(2 / 3, 1e-5)
    assert field["producers_accuracy"] == 0.5
    assert town["f1"] is found.overall_accuracy_margin is None
    assert "estimated_ha" not in forest


def test_untidy_labels_are_handled_and_named(path, caplog):
    bow_tie = shapely.Polygon([(0, 30), (10, 40), (10, 30), (0, 40)])
    far, overlap = shapely.box(900, 900, 910, 910), shapely.box(25, 25, 30, 35)
    shapes = [*SQUARES, SQUARES[0], far, None, bow_tie, overlap]
    names = [" Forest", "FIELD ", "water", None, "forest", "water", "town", "town"]
    found = counts(path, layer(shapes, Class=names), field="class")
    assert [found[0][0], found[1][1], found[3][3]] == [100, 50, 50]
    assert 40 <= found[2][2] <= 60
    for note in (
        "nothing in 'Class', left out: 1 (row 4)",
        "off the map, left out: 1 (row 5)",
        "no geometry",
        "two classes, left out: 50",
    ):
        assert note in caplog.text


def test_a_raster_on_another_grid_needs_its_codes_matched(path):
    coarse = np.array([[311, 211], [311, -9999]], np.float32)
    write_raster("ref.tif", coarse, transform=CORNER @ CORNER.scale(20), nodata=-9999)
    with pytest.raises(RsmapError, match=r"class '211'.*--match codes"):
        rsmap.assess(path, "ref.tif")
    found = rsmap.assess(path, "ref.tif", match="Forest=311; 2=211")
    assert found.confusion.counts[:2].tolist() == [[400, 0, 400, 0], [0, 400, 0, 0]]
    assert found.confusion.names == ("forest", "field", "town", "water")
    Path("legend.csv").write_text("code,name\n211,Field\n311,forest")
    assert counts(path, "ref.tif", legend="legend.csv") == found.confusion.counts.tolist()
    write_raster("same.tif", CODES)
    assert rsmap.assess(path, "same.tif", match="codes").overall_accuracy == 1


def test_a_table_groups_keeps_apart_and_ignores(path):
    reference = layer(
        [*SQUARES, shapely.box(0, 30, 5, 35)], label=["land", "land", "marsh", "unsure"]
    )
    Path("match.csv").write_text("Map;Reference\nforest;land\nfield;land\n;marsh\nignore;unsure\n")
    found = rsmap.assess(path, reference, match="match.csv").confusion
    assert found.names == ("land", "town", "water", "marsh")
    assert (found.counts[0, 0], found.counts[3, 2], found.counts.sum()) == (200, 100, 300)
    with pytest.raises(RsmapError, match="names 'forrest'"):
        rsmap.assess(path, reference, match="forrest=land")


def test_training_ground_can_be_left_out(path):
    assert np.sum(counts(path, path, exclude=layer(SQUARES))) == 1600 - 300


@pytest.mark.parametrize(
    "text",
    [
        "x,y,class\n500055.5,5499950.5,forest\n500300,5499700,town\n",
        "\ufeffField survey;;\r\n\r\nClass ; Easting (m);Northing (m)\r\n"
        "Forest;500055,5;5.499.950,5\r\n;;\r\ntown;500 300;5499700\r\n",
        'sep=,\nY,X,label,,\n"5499950,5","500055,5",forest,,\n5499700,500300,town\n',
        "Latitude\tLongitude\ttruth\n49.652098\t9.000769\tforest\n49,649844\t9,004156\tTOWN\n",
    ],
)
def test_coordinates_as_spreadsheets_save_them(path, text):
    Path("points.csv").write_bytes(text.encode())
    assert np.argwhere(counts(path, "points.csv")).tolist() == [[0, 0], [2, 3]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"x,y,class\n500055,5,5499950,5,forest", "Line 2 .* more cells"),
        (b"x,y,class\n500055,,forest", "Line 2 .* no number"),
        (b"lon,lat,class\n500055,5499950,forest", "no longitude and latitude"),
        (b"x,y,class\n49.65,9.0007,forest", "off the map"),
        (b"a,b,class\n1,2,forest", "columns 'x' and 'y'"),
        (b"x,y,class\n500055,5499950,for\xeat", "CSV UTF-8"),
        (b"x,y,a,b\n500055,5499950,forest,1", "--field"),
        (b"x,y,class\n", "no rows"),
    ],
)
def test_an_invalid_table_names_its_cause(path, content, message):
    Path("points.csv").write_bytes(content)
    with pytest.raises(RsmapError, match=message):
        rsmap.assess(path, "points.csv")


@pytest.mark.parametrize(
    "text",
    [
        "code,name,colour\n7,sea,#000080\n2,dry land,#ff0000",
        "\ufeffMy legend\r\n\r\nClass ID;Class name;Color\r\n"
        "7,0;sea ;Navy\r\n2,0;dry  land;255, 0, 0\r\n;;\r\n",
        "R\tG\tB\tlabel\tvalue\n0\t0\t128\tsea\t7\n255\t0\t0\tdry land\t2",
    ],
)
def test_legends_as_spreadsheets_save_them(text):
    Path("legend.csv").write_bytes(text.encode())
    assert read_legend(Path("legend.csv")) == [
        ("7", "sea", "#000080"),
        ("2", "dry land", "#ff0000"),
    ]


def test_order_names_and_colours_come_from_the_labels(path, classify, scene):
    grid = open_classes(path).grid
    own = layer(SQUARES, label=["b", "a", "c"], id=[1, 3, 2], color=["red", "#00ff00", None])
    classes = read_labels("--labels", own, grid).classes
    assert [(land.name, land.colour) for land in classes][::2] == [
        ("b", "#ff0000"),
        ("a", "#00ff00"),
    ]
    result = classify(scene)
    styled = read_labels("--labels", result.save()["polygons"], grid, "class_id").classes
    assert [(c.name, c.colour) for c in styled] == [
        (c.name, c.colour) for c in result.legend.values()
    ]


def test_what_is_not_a_map_is_refused(path, scene):
    write_raster("heights.tif", np.random.default_rng(0).random((9, 9)))
    for other in (scene, "m/m_confidence.tif", "heights.tif"):
        with pytest.raises(RsmapError, match="is not a map"):
            rsmap.assess(other, path)


def test_a_pair_does_not_part_classes_of_one_name(path):
    reference = layer(SQUARES[:2], label=["forest"] * 2)
    assert rsmap.assess(path, reference, match="field=forest").overall_accuracy == 1


def test_classes_named_by_numbers_keep_them():
    classes = [LandClass(name=name, colour="#808080") for name in "1245"]
    reference = write_raster("ref.tif", np.array([0, 1, 2, 4, 5], np.uint8)[CODES])
    path = saved_map("m", CODES, classes=classes)
    assert rsmap.assess(path, reference, match="codes").overall_accuracy == 1


def test_ground_beyond_a_reference_is_not_its_class_0(path):
    Path("legend.csv").write_text("Land cover (2020);;\nclass;description\n0;forest")
    turned = CORNER @ CORNER.translation(10, 2) @ CORNER.rotation(45)
    write_raster("ref.tif", np.zeros((10, 10), np.uint8), transform=turned)
    assert np.sum(counts(path, "ref.tif", legend="legend.csv")) == pytest.approx(100, abs=15)


def test_advice_on_matching_pairs_no_two_classes(path):
    other = [LandClass(name=name, colour="#808080") for name in ("forest", "field")]
    with pytest.raises(RsmapError, match=r"lacks snow too. Pass --match 'CLASS=marsh'"):
        rsmap.assess(path, layer(SQUARES, label=["marsh", "snow", "water"]))
    with pytest.raises(RsmapError, match="--match 'town=CLASS'"):
        rsmap.change(path, saved_map("later", CODES.clip(0, 2), classes=other))


def test_iou_is_overlap_over_union(path):
    forest, field, *_ = rsmap.assess(path, layer(SQUARES, label=NAMES)).classes
    assert (forest["iou"], field["iou"]) == pytest.approx((100 / 150, 50 / 100), 1e-5)
