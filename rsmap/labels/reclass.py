"""`--reclass`: the groups that a map's classes go into, from a named legend or a user's table."""

import difflib
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from rsmap.core.choices import MAX_CLASSES
from rsmap.core.class_groups import Grouping
from rsmap.core.errors import LabelError, OptionError
from rsmap.core.legend import CodedClass, LandClass, clean_name, colours_for, name_key
from rsmap.io.tables import LAYER_NAME, Table, read_table
from rsmap.io.urls import is_local
from rsmap.labels.legend_file import COLOURS, parse_colour

TREES = "trees tree forest woodland"
SHRUB = "shrub shrubs scrub shrub_and_scrub shrubland"
GRASS = "grass pasture herbaceous_vegetation meadow"
CROPS = "crops crop annual_crop permanent_crop agriculture"
BUILT = "built built_up built_area urban residential industrial buildings highway paved road"
BARE = "bare bare_ground bare_soil barren sand rock"
SNOW_ICE = "snow_ice snow ice snow_and_ice"
WATER = "water river lake sea sea_lake"
WETLAND = "flooded_vegetation wetland marsh"
# Each group's code, name and colour, and the classes that it takes besides one of its own name.
LEGENDS = {
    "worldcover": (
        (10, "Tree cover", "#006400", TREES),
        (20, "Shrubland", "#ffbb22", SHRUB),
        (30, "Grassland", "#ffff4c", GRASS),
        (40, "Cropland", "#f096ff", CROPS),
        (50, "Built-up", "#fa0000", BUILT),
        (60, "Bare / sparse vegetation", "#b4b4b4", BARE),
        (70, "Snow and ice", "#f0f0f0", SNOW_ICE),
        (80, "Permanent water bodies", "#0064c8", WATER),
        (90, "Herbaceous wetland", "#0096a0", WETLAND),
        (95, "Mangroves", "#00cf75", "mangrove"),
        (100, "Moss and lichen", "#fae6a0", "moss lichen"),
    ),
    "ipcc": (
        (1, "Forest land", "#1e6b37", f"{TREES} tree_cover"),
        (2, "Cropland", "#f2d974", CROPS),
        (3, "Grassland", "#a6d96a", f"{GRASS} {SHRUB}"),
        (4, "Wetlands", "#1f5fa8", f"{WATER} {WETLAND}"),
        (5, "Settlements", "#d7402e", BUILT),
        (6, "Other land", "#c9b08a", f"{BARE} {SNOW_ICE}"),
    ),
}
COLUMNS = {
    "class": ("class", "classname", "from", "oldclass", "name", "classid", "code"),
    "group": ("group", "groupname", "to", "newclass"),
    "colour": (*COLOURS, "groupcolour", "groupcolor"),
}


class Rule(NamedTuple):
    member: str
    """A class's name, or its code."""
    group: CodedClass
    line: int = 0


class Reclass(NamedTuple):
    name: str
    rules: tuple[Rule, ...]

    def grouping(
        self, classes: Sequence[LandClass], other_names: Callable[[], Iterable[str]]
    ) -> Grouping:
        """A table may serve several weights, so it may name `other_names` too."""
        places = {str(place + 1): place for place in range(len(classes))}
        places |= {name_key(land.name): place for place, land in enumerate(classes)}
        # A legend's own classes may differ in no more than their case.
        exact = {land.name: place for place, land in enumerate(classes)}
        names = [land.name for land in classes]
        groups: dict[int, CodedClass] = {}
        for member, group, line in self.rules:
            place = exact.get(member, places.get(name_key(member)))
            if place is not None:
                if groups.setdefault(place, group) != group:
                    raise LabelError(f"Line {line} of {self.name} puts {member} in a second group.")
            elif line and name_key(member) not in map(name_key, other_names()):
                near = difflib.get_close_matches(member.lower(), names, 1)
                hint = f"Is it {near[0]}?" if near else f"They have: {', '.join(names)}."
                raise LabelError(
                    f"Line {line} of {self.name} has the class '{member}', which the weights "
                    f"lack. {hint}"
                )
        if missing := [name for place, name in enumerate(names) if place not in groups]:
            advice = "Give a table of class and group" if self.name in LEGENDS else "Add a row"
            raise LabelError(
                f"--reclass {self.name} has no group for {', '.join(missing)}. {advice} for each "
                "of the weights' classes."
            )
        used = sorted(set(groups.values()), key=lambda group: group.code)
        return Grouping(tuple(used), tuple(used.index(groups[at]) for at in range(len(classes))))


def read_reclass(source: str | Path) -> Reclass:
    given = os.fspath(source)
    if isinstance(source, str) and (name := source.strip().lower()) in LEGENDS:
        rules = [
            Rule(member, CodedClass(code=code, name=group, colour=colour))
            for code, group, colour, members in LEGENDS[name]
            for member in (group, *members.split())
        ]
        return Reclass(name, tuple(rules))
    if is_local(given) and not Path(given.partition(LAYER_NAME)[0]).is_file():
        raise OptionError(f"--reclass {given} is neither a file nor one of {', '.join(LEGENDS)}.")
    table = read_table(source, COLUMNS, ["class", "group"])
    members, names = (list(map(clean_name, table.column(role))) for role in ("class", "group"))
    for line, member, name in zip(table.lines, members, names, strict=True):
        if not (member and name):
            raise LabelError(f"Line {line} of {table.name} needs both a class and a group.")
    groups = _groups(table, names)
    own = (groups[name_key(name)] for name in names)
    return Reclass(table.name, tuple(map(Rule, members, own, table.lines, strict=True)))


def _groups(table: Table, names: list[str]) -> dict[str, CodedClass]:
    """By their keys. They are numbered as they come, unless all their names are numbers."""
    spellings, colours = dict[str, str](), dict[str, str]()
    for line, name, text in zip(table.lines, names, table.column("colour"), strict=True):
        spellings.setdefault(key := name_key(name), name)
        if not text:
            continue
        if not (colour := parse_colour(text)):
            raise LabelError(
                f"Line {line} of {table.name} has the colour '{text}'. Write it as #1f5fa8, as "
                "31 95 168 or as a name such as navy."
            )
        if colours.setdefault(key, colour) != colour:
            raise LabelError(f"Line {line} of {table.name} gives {name} a second colour.")
    if len(spellings) > MAX_CLASSES:
        raise LabelError(f"{table.name} has {len(spellings):,} groups; the most is {MAX_CLASSES}.")
    are_codes = spellings.keys() <= set(map(str, range(1, MAX_CLASSES + 1)))
    usual = colours_for(list(spellings.values()))
    return {
        key: CodedClass(
            code=int(key) if are_codes else place + 1,
            name=name,
            colour=colours.get(key, usual[place]),
        )
        for place, (key, name) in enumerate(spellings.items())
    }
