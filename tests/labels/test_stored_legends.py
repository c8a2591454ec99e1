"""Other programs' maps: the class names that they store, and their class 0."""

from pathlib import Path

import numpy as np
import pandas
import pyogrio
import pytest
import rasterio.shutil
import rioxarray
import shapely
import xarray
from helpers import CORNER, UTM, layer, saved_map, write_raster

import rsmap
from rsmap.labels.class_raster import open_classes

CODES = np.kron([[0, 1], [2, 2]], np.ones((10, 10))).astype(np.uint8)
NAMES = ["water", "bare soil", "trees", "snow"]
WHOLE = [shapely.box(0, 0, 20, 20)]


def beside(xml):
    write_raster("m.tif", CODES)
    band = f'<PAMDataset><PAMRasterBand band="1">{xml}</PAMRasterBand></PAMDataset>'
    Path("m.tif.aux.xml").write_text(band)
    return "m.tif"


def category_names(names=NAMES):
    listed = "".join(f"<Category>{name}</Category>" for name in names)
    return beside(f"<CategoryNames>{listed}</CategoryNames>")


def erdas_attribute_table():
    """A row for each value, with no column of values."""
    field = "<Name>Class_Names</Name><Type>2</Type><Usage>2</Usage>"
    rows = "".join(f'<Row index="{n}"><F>{name}</F></Row>' for n, name in enumerate(NAMES))
    table = f'<FieldDefn index="0">{field}</FieldDefn>{rows}'
    source = beside(f"<GDALRasterAttributeTable>{table}</GDALRasterAttributeTable>")
    rasterio.shutil.copy(source, "m.img", "HFA")
    return "m.img"


def esri_attribute_table():
    table = pandas.DataFrame({"Value": range(4), "Count": 1.0, "NLCD_Land": NAMES})
    pyogrio.write_dataframe(table[::-1], "m.tif.vat.dbf", driver="ESRI Shapefile")
    return write_raster("m.tif", CODES)


def envi_header():
    rasterio.shutil.copy(category_names(), "m.dat", "ENVI")
    Path("m.dat.aux.xml").unlink(missing_ok=True)
    return "m.hdr"


def cf_flags():
    tags = {"flag_values": "[0 1 2 3]", "flag_meanings": "water bare_soil trees snow"}
    return write_raster("m.tif", CODES, tags=tags)


def netcdf_flags():
    with rasterio.open(write_raster("m.tif", CODES), "r+") as file:
        file.update_tags(1, flag_values="{0,1,2,3}", flag_meanings="water bare_soil trees snow")
    rasterio.shutil.copy("m.tif", "m.nc", "netCDF")
    return "m.nc"


def xarray_dataset():
    with rioxarray.open_rasterio(write_raster("m.tif", CODES)) as opened:
        cover = opened[0].drop_attrs(deep=False)
        flags = {"flag_values": np.uint8(range(4)), "flag_meanings": "water bare_soil trees snow"}
        both = xarray.Dataset({"quality": cover * 2, "cover": cover.assign_attrs(flags)})
        both.rio.write_crs(UTM).rio.write_coordinate_system().to_netcdf("m.nc")
    return "m.nc"


def qgis_style():
    entries = (
        f'<paletteEntry value="{n}" label="{x}" color="#102030"/>' for n, x in enumerate(NAMES)
    )
    Path("m.qml").write_text(f"<qgis><colorPalette>{''.join(entries)}</colorPalette></qgis>")
    return write_raster("m.tif", CODES)


def hectares(path):
    (row,) = rsmap.zone_areas(path, layer(WHOLE)).rows()
    return {n[:-3].replace("_", " "): round(x) for n, x in row.items() if n.endswith("_ha")}


@pytest.mark.parametrize(
    "write",
    [
        category_names,
        erdas_attribute_table,
        esri_attribute_table,
        envi_header,
        cf_flags,
        netcdf_flags,
        xarray_dataset,
        qgis_style,
    ],
)
def test_a_map_keeps_the_names_that_it_stores(write):
    path = write()
    assert hectares(path) == {"water": 1, "bare soil": 1, "trees": 2, "unmapped": 0, "total": 4}
    assert rsmap.assess(path, path).confusion.counts.trace() == 400
    # Its legend has snow, though its ground has none.
    assert rsmap.assess(path, layer(WHOLE, label=["snow"])).overall_accuracy == 0


def test_a_style_of_bare_numbers_gives_colours_and_leaves_the_names():
    entry = '<paletteEntry value="1" label="1" color="#102030"/>'
    Path("m.qml").write_text(f"<qgis><colorPalette>{entry}</colorPalette></qgis>")
    classes = open_classes(category_names()).classes
    assert {land.name: land.colour for land in classes}["bare soil"] == "#102030"


def test_class_0_of_a_map_is_a_class_unless_the_file_says_otherwise():
    assert hectares(write_raster("a.tif", CODES))["0"] == 1
    assert hectares(write_raster("b.tif", CODES, nodata=255))["0"] == 1
    assert hectares(write_raster("c.tif", CODES, nodata=0))["unmapped"] == 1
    for name in ("Unclassified", "No Data", "Background", ""):
        assert hectares(category_names([name, *NAMES[1:]]))["unmapped"] == 1
    assert list(rsmap.sample("a.tif", count=6)[1]) == ["0", "1", "2"]
    rows = rsmap.change("a.tif", write_raster("d.tif", CODES[::-1]), min_confidence=0)[1]
    assert {row[1:3] for row in rows} == {("0", "2"), ("1", "2"), ("2", "0"), ("2", "1")}


def test_0_in_a_reference_is_a_class_if_the_map_has_it_or_it_is_paired():
    reference, path = write_raster("r.tif", CODES), saved_map("m", CODES + 1)
    assert rsmap.assess(reference, reference).confusion.counts.sum() == 400
    assert rsmap.assess(path, reference, match="field=1,town=2").confusion.counts.sum() == 300
    paired = rsmap.assess(path, reference, match="forest=0,field=1,town=2")
    assert paired.confusion.counts.trace() == 400


def test_ground_beyond_a_later_map_is_unmapped_and_makes_no_class_0():
    before = write_raster("a.tif", CODES + 1)
    after = write_raster("b.tif", CODES[:10] + 1, transform=CORNER @ CORNER.translation(0.3, 0))
    rows = rsmap.change(before, after, min_confidence=0)[1]
    assert {row.status for row in rows} == {"unchanged", "unmapped"}
