"""What makes QGIS show a map with its class names and colours, with no clicks."""

from collections.abc import Iterable, Mapping
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from rsmap.core.legend import Legend

DOCTYPE = "<!DOCTYPE qgis PUBLIC 'http://mrcc.com/qgis.dtd' 'SYSTEM'>\n"
QGIS_NULL = "{2839923C-8B7D-419E-B84B-CA2FE9B80EC7}"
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


def raster_style(legend: Legend) -> str:
    root = _style_root()
    pipe = SubElement(root, "pipe")
    renderer = SubElement(pipe, "rasterrenderer", type="paletted", band="1", opacity="1")
    palette = SubElement(renderer, "colorPalette")
    for code, land in legend.items():
        entry = {"value": str(code), "color": land.colour, "alpha": "255", "label": land.name}
        SubElement(palette, "paletteEntry", entry)
    return DOCTYPE + _text(root)


def polygon_style(legend: Legend, field: str = "class_id") -> str:
    root = _style_root()
    renderer = SubElement(root, "renderer-v2", type="categorizedSymbol", attr=field)
    categories, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
    for code, land in legend.items():
        category = {"value": str(code), "symbol": str(code), "label": land.name, "render": "true"}
        SubElement(categories, "category", category)
        colour = ",".join(map(str, (*land.rgb, 255)))
        # A hairline of the fill's own colour hides the seams that antialiasing would show.
        fill = {"color": colour, "outline_color": colour, "outline_width": "0", "style": "solid"}
        _symbol(symbols, str(code), "fill", "SimpleFill", fill)
    SubElement(root, "layerGeometryType").text = "2"
    return DOCTYPE + _text(root)


def attribute_table(legend: Legend, hectares: Mapping[int, float]) -> str:
    """GDAL's `.aux.xml`, with category names and a raster attribute table."""
    root = Element("PAMDataset")
    band = SubElement(root, "PAMRasterBand", band="1")
    names = SubElement(band, "CategoryNames")
    SubElement(names, "Category").text = "nodata"
    for code in range(1, max(legend) + 1):
        SubElement(names, "Category").text = legend[code].name if code in legend else ""
    table = SubElement(band, "GDALRasterAttributeTable", tableType="thematic")
    for index, column in enumerate(ATTRIBUTE_COLUMNS):
        definition = SubElement(table, "FieldDefn", index=str(index))
        for tag, value in zip(("Name", "Type", "Usage"), column, strict=True):
            SubElement(definition, tag).text = str(value)
    for index, (code, land) in enumerate(legend.items()):
        row = SubElement(table, "Row", index=str(index))
        for cell in (code, land.name, *land.rgb, 255, f"{hectares[code]:.4f}"):
            SubElement(row, "F").text = str(cell)
    return _text(root)


def check_point_style(names: Iterable[str], choice: str, hidden: Iterable[str]) -> str:
    """Points that are red until the field `choice` is picked from a list of `names`."""
    root = _style_root("Symbology|Fields|Forms")
    filled = f"if(coalesce(\"{choice}\", '') = '', 0, 1)"
    renderer = SubElement(root, "renderer-v2", type="categorizedSymbol", attr=filled)
    categories, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
    for value, (label, colour) in enumerate(
        (("to do", "255,40,40,255"), ("done", "60,220,60,255"))
    ):
        entry = {"value": str(value), "symbol": str(value), "label": label, "render": "true"}
        SubElement(categories, "category", entry)
        ring = {"color": "0,0,0,0", "outline_color": colour, "outline_width": "0.6", "size": "4"}
        _symbol(symbols, str(value), "marker", "SimpleMarker", ring)
    fields = SubElement(root, "fieldConfiguration")
    widget = SubElement(SubElement(fields, "field", name=choice), "editWidget", type="ValueMap")
    settings = SubElement(SubElement(widget, "config"), "Option", type="Map")
    listed = SubElement(settings, "Option", name="map", type="List")
    for label, stored in {"(not filled in)": QGIS_NULL, **{name: name for name in names}}.items():
        item = SubElement(listed, "Option", type="Map")
        SubElement(item, "Option", name=label, value=stored, type="QString")
    for name in hidden:
        widget = SubElement(SubElement(fields, "field", name=name), "editWidget", type="Hidden")
        SubElement(SubElement(widget, "config"), "Option")
    SubElement(root, "layerGeometryType").text = "0"
    return DOCTYPE + _text(root)


def _symbol(symbols: Element, name: str, kind: str, painter: str, looks: dict[str, str]) -> None:
    symbol = SubElement(symbols, "symbol", name=name, type=kind, alpha="1")
    layer = SubElement(symbol, "layer", {"class": painter, "enabled": "1"})
    options = SubElement(layer, "Option", type="Map")
    for key, value in looks.items():
        SubElement(options, "Option", name=key, value=value, type="QString")


def _style_root(categories: str = "Symbology") -> Element:
    return Element("qgis", version="3.22.0", styleCategories=categories)


def _text(root: Element) -> str:
    indent(root)
    return tostring(root, encoding="unicode") + "\n"
