"""What makes QGIS show a map with its class names and colours, with no clicks."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from rsmap.weights.info import LandClass

DOCTYPE = "<!DOCTYPE qgis PUBLIC 'http://mrcc.com/qgis.dtd' 'SYSTEM'>\n"
# Name, GDAL's type (integer, real, text) and usage (5 value, 2 name, 6 to 9 colour) of each column.
ATTRIBUTE_COLUMNS = (
    ("class_id", 0, 5),
    ("class_name", 2, 2),
    ("red", 0, 6),
    ("green", 0, 7),
    ("blue", 0, 8),
    ("alpha", 0, 9),
    ("area_ha", 1, 0),
)


def raster_style(classes: Sequence[LandClass]) -> str:
    root = _style_root()
    pipe = SubElement(root, "pipe")
    renderer = SubElement(pipe, "rasterrenderer", type="paletted", band="1", opacity="1")
    palette = SubElement(renderer, "colorPalette")
    for code, land in enumerate(classes, 1):
        entry = {"value": str(code), "color": land.colour, "alpha": "255", "label": land.name}
        SubElement(palette, "paletteEntry", entry)
    return DOCTYPE + _text(root)


def polygon_style(classes: Sequence[LandClass]) -> str:
    root = _style_root()
    renderer = SubElement(root, "renderer-v2", type="categorizedSymbol", attr="class_id")
    categories, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
    for code, land in enumerate(classes, 1):
        category = {"value": str(code), "symbol": str(code), "label": land.name, "render": "true"}
        SubElement(categories, "category", category)
        symbol = SubElement(symbols, "symbol", name=str(code), type="fill", alpha="1")
        layer = SubElement(symbol, "layer", {"class": "SimpleFill", "enabled": "1"})
        options = SubElement(layer, "Option", type="Map")
        colour = ",".join(map(str, (*land.rgb, 255)))
        # A hairline of the fill's own colour hides the seams that antialiasing would show.
        fill = {"color": colour, "outline_color": colour, "outline_width": "0", "style": "solid"}
        for name, value in fill.items():
            SubElement(options, "Option", name=name, value=value, type="QString")
    SubElement(root, "layerGeometryType").text = "2"
    return DOCTYPE + _text(root)


def attribute_table(classes: Sequence[LandClass], hectares: Sequence[float]) -> str:
    """GDAL's `.aux.xml`, with category names and a raster attribute table."""
    root = Element("PAMDataset")
    band = SubElement(root, "PAMRasterBand", band="1")
    names = SubElement(band, "CategoryNames")
    for name in ("nodata", *(land.name for land in classes)):
        SubElement(names, "Category").text = name
    table = SubElement(band, "GDALRasterAttributeTable", tableType="thematic")
    for index, column in enumerate(ATTRIBUTE_COLUMNS):
        definition = SubElement(table, "FieldDefn", index=str(index))
        for tag, value in zip(("Name", "Type", "Usage"), column, strict=True):
            SubElement(definition, tag).text = str(value)
    for code, land in enumerate(classes, 1):
        row = SubElement(table, "Row", index=str(code - 1))
        for cell in (code, land.name, *land.rgb, 255, f"{hectares[code]:.4f}"):
            SubElement(row, "F").text = str(cell)
    return _text(root)


def _style_root() -> Element:
    return Element("qgis", version="3.22.0", styleCategories="Symbology")


def _text(root: Element) -> str:
    indent(root)
    return tostring(root, encoding="unicode") + "\n"
