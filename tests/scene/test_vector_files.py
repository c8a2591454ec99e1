"""Labels, zones, areas of interest and masks, as people send them."""

import zipfile
from pathlib import Path

import numpy as np
import pandas
import pyogrio
import pytest
import shapely
from affine import Affine
from helpers import UTM, layer, saved_map, write_scene

import rsmap
from rsmap.core.errors import RsmapError

CODES = np.kron([[1, 2], [3, 4]], np.ones((20, 20))).astype(np.uint8)
SQUARES = [shapely.box(x, y, x + 10, y + 10) for x, y in ((0, 0), (15, 0), (25, 25))]
NAMES = ["forest", "field", "water"]
EXPECTED = [[100, 0, 0, 0], [50, 50, 0, 0], [0, 0, 0, 0], [0, 0, 0, 100]]


@pytest.fixture
def path():
    return saved_map("m", CODES)


def counts(path, reference, **options):
    return rsmap.assess(path, reference, **options).confusion.counts.tolist()


def zipped(folder, name="sent.zip"):
    with zipfile.ZipFile(name, "w") as archive:
        for file in Path(folder).rglob("*"):
            archive.write(file)
            archive.writestr(f"__MACOSX/{file.parent}/._{file.name}", bytes(82))
    return name


def kmz():
    """As Google Earth saves it: nested, with an empty folder and placemarks that say nothing."""
    folders = ""
    for name, shape in zip(NAMES, layer(SQUARES, 4326).geometry, strict=True):
        ring = " ".join(f"{x},{y},0" for x, y in shape.exterior.coords)
        folders += (
            f"<Folder><name>{name}</name><Placemark><name>Untitled Polygon</name><Polygon>"
            f"<outerBoundaryIs><LinearRing><coordinates>{ring}</coordinates></LinearRing>"
            "</outerBoundaryIs></Polygon></Placemark></Folder>"
        )
    with zipfile.ZipFile("sent.kmz", "w") as archive:
        archive.writestr(
            "doc.kml",
            '<kml xmlns="http://www.opengis.net/kml/2.2"><Document><Folder><name>My Places</name>'
            f"<Folder><name>water</name></Folder>{folders}</Folder></Document></kml>",
        )
    return "sent.kmz", {}


def zipped_shapefile():
    Path("sent/deep").mkdir(parents=True)
    layer(SQUARES, 3857, label=NAMES).to_file("sent/deep/farms.shp")
    Path("sent/readme.txt").write_text("Our farms")
    return zipped("sent"), {}


def bare_shapefile():
    layer(SQUARES, 3035, label=NAMES).to_file("sent.shp")
    Path("sent.prj").unlink()
    return "sent.shp", {"crs": "EPSG:3035"}


def geojson_in_metres():
    Path("sent.geojson").write_text(
        layer(SQUARES, label=NAMES).set_crs(None, allow_override=True).to_json()
    )
    return "sent.geojson", {"crs": UTM}


def wkt_under_a_title():
    table = pandas.DataFrame({"boundary": layer(SQUARES).to_wkt().geometry, "label": NAMES})
    Path("sent.csv").write_text("Survey, 2024;\n;\n" + table.to_csv(sep=";", index=False))
    return "sent.csv", {}


def postgis_dump():
    shapes = shapely.set_srid(np.array(layer(SQUARES, 3857).geometry), 3857)
    cells = shapely.to_wkb(shapes, hex=True, include_srid=True)
    cells[1] = f"SRID=3857;{shapes[1].wkt}"
    pandas.DataFrame({"label": NAMES, "the_geom": cells}).to_csv("sent.csv", index=False)
    return "sent.csv", {}


def zipped_earth_engine_table():
    cells = shapely.to_geojson(layer(SQUARES, 4326).geometry)
    Path("sent").mkdir()
    table = pandas.DataFrame({"system:index": range(3), "cover": NAMES, ".geo": cells})
    table.to_csv("sent/export.csv", index=False)
    return zipped("sent"), {}


def workbook(suffix="xlsx"):
    rows = zip(NAMES, layer(SQUARES).to_wkt().geometry, strict=True)
    sheet = pandas.DataFrame([(None, None), ("Class", "WKT"), *rows], columns=["Survey", "2024"])
    pyogrio.write_dataframe(pandas.DataFrame({"Notes": ["none"]}), f"sent.{suffix}", layer="About")
    pyogrio.write_dataframe(sheet, f"sent.{suffix}", layer="Fields", append=True)
    return f"sent.{suffix}", {}


def open_document():
    return workbook("ods")


@pytest.mark.parametrize(
    "write",
    [
        kmz,
        zipped_shapefile,
        bare_shapefile,
        geojson_in_metres,
        wkt_under_a_title,
        postgis_dump,
        zipped_earth_engine_table,
        workbook,
        open_document,
    ],
)
def test_polygons_are_the_same_in_every_form_and_for_every_option(path, write, map_of):
    source, crs = write()
    assert counts(path, source, **crs) == EXPECTED
    totals = rsmap.zone_areas(path, source, **crs).hectares["total_ha"]
    assert totals == pytest.approx([1] * 3, 1e-3)
    scene = write_scene("scene.tif", CODES)
    inside, outside = (map_of(scene, **{option: source}, **crs) > 0 for option in ("aoi", "mask"))
    assert inside.sum() == 300
    assert np.array_equal(inside, ~outside)


def test_a_crs_is_asked_for_and_never_overrides_a_files_own(path, caplog):
    for write in (bare_shapefile, geojson_in_metres):
        with pytest.raises(RsmapError, match="Pass its CRS, as in --crs"):
            rsmap.zone_areas(path, write()[0])
    assert counts(path, layer(SQUARES, label=NAMES), crs="EPSG:3857") == EXPECTED
    assert "--crs is not used" in caplog.text
    with pytest.raises(RsmapError, match="A map is in its scene's CRS"):
        rsmap.classify("scene.tif", crs="EPSG:4326")


def test_a_file_for_each_class(path):
    Path("sent").mkdir()
    for name, square, crs in zip(NAMES, SQUARES, (UTM, 4326, 3857), strict=True):
        layer([square], crs).to_file(f"sent/{name}.shp")
    with pytest.raises(RsmapError, match="3 layers with geometry: field, forest, water"):
        rsmap.assess(path, zipped("sent"))
    assert (
        counts(path, "sent.zip", field="layer") == counts(path, "sent", field="layer") == EXPECTED
    )
    assert len(rsmap.zone_areas(path, "sent.zip|layername=water").rows()) == 1


@pytest.mark.parametrize(
    "text",
    [
        'x,y,class\n"500,055","5,499,950",forest\n"500,300","5,499,700",town',
        "x;y;class\n500.055;5.499.950;forest\n500.300;5.499.700;town",
        "x;y;class\n500055,125;5499950,125;forest\n500300;5499700;town",
        "lat,lon,class\n49.652,9.001,forest\n49.650,9.004,town",
        'class,Location\nforest,"49.652098, 9.000769"\ntown,"(49.649844,9.004156)"',
        'class,coordinates\nforest,"[9.000769, 49.652098]"\ntown,"[9.004156, 49.649844]"',
        "class;lat, lon\nforest;49,652098 9,000769\ntown;49.649844 9.004156 312.0 4.5",
        "class,where\nforest,POINT Z (500055 5499950 3)\ntown,point(500300 5499700)",
        'lon,lat,class,.geo\n9.0008,49.6521,forest,"{""type"":""MultiPoint"",""coordinates"":[]}"\n'
        "9.0042,49.6498,town,",
    ],
)
def test_points_in_a_table(path, text):
    Path("points.csv").write_text(text)
    assert np.argwhere(counts(path, "points.csv")).tolist() == [[0, 0], [2, 3]]


@pytest.mark.parametrize("suffix", ["xlsx", "ods"])
def test_numbers_in_a_workbook_and_the_choice_of_its_sheet(path, suffix):
    points = pandas.DataFrame({"X": [500055.5, 500300], "Y": [5499950, 5499700], "code": [1, 3]})
    pyogrio.write_dataframe(points, name := f"points.{suffix}", layer="May")
    assert np.argwhere(counts(path, name, match="codes")).tolist() == [[0, 0], [2, 3]]
    pyogrio.write_dataframe(points[:1], name, layer="June", append=True)
    with pytest.raises(RsmapError, match="each of the sheets May, June"):
        rsmap.assess(path, name)
    assert np.sum(counts(path, f"{name}|layername=June", match="codes")) == 1


def test_a_few_cells_with_thousands_separators_among_plain_ones(path):
    Path("points.csv").write_text("x;y;class\n500,055;5499950;forest" + "\n500300;5499700;town" * 2)
    assert np.sum(counts(path, "points.csv")) == 3


def test_a_pair_that_fits_either_way_must_say_its_order():
    codes = np.array([[1, 2], [3, 4]], np.uint8)
    path = saved_map("m", codes, crs="EPSG:4326", transform=Affine(1, 0, 30, 0, -1, 32))
    Path("points.csv").write_text("class;place\nfield;31.5, 31.2\nforest;31.5, 30.5")
    with pytest.raises(RsmapError, match="either coordinate first"):
        rsmap.assess(path, "points.csv")
    Path("points.csv").write_text("class;lat/lon\nfield;31.5, 31.2\nforest;31.5, 30.5")
    assert rsmap.assess(path, "points.csv").overall_accuracy == 1


def test_a_geometry_cut_short_is_named_and_a_long_one_is_read(path, caplog):
    long = layer([shapely.Point(10, 10).buffer(5, 2000)]).geometry[0].wkt
    Path("zones.csv").write_text(f'name,WKT\na,"{long[:32767]}"\nb,"{long}"')
    totals = [row["total_ha"] for row in rsmap.zone_areas(path, "zones.csv").rows()]
    assert totals == [None, pytest.approx(np.pi / 4, 1e-3)]
    assert "not measured: 1 (row 1)" in caplog.text
