"""The table of codes, names and colours that a user gives as `--legend`."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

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
