"""Two legends as one: by their names, and by the pairs that the user gives."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rsmap.core.errors import LabelError
from rsmap.core.legend import LandClass, name_key
from rsmap.core.regions import components
from rsmap.io.tables import read_table
from rsmap.labels.class_layer import ClassLayer
from rsmap.labels.class_raster import ClassRaster

Match = str | Path | Mapping[str, str | int] | None
COLUMNS = {
    "first": ("map", "mapclass", "mapped", "predicted", "before", "from"),
    "second": ("reference", "referenceclass", "ref", "truth", "after", "to"),
    "name": ("group", "name"),
}
IGNORE = "ignore"


@dataclass(frozen=True)
class Side:
    name: str
    classes: Sequence[LandClass]
    values: Mapping[int, int]
    """Numbers that the user may give in place of names, and their classes' codes from 1."""
    absent: Sequence[str] = ()
    """Classes that its own legend has, and its ground lacks."""

    @classmethod
    def of(cls, source: ClassRaster | ClassLayer) -> Side:
        if isinstance(source, ClassRaster):
            return cls(source.name, source.classes, source.codes, source.absent)
        return cls(source.name, source.classes, {})

    def find(self, text: str) -> int | None:
        names = {name_key(land.name): code for code, land in enumerate(self.classes, 1)}
        numbers = {str(value): code for value, code in self.values.items()}
        return (numbers | names).get(name_key(text))


@dataclass(frozen=True)
class Matching:
    classes: tuple[LandClass, ...]
    first: np.ndarray
    """For each code of the first legend, its code in `classes`, or 0 for none."""
    second: np.ndarray


def match_legends(first: Side, second: Side, match: Match) -> Matching:
    """Classes that are paired, even through others, become one. Each of `second` needs a pair."""
    count = len(first.classes)
    links, names, ignored, alone = [], {}, set[int](), set[int]()
    absent = set(map(name_key, first.absent))
    for one, other, name in pairs_of(match, first):
        left, right = first.find(one), second.find(other)
        if left is None and name_key(one) not in ("", IGNORE, *absent):
            listed = ", ".join(land.name for land in first.classes)
            raise LabelError(f"--match names '{one}', which {first.name} lacks. It has: {listed}.")
        if left and right:
            links.append((left - 1, count + right - 1))
        elif right:
            (ignored if name_key(one) == IGNORE else alone).add(count + right - 1)
        if name and (left or right):
            names[left - 1 if left else count + (right or 0) - 1] = name
    paired = {place for link in links for place in link}
    own_places = {name_key(land.name): place for place, land in enumerate(first.classes)}
    unpaired = []
    for place, land in enumerate(second.classes, count):
        same = own_places.get(name_key(land.name))
        if place in ignored | alone or {same, place} <= paired:
            continue
        if same is not None:
            links.append((same, place))
        elif place not in paired and name_key(land.name) not in absent:
            unpaired.append(land.name)
    if unpaired:
        raise LabelError(_no_pair(first, second, unpaired))

    ends = np.array(links, int).reshape(-1, 2)
    every = [*first.classes, *second.classes]
    groups = components(ends[:, 0], ends[:, 1], len(every))
    classes, codes = [], np.zeros(len(every), np.uint8)
    for group in dict.fromkeys(
        groups[place] for place in range(len(every)) if place not in ignored
    ):
        members = np.flatnonzero(groups == group).tolist()
        sides = [[every[m].name for m in members if (m < count) == is_first] for is_first in (1, 0)]
        # The side that has one real name for the group names it.
        fitting = [side[0] for side in sides if len(side) == 1 and not side[0].isdecimal()]
        chosen = [names[member] for member in members if member in names]
        name = (chosen or fitting or [" + ".join(sides[0] or sides[1])])[0]
        classes.append(LandClass(name=name, colour=every[members[0]].colour))
        codes[members] = len(classes)
    return Matching(tuple(classes), np.append(0, codes[:count]), np.append(0, codes[count:]))


def pairs_of(match: Match, first: Side) -> Iterable[tuple[str, str, str]]:
    """A class of each legend, and any name for the two."""
    if match is None or isinstance(match, Mapping):
        return [(str(one), str(other), "") for one, other in (match or {}).items()]
    if match == "codes":  # a class that is named by a number has that number
        names = {value: first.classes[code - 1].name for value, code in first.values.items()}
        return [
            (name, name if name.isdecimal() else str(value), "") for value, name in names.items()
        ]
    if isinstance(match, str) and "=" in match and not Path(match[:255]).is_file():
        entries = [entry for entry in re.split(r"[,;\n]", match) if entry.strip()]
        if invalid := [entry for entry in entries if entry.count("=") != 1]:
            raise LabelError(f"--match takes pairs, as in a=x,b=y; not '{invalid[0]}'.")
        return [(entry.split("=")[0].strip(), entry.split("=")[1], "") for entry in entries]
    table = read_table(Path(match), COLUMNS, ["first", "second"])
    return zip(table.column("first"), table.column("second"), table.column("name"), strict=True)


def lacking(has: Side, names: Sequence[str], lacks: Side) -> str:
    """The start of a message. Only the user knows which classes are alike, so it pairs none."""
    own = _listed([land.name for land in lacks.classes])
    more = f" It lacks {_listed(names[1:])} too." * (len(names) > 1)
    return f"{has.name} has the class '{names[0]}', which {lacks.name} lacks (it has {own}).{more}"


def _no_pair(first: Side, second: Side, names: Sequence[str]) -> str:
    name = names[0]
    is_code = name.isdecimal() and not first.classes[0].name.isdecimal()
    codes = " If the two number their classes alike, pass --match codes." * is_code
    return (
        f"{lacking(second, names, first)} Pass --match 'CLASS={name}', where CLASS is the class "
        f"that means the same; '={name}' keeps it apart, and '{IGNORE}={name}' leaves it "
        f"out.{codes}"
    )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + ", ..." * (len(names) > 12)
