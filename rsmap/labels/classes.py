"""From the values that labels hold to one tidy legend, and from several legends to one."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from rsmap.core.choices import MAX_CLASSES
from rsmap.core.errors import LabelError
from rsmap.core.legend import LandClass, clean_name, colours_for, name_key, natural_order
from rsmap.labels.legend_file import Entry

log = logging.getLogger(__name__)

EMPTY = {"", "null", "nan", "n/a", "#n/a"}


def make_legend(
    source: str, counts: Mapping[str, int], own: Sequence[Entry], given: Sequence[Entry]
) -> tuple[tuple[LandClass, ...], dict[str, int]]:
    """The classes that occur, and each value's code from 1, or 0 for an empty one.

    `own` is what the labels say of their values. `given` is the user's legend, which wins, sets the
    order, and must know every value.
    """
    own_entries = {name_key(entry.value): entry for entry in own}
    given_entries = {name_key(entry.name): entry for entry in given}
    given_entries |= {name_key(entry.value): entry for entry in given}
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    keys, colours = {}, dict[str, str | None]()
    for value, count in counts.items():
        if name_key(value) in EMPTY:
            continue
        entry = own_entries.get(name_key(value), Entry(value, value))
        if name_key(entry.name) == name_key(value):
            entry = entry._replace(name=clean_name(value))
        if given:
            chosen = given_entries.get(name_key(value)) or given_entries.get(name_key(entry.name))
            if chosen is None:
                raise LabelError(
                    f"{source} has the class '{clean_name(value)}', which --legend lacks."
                )
            entry = chosen._replace(colour=chosen.colour or entry.colour)
        keys[value] = key = name_key(entry.name)
        spellings[key][entry.name] += count
        colours[key] = colours.get(key) or entry.colour
    if len(spellings) > MAX_CLASSES:
        raise LabelError(
            f"{source} has {len(spellings):,} classes; the most is {MAX_CLASSES}. Check --field."
        )
    listed = dict.fromkeys(name_key(entry.name) for entry in given or own)
    order = [key for key in listed if key in spellings]
    order += sorted(spellings.keys() - listed.keys(), key=natural_order)
    names = [spellings[key].most_common(1)[0][0] for key in order]
    for key, name in zip(order, names, strict=True):
        if others := [f"'{other}'" for other in spellings[key] if other != name]:
            log.info("In %s, %s is taken as '%s'.", source, " and ".join(others), name)
    classes = tuple(
        LandClass(name=name, colour=colours[key] or usual)
        for key, name, usual in zip(order, names, colours_for(names), strict=True)
    )
    return classes, {
        value: order.index(keys[value]) + 1 if value in keys else 0 for value in counts
    }


def joined_legend(
    legends: Sequence[Sequence[LandClass]], given: Sequence[Entry]
) -> list[LandClass]:
    """Every class once, in the order of a legend that has them all, or else of the user's."""
    classes = {name_key(land.name): land for legend in reversed(legends) for land in legend}
    if whole := next((legend for legend in legends if len(legend) == len(classes)), None):
        return list(whole)
    listed = [name_key(entry.name) for entry in given]
    order = sorted(classes, key=listed.index) if given else sorted(classes, key=natural_order)
    # Colours were chosen for each legend alone, and may now repeat.
    names = [classes[key].name for key in order]
    colours = [classes[key].colour for key in order]
    colours = colours if len(set(colours)) == len(colours) else colours_for(names)
    return [
        LandClass(name=name, colour=colour) for name, colour in zip(names, colours, strict=True)
    ]
