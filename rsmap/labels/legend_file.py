"""Names and colours that come with labels: a legend CSV, or a QGIS style."""

import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from rsmap.core.errors import LabelError
from rsmap.core.legend import clean_name, name_key
from rsmap.io.tables import read_table

NAMES = "name", "classname", "label", "class", "category", "landcover", "description"
CODES = "code", "classid", "id", "value", "classcode", "pixelvalue", "gridcode", "class"
COLOURS = "colour", "color", "hex", "rgb", "hexcolor", "hexcolour", "colorhex", "colourhex"
COLUMNS = {"name": NAMES, "code": CODES, "colour": COLOURS, "more": NAMES[4:]}
COLUMNS |= {part: (part, part[0]) for part in ("red", "green", "blue")}


class Entry(NamedTuple):
    value: str
    """What the labels hold."""
    name: str
    colour: str | None = None


def read_legend(path: Path) -> list[Entry]:
    table = read_table(path, COLUMNS, ["name"])
    if table.places["name"] == table.places.get("code") and "more" in table.places:
        table.places["name"] = table.places["more"]  # as in class,description
    parts = map(" ".join, zip(*map(table.column, ("red", "green", "blue")), strict=True))
    entries: dict[str, Entry] = {}
    rows = table.lines, table.column("code"), table.column("name"), table.column("colour"), parts
    for line, code, name, colour, rgb in zip(*rows, strict=True):
        text = colour or rgb.strip()
        entry = Entry(clean_name(code or name), clean_name(name), parse_colour(text))
        if not entry.name:
            raise LabelError(f"Line {line} of {path} has no name.")
        if text and not entry.colour:
            raise LabelError(
                f"Line {line} of {path} has the colour '{text}'. Write it as #1f5fa8, as 31 95 168 "
                "or as a name such as navy."
            )
        if name_key(entries.setdefault(name_key(entry.value), entry).name) != name_key(name):
            raise LabelError(f"Line {line} of {path} gives {entry.value} a second name.")
    return list(entries.values())


def parse_colour(text: str) -> str | None:
    """Hexadecimal, three or four numbers up to 255, or a CSS name."""
    from PIL import ImageColor

    text = text.strip().lower()
    if numbers := re.match(r"(?:rgba?)?\(?(\d{1,3})[\s,;]+(\d{1,3})[\s,;]+(\d{1,3})\b", text):
        parts = list(map(int, numbers.groups()))
        return "#" + bytes(parts).hex() if max(parts) < 256 else None
    with suppress(ValueError):
        spelt = re.sub(r"^(0x)?(?=[0-9a-f]{6}$)", "#", text).replace(" ", "")
        return "#" + bytes(ImageColor.getrgb(spelt)[:3]).hex()
    return None


def styled_entries(path: Path, column: str | None = None, layer: str = "") -> list[Entry]:
    """What QGIS shows for a raster's values, or for those of a layer's `column`."""
    for root in _styles(path, layer):
        if column is None and (palette := root.findall(".//colorPalette/paletteEntry")):
            return [_entry(item, item.get("color", "")) for item in palette]
        renderer = root.find("renderer-v2[@type='categorizedSymbol']")
        if renderer is not None and renderer.get("attr", "").strip('"') == column:
            colours = {
                symbol.get("name"): option.get("value", "")
                for symbol in renderer.iterfind("symbols/symbol")
                for option in symbol.findall("layer/Option/Option[@name='color']")[:1]
            }
            categories = renderer.iterfind("categories/category")
            return [_entry(item, colours.get(item.get("symbol"), "")) for item in categories]
    if column is None and (table := _parsed(Path(f"{path}.aux.xml"))) is not None:
        names = enumerate(table.iterfind("PAMRasterBand/CategoryNames/Category"))
        return [
            Entry(str(code), clean_name(name.text)) for code, name in names if code and name.text
        ]
    return []


def _entry(item: ElementTree.Element, colour: str) -> Entry:
    value = clean_name(item.get("value", ""))
    return Entry(value, clean_name(item.get("label", "")) or value, parse_colour(colour))


def _styles(path: Path, layer: str) -> list[ElementTree.Element]:
    """A style that cannot be read costs only its colours."""
    if (beside := _parsed(path.with_suffix(".qml"))) is not None:
        return [beside]
    if path.suffix.lower() == ".gpkg" and path.is_file():
        address = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
        with (
            suppress(sqlite3.Error, ElementTree.ParseError),
            closing(sqlite3.connect(address, uri=True)) as database,
        ):
            query = (
                "SELECT styleQML FROM layer_styles WHERE useAsDefault AND ? IN ('', f_table_name)"
            )
            return [
                ElementTree.fromstring(text) for (text,) in database.execute(query, [layer]) if text
            ]
    return []


def _parsed(path: Path) -> ElementTree.Element | None:
    with suppress(OSError, ElementTree.ParseError):
        return ElementTree.parse(path).getroot()
    return None
