"""Reading masks of codes, a palette or colours, and working out what their values mean."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from rsmap.core.choices import MAX_CLASSES
from rsmap.core.errors import TrainingError
from rsmap.core.grid import Box
from rsmap.core.legend import name_key
from rsmap.core.regions import Runs
from rsmap.labels.class_raster import NO_CLASS
from rsmap.labels.legend_file import Entry, parse_colour, read_legend
from rsmap.scene.file_tags import read_palette
from rsmap.scene.pixel_sample import is_fill
from rsmap.training.images import RASTER_SUFFIXES, open_raster, reading
from rsmap.training.recipe import Reading

log = logging.getLogger(__name__)

IGNORED = NO_CLASS - {"background"} | {"ignore", "ignored", "void", "unknown"}
BLANK = "0", "#000000"
LOSSY = {".jpg", ".jpeg", ".jfif"}
GAP = -(2**31)
"""Stands for the file's nodata value, and for what is transparent."""
USUAL_IGNORED, FAR_BELOW = 255, 128


class Value(NamedTuple):
    """What some pixels of a mask hold. Grey is both a code and a colour."""

    code: str | None
    colour: str | None
    is_indexed: bool = False


class Patch(NamedTuple):
    """A part of a mask."""

    runs: Runs
    values: list[Value]
    places: np.ndarray
    """Of each run, in `values`."""

    def counts(self) -> dict[Value, int]:
        totals = np.bincount(self.places, self.runs.lengths).astype(int).tolist()
        return dict(zip(self.values, totals, strict=True))


def read_mask(path: Path, boxes: Sequence[Box]) -> Iterator[Patch]:
    read = _from_raster if path.suffix.lower() in RASTER_SUFFIXES else _from_picture
    with reading(path):
        for bands, palette, nodata in read(path, boxes):
            yield _patch(path, bands, palette, nodata)


Stored = tuple[np.ndarray, np.ndarray | None, float | None]
"""Bands, a palette of (colours, 3), and the nodata value."""


def _from_raster(path: Path, boxes: Sequence[Box]) -> Iterator[Stored]:
    with open_raster(path) as file:
        palette = read_palette(file)
        for box in boxes:
            bands = file.read(window=(box[::2], box[1::2]))
            yield bands, None if palette is None else palette[:3].T, file.nodata


def _from_picture(path: Path, boxes: Sequence[Box]) -> Iterator[Stored]:
    with Image.open(path) as image:
        palette = None
        if image.mode == "P":
            palette = np.resize(np.array(image.getpalette(), np.uint8), (256, 3))
        for box in boxes:
            pixels = np.atleast_3d(
                np.asarray(image.crop((box.left, box.top, box.right, box.bottom)))
            )
            yield (pixels != 0 if image.mode == "1" else pixels).transpose(2, 0, 1), palette, None


def _patch(path: Path, bands: np.ndarray, palette: np.ndarray | None, nodata: Any) -> Patch:
    is_colour = len(bands) > 2
    if len(bands) > 4 or (len(bands) > 1 and bands.dtype != np.uint8):
        raise TrainingError(f"{path} is no mask, which has one band of codes or 8-bit colours.")
    # 0 is no class unless the legend names it, so it need not be nodata too.
    gaps = is_fill(bands, nodata or None)[: 3 if is_colour else 1].all(0)
    if bands.dtype.kind == "f" and (np.where(gaps, 0, bands) % 1).any():
        raise TrainingError(f"{path} is no mask: it has values that are not whole numbers.")
    numbers = np.where(gaps, 0, bands[0]).astype(np.int32)
    if is_colour:
        numbers = numbers << 16 | bands[1].astype(np.int32) << 8 | bands[2]
    if len(bands) in (2, 4):
        gaps |= (bands[-1] == 0) & (numbers != 0)
    runs = Runs.of(np.where(gaps, GAP, numbers))
    found, places = np.unique(runs.codes, return_inverse=True)

    def value(number: int) -> Value:
        if number == GAP:
            return Value(None, None)
        if is_colour:
            return Value(None if number % 0x010101 else str(number & 255), f"#{number:06x}")
        if palette is not None:
            return Value(str(number), "#" + palette[number].tobytes().hex(), True)
        return Value(str(number), f"#{number * 0x010101:06x}" if 0 <= number < 256 else None)

    return Patch(runs, list(map(value, found.tolist())), places)


@dataclass(frozen=True)
class Key:
    """What the values of one set's masks mean."""

    entries: dict[str, Entry]
    """By code or by colour, for the values that are a class."""
    by_colour: bool
    known: tuple[str, ...]
    """Every code or colour, those that are no class too."""

    def entry_of(self, value: Value, path: Path) -> Entry | None:
        spelt = value.colour if self.by_colour else value.code
        if is_lossy(path) and value.colour:  # the nearest, since JPEG blurs its edges
            known = self.known if self.by_colour else [k for k in self.known if 0 <= int(k) < 256]
            colours = [k if self.by_colour else f"#{int(k) * 0x010101:06x}" for k in known]
            own, *others = (np.array([*bytes.fromhex(c[1:])]) for c in (value.colour, *colours))
            spelt = known[np.square(others - own).sum(1).argmin()]
        return self.entries.get(spelt or "")


def is_lossy(path: Path) -> bool:
    return path.suffix.lower() in LOSSY


def legend_entries(legend: str | Mapping[str, str] | None) -> list[Entry]:
    if isinstance(legend, str):
        return read_legend(Path(legend))
    pairs = (legend or {}).items()
    return [
        Entry(value, name, None if _code(value) else parse_colour(value)) for value, name in pairs
    ]


def _code(text: str) -> str | None:
    return str(int(text)) if re.fullmatch(r"-?\d{1,10}", text.strip()) else None


def key_for(found: Mapping[Value, Path], reading: Reading) -> Key:
    """`found` has a file for each value of the masks that are not JPEG."""
    given = legend_entries(reading.legend)
    codes = {code: entry for entry in given if (code := _code(entry.value))}
    colours = {entry.colour: entry for entry in given if entry.colour}
    values = [value for value in found if value.code or value.colour]
    by_colour = _is_by_colour(values, codes, colours)
    kind, named = ("colour", colours) if by_colour else ("code", codes)
    if given and not named:
        raise TrainingError(f"The masks hold {kind}s, so --legend needs a column '{kind}'.")
    texts = filter(None, re.split(r"[,;\s]+", reading.ignore or ""))
    ignored = {_code(text) or parse_colour(text) or text for text in texts}
    if by_colour:
        ignored = {codes[text].colour or text if text in codes else text for text in ignored}
    spelt = {(value.colour if by_colour else value.code) or "?": found[value] for value in values}
    blank = BLANK[by_colour]
    if not given:
        if len(spelt) > MAX_CLASSES:
            raise TrainingError(
                f"The masks have over {MAX_CLASSES} {kind}s, as {[*spelt.values()][-1]} shows. "
                "They need one for each class, and may be resized only by nearest neighbour."
            )
        order = sorted(spelt.keys() - {blank}, key=None if by_colour else int)
        if (
            not by_colour
            and order[2:]
            and int(order[-2]) < FAR_BELOW < int(order[-1]) == USUAL_IGNORED
        ):
            log.info(
                "%s in the masks is taken as no class. If it is one, name it in --legend.",
                order.pop(),
            )
        if blank in spelt:
            log.warning(
                "%s in the masks is taken as no class. If it is one, name it in --legend.", blank
            )
        named = {text: Entry(text, text, text if by_colour else None) for text in order}
    elif lacking := [text for text in spelt if text not in {*named, *ignored, blank}]:
        raise TrainingError(
            f"{spelt[lacking[0]]} has the {kind} {lacking[0]}, which the legend lacks. Add it "
            f"there, or pass --ignore '{lacking[0]}' if it is no class."
        )
    entries = {
        text: entry
        for text, entry in named.items()
        if text not in ignored and name_key(entry.name) not in IGNORED
    }
    others = (
        text for text in ignored if text.startswith("#") is by_colour and (by_colour or _code(text))
    )
    return Key(entries, by_colour, tuple(dict.fromkeys((*named, *sorted(others), blank))))


def _is_by_colour(
    values: Sequence[Value], codes: Mapping[str, Entry], colours: Mapping[str, Entry]
) -> bool:
    """A palette's masks have both. Programs that write them may number the colours anew in each."""
    if not values:
        return bool(colours) and not (codes and set(codes) <= {"0", "255"})
    if any(value.code is None for value in values) or (colours and not codes):
        return True
    shown = defaultdict(set)
    for value in values:
        shown[value.code].add(value.colour)
    indexed = {value.colour for value in values if value.is_indexed} - {BLANK[True]}
    if codes:
        return bool(indexed) and {value.colour for value in values} <= {*colours, BLANK[True]}
    return any(len(own) > 1 for own in shown.values())
