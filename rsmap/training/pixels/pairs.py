"""Finding the images of a folder, and the mask of each."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rsmap.core.errors import TrainingError
from rsmap.core.legend import natural_order
from rsmap.training.folders import HIDDEN, UNREAD_SUFFIXES, Part, part_named
from rsmap.training.images import SUFFIXES

IMAGES = r"(images?|imgs?)(_dir|_png)?"
MASKS = r"(masks?|labels?|annotations?|ann|gt)(_dir|_png)?"
WORDS = r"(?s).+", r"[^\W_]+", r"\d+|[^\W\d_]+"
"""Ways to cut a name into words, from the strictest on."""
DEEPEST = 3

Key = tuple[str, ...]


class Pair(NamedTuple):
    image: Path
    mask: Path
    part: Part | None
    """That of the split folder that it is in."""


def holds_pairs(data: Path) -> bool:
    """A folder with an index has probabilities for labels, and is another kind of data."""
    return data.is_dir() and not (data / "index.csv").exists() and any(_twins(data))


def find_pairs(data: Path) -> list[Pair]:
    if not holds_pairs(data):
        raise TrainingError(f"{data} has no folders images/ and masks/.")
    pairs = []
    for images, masks in _twins(data):
        for image, mask in _matched(images, masks):
            folders = reversed(image.relative_to(data).parts[:-1])
            pairs.append(Pair(image, mask, next(filter(None, map(part_named, folders)), None)))
    return pairs


def _twins(folder: Path, depth: int = DEEPEST) -> Iterator[tuple[Path, Path]]:
    """Folders of images and of masks that stand side by side."""
    with os.scandir(folder) as entries:
        names = [e.name for e in entries if e.is_dir() and not e.name.startswith(HIDDEN)]
    names.sort(key=natural_order)
    images, masks = ([n for n in names if re.fullmatch(k, n, re.I)] for k in (IMAGES, MASKS))
    if images and masks:
        usual = [name for name in masks if name.lower().startswith("mask")]
        yield folder / images[0], folder / (usual or masks)[0]
    elif depth:
        for name in names:
            yield from _twins(folder / name, depth - 1)


def _files(folder: Path) -> list[Path]:
    found = [
        path
        for path in folder.rglob("*", recurse_symlinks=True)
        if not any(part.startswith(HIDDEN) for part in path.relative_to(folder).parts)
    ]
    if unread := [path for path in found if path.suffix.lower() in UNREAD_SUFFIXES]:
        raise TrainingError(f"Cannot read the image {unread[0]}. Convert it to PNG or TIFF.")
    if not (files := [path for path in found if path.suffix.lower() in SUFFIXES]):
        raise TrainingError(f"{folder} has no JPEG, PNG or TIFF file.")
    return sorted(files, key=lambda path: (natural_order(str(path)), path))


def _matched(*folders: Path) -> list[tuple[Path, Path]]:
    files = [_files(folder) for folder in folders]
    names = [
        [path.relative_to(folder).with_suffix("").as_posix().casefold() for path in own]
        for folder, own in zip(folders, files, strict=True)
    ]
    ways = [_keys(*([re.findall(word, name) for name in own] for own in names)) for word in WORDS]
    keys = max(ways, key=lambda way: len(set(way[0]) & set(way[1])))
    images, masks = (dict(zip(*both, strict=True)) for both in zip(keys, files, strict=True))
    for own, paths, by_key in zip(keys, files, (images, masks), strict=True):
        for key, path in zip(own, paths, strict=True):
            if by_key[key] != path:
                raise TrainingError(f"{path} and {by_key[key]} have the same name. Remove one.")
    for one, other, lacking in ((images, masks, "mask"), (masks, images, "image")):
        if alone := [path for key, path in one.items() if key not in other]:
            more = f", nor have {len(alone) - 1:,} others" * (len(alone) > 1)
            raise TrainingError(
                f"{alone[0]} has no {lacking} in {folders[lacking == 'mask']}{more}. The two need "
                "the same name, but for a prefix or suffix."
            )
    return [(path, masks[key]) for key, path in images.items()]


def _keys(images: Sequence[list[str]], masks: Sequence[list[str]]) -> list[list[Key]]:
    """Without the words that most names of one folder have and none of the other, as `_mask`."""
    counts = [Counter(word for name in own for word in set(name)) for own in (images, masks)]
    return [
        [tuple(w for w in name if w in other or 2 * own[w] <= len(names)) for name in names]
        for names, own, other in zip((images, masks), counts, counts[::-1], strict=True)
    ]
