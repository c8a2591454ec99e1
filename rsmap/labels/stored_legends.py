"""The class names and colours that other programs store in, or beside, a raster or a layer."""

import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import rasterio
import rasterio.shutil

from rsmap.core.legend import clean_name, name_key, natural_order
from rsmap.io.gdal import read_with_gdal
from rsmap.io.tables import LAYER_NAME, column_key, parse_number
from rsmap.labels.legend_file import CODES, COLOURS, NAMES, Entry, parse_colour
from rsmap.scene.file_raster import FileRaster
from rsmap.scene.vector_layers import Layer

# GDAL's numbers for the type, and for the usage, of a column of a raster attribute table.
TEXT = "2"
NAME, VALUE, RED_GREEN_BLUE = "2", "5", ("6", "7", "8")


def raster_entries(raster: FileRaster) -> list[Entry]:
    """Each value's name and colour, from the first place that has one."""
    described = _described(raster)
    sources = (
        _raster_style(Path(raster.url)),
        _attribute_table(described.find("VRTRasterBand/GDALRasterAttributeTable")),
        _numbered([name.text or "" for name in described.iterfind("*/CategoryNames/Category")]),
        _flags(described, raster.header.bands[0].dtype),
        _palette(described),
    )
    entries: dict[int, Entry] = {}
    for entry in (entry for source in sources for entry in source):
        if (number := parse_number(entry.value)).is_integer():
            value = str(int(number))
            known = entries.get(int(number), Entry(value, value))
            name = known.name if known.name != value else clean_name(entry.name) or value
            entries[int(number)] = Entry(value, name, known.colour or entry.colour)
    return list(entries.values())


def _described(raster: FileRaster) -> Element:
    """rasterio has no call for category names or attribute tables, but a VRT spells them out.

    GDAL finds them wherever the format keeps them: .aux.xml, .vat.dbf, an ENVI header, and so on.
    """
    with rasterio.MemoryFile(ext=".vrt") as vrt:
        read_with_gdal(raster.url, lambda path: rasterio.shutil.copy(path, vrt.name, "VRT"))
        return ElementTree.fromstring(vrt.read().decode(errors="replace"))


def _numbered(names: Sequence[str]) -> list[Entry]:
    return [Entry(str(code), name) for code, name in enumerate(names) if name.strip()]


def _palette(described: Element) -> list[Entry]:
    colours = described.iterfind("VRTRasterBand/ColorTable/Entry")
    texts = (" ".join(colour.get(f"c{n}", "") for n in (1, 2, 3)) for colour in colours)
    return [Entry(str(code), "", parse_colour(text)) for code, text in enumerate(texts)]


def _attribute_table(table: Element | None) -> list[Entry]:
    if table is None:
        return []
    fields = table.findall("FieldDefn")
    rows = [[cell.text or "" for cell in row] for row in table.iterfind("Row")]

    def column(usage: str, names: Sequence[str]) -> list[str] | None:
        """By its usage, or else by its name, since few programs set the usage."""
        keys = [column_key(field.findtext("Name", "")) for field in fields]
        places = [n for n, field in enumerate(fields) if field.findtext("Usage") == usage]
        places += [keys.index(name) for name in names if name in keys]
        if usage == NAME:
            places += [n for n, key in enumerate(keys) if key not in COLOURS]
            places = [n for n in places if fields[n].findtext("Type") == TEXT]
        return [row[places[0]] for row in rows] if places else None

    first, step = float(table.get("Row0Min", 0)), float(table.get("BinSize", 1))
    values = column(VALUE, ["value"]) or [str(first + n * step) for n in range(len(rows))]
    blank = [""] * len(rows)
    names = column(NAME, ["classnames", *NAMES]) or blank
    parts = zip(RED_GREEN_BLUE, ("red", "green", "blue"), strict=True)
    levels = zip(*(column(usage, [name]) or blank for usage, name in parts), strict=True)
    colours = (parse_colour(" ".join(own)) if any(own) else None for own in levels)
    return [Entry(*cells) for cells in zip(values, names, colours, strict=True)]


def _flags(described: Element, dtype: str) -> list[Entry]:
    """The CF conventions' `flag_values` and `flag_meanings`, of the band or else of the file."""
    for owner in ("VRTRasterBand/Metadata", "Metadata"):
        tags = {item.get("key"): item.text or "" for item in described.iterfind(f"{owner}/MDI")}
        values = [int(float(n)) for n in re.findall(r"-?\d+\.?\d*", tags.get("flag_values", ""))]
        names = tags.get("flag_meanings", "").split()
        if names and len(names) == len(values):
            # Classic NetCDF has no unsigned byte, so it lists 130 as -126.
            values = [value % 256 if dtype == "uint8" else value for value in values]
            return [Entry(str(value), name) for value, name in zip(values, names, strict=True)]
    return []


def _raster_style(path: Path) -> list[Entry]:
    """What QGIS shows for unique values, or for a ramp of exact ones."""
    kinds = ".//colorPalette/paletteEntry", ".//colorrampshader[@colorRampType='EXACT']/item"
    items = (item for root in _styles(path, "") for kind in kinds for item in root.iterfind(kind))
    return [_entry(item, item.get("color", "")) for item in items]


def layer_entries(layer: Layer, column: str) -> list[Entry]:
    """Colours from a field or the layer's style, in the order of any field of codes."""
    keys = [name_key(value) for value in layer.columns[column]]
    spelling = dict(zip(keys, layer.columns[column], strict=True))

    def by_class(names: Sequence[str]) -> Iterator[dict[str, str]]:
        """The fields of those names that have one value for each class."""
        for name, cells in layer.columns.items():
            pairs = {(key, cell) for key, cell in zip(keys, cells, strict=True) if key and cell}
            if name != column and column_key(name) in names and 0 < len(pairs) == len(dict(pairs)):
                yield dict(pairs)

    styled = {name_key(entry.value): entry for entry in _layer_style(layer.name, column)}
    colours = next(by_class(COLOURS), {})
    numbers = next((n for n in by_class(CODES) if all(map(str.isdecimal, n.values()))), {})
    order = sorted(spelling, key=lambda key: (int(numbers.get(key, 1 << 60)), natural_order(key)))
    entries = []
    for key in order:
        # A style's label names a bare code; for a name it is only a caption.
        name = styled[key].name if key in styled and key.isdecimal() else clean_name(spelling[key])
        colour = parse_colour(colours.get(key, "")) or (
            styled[key].colour if key in styled else None
        )
        entries.append(Entry(spelling[key], name, colour))
    return entries


def _layer_style(source: str, column: str) -> list[Entry]:
    path, _, table = source.partition(LAYER_NAME)
    for root in _styles(Path(path), table):
        renderer = root.find("renderer-v2[@type='categorizedSymbol']")
        if renderer is not None and renderer.get("attr", "").strip('"') == column:
            colours: Mapping[str | None, str] = {
                symbol.get("name"): option.get("value", "")
                for symbol in renderer.iterfind("symbols/symbol")
                for option in symbol.findall("layer/Option/Option[@name='color']")[:1]
            }
            categories = renderer.iterfind("categories/category")
            return [_entry(item, colours.get(item.get("symbol"), "")) for item in categories]
    return []


def _entry(item: Element, colour: str) -> Entry:
    value = clean_name(item.get("value", ""))
    return Entry(value, clean_name(item.get("label", "")) or value, parse_colour(colour))


def _styles(path: Path, layer: str) -> list[Element]:
    """QGIS's, beside the file or in a GeoPackage. One that cannot be read is passed over."""
    with suppress(OSError, ElementTree.ParseError):
        return [ElementTree.parse(path.with_suffix(".qml")).getroot()]
    if path.suffix.lower() == ".gpkg" and path.is_file():
        uri = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
        with (
            suppress(sqlite3.Error, ElementTree.ParseError),
            closing(sqlite3.connect(uri, uri=True)) as database,
        ):
            query = (
                "SELECT styleQML FROM layer_styles WHERE useAsDefault AND ? IN ('', f_table_name)"
            )
            return [
                ElementTree.fromstring(text) for (text,) in database.execute(query, [layer]) if text
            ]
    return []
