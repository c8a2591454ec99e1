"""One legend for the masks of several sets, some of whose codes allow several classes."""

from collections.abc import Sequence

import numpy as np

from rsmap.core.choices import MAX_CLASSES
from rsmap.core.errors import TrainingError
from rsmap.core.legend import LandClass, colours_for, name_key
from rsmap.training.pixels.tiles import PairTile

EITHER, NOT = "|", "not "


def classes_in(tiles: Sequence[PairTile]) -> tuple[LandClass, ...]:
    """Those that occur, in the order of their legends."""
    occurring = {name for tile in tiles for name in tile.names}
    sources = {id(tile.source): tile.source for tile in tiles}.values()
    entries = [e for own in sources for e in own.key.entries.values() if e.name in occurring]
    names, colours = dict[str, str](), dict[str, str | None]()
    for entry in sorted(entries, key=lambda entry: EITHER in entry.name):
        for name in map(str.strip, entry.name.split(EITHER)):
            names.setdefault(key := name_key(name), name)
            colours[key] = colours.get(key) or (None if EITHER in entry.name else entry.colour)
    usual = colours_for(list(names.values()))
    return tuple(
        LandClass(name=name, colour=colours[key] or colour)
        for (key, name), colour in zip(names.items(), usual, strict=True)
    )


def number_labels(tiles: Sequence[PairTile], classes: Sequence[str]) -> np.ndarray:
    """Give each name in the masks' keys its code, and return the classes that each code allows.

    Code 0 allows none, and each class's own code comes next.
    """
    place_of = {name_key(name): place for place, name in enumerate(classes)}
    codes = {frozenset[int](): 0} | {frozenset([place]): place + 1 for place in place_of.values()}
    for tile in tiles:
        for name in sorted(tile.names.keys() - tile.source.codes.keys()):
            is_whole = name_key(name) in place_of
            is_negated = not is_whole and name.lower().startswith(NOT)
            parts = [name] if is_whole else name[len(NOT) * is_negated :].split(EITHER)
            if unknown := [part for part in parts if name_key(part) not in place_of]:
                raise TrainingError(
                    f"{tile.whole.pair.mask} has the class '{unknown[0].strip()}', which is none "
                    f"of {', '.join(classes)}. Rename it in the legend, or pass --ignore."
                )
            own = frozenset(place_of[name_key(part)] for part in parts)
            own = frozenset(place_of.values()) - own if is_negated else own
            tile.source.codes[name] = codes.setdefault(own, len(codes))
    if len(codes) > MAX_CLASSES + 1:
        raise TrainingError(f"The masks have over {MAX_CLASSES} classes and sets of them.")
    return np.array([[place in own for place in range(len(classes))] for own in codes])
