"""Sets of images and masks as tiles, which are read only when they are needed."""

import hashlib
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from rsmap.core.choices import MAX_CLASSES, RGB
from rsmap.core.errors import TrainingError
from rsmap.core.gaps import fill_gaps
from rsmap.core.grid import Box, Grid
from rsmap.core.scaling import Units, fine_levels, grey_levels, in_units_of
from rsmap.io.content import sha256_of
from rsmap.models.weights.info import WeightsInfo
from rsmap.training.images import read_place, reading
from rsmap.training.pixels.augment import Chip
from rsmap.training.pixels.mask_files import Key, Value, is_lossy, key_for, read_mask
from rsmap.training.pixels.pairs import Pair, find_pairs
from rsmap.training.reader import SAME_SIZE, read_bands
from rsmap.training.recipe import DataSet, Reading, Recipe

SAMPLED_TILES, SAMPLED_PIXELS = 64, 4000
MOST_SHIFT = 1
"""Pixels by which a mask's georeference may differ from its image's."""


class Checked(NamedTuple):
    """A pair whose files fit together."""

    pair: Pair
    box: Box
    grid: Grid | None
    bands: tuple[str, ...]
    units: Units
    resolution: float | None
    digest: int
    """Of the image's bytes, so that it is known under any name."""


def sets_of(recipe: Recipe) -> list[DataSet]:
    shared = recipe.data.model_dump(include=set(Reading.model_fields))
    sets = recipe.sets or (DataSet(folder=""),)
    return [DataSet(**shared | own.model_dump(exclude_none=True)) for own in sets]


def check_pairs(data: Path, settings: DataSet) -> list[Checked]:
    folder = data / settings.folder
    with ThreadPoolExecutor() as pool:
        found = list(pool.map(lambda pair: _checked(pair, settings), find_pairs(folder)))
    first = found[0]
    for own in found:
        if (set(own.bands), own.units) != (set(first.bands), first.units):
            has = (f"{x.pair.image} has {', '.join(x.bands)} ({x.units})" for x in (own, first))
            raise TrainingError("The bands differ: {}, but {}.".format(*has))
        if not own.resolution:
            raise TrainingError(
                f"{own.pair.image} does not say how large its pixels are, and a map made at "
                "another scale would be wrong. Pass --ground-size in metres."
            )
    return found


def _checked(pair: Pair, settings: DataSet) -> Checked:
    (shape, grid), (mask_shape, mask_grid) = read_place(pair.image), read_place(pair.mask)
    if shape != mask_shape:
        raise TrainingError(
            f"{pair.mask} is {mask_shape[1]} x {mask_shape[0]} pixels, and its image {pair.image} "
            f"is {shape[1]} x {shape[0]}. They must be of one size."
        )
    box = Box(0, 0, *shape)
    if (
        grid
        and mask_grid
        and np.abs(np.subtract(mask_grid.footprint_in(grid), box)).max() > MOST_SHIFT
    ):
        raise TrainingError(f"{pair.mask} covers other ground than its image {pair.image}.")
    # The last pixel is what a file that was cut short lacks.
    bands = read_bands(pair.image, settings, (shape[0] - 1, shape[1] - 1, *shape))
    digest = file_digest(pair.image)
    return Checked(pair, box, grid, bands.names, bands.units, bands.resolution, digest)


def file_digest(path: Path) -> int:
    with reading(path):
        return int(sha256_of(path)[:16], 16)


@dataclass
class Source:
    """What the tiles of one set share."""

    settings: DataSet
    key: Key
    codes: dict[str, int] = field(default_factory=dict)
    """The row of the plan's table of classes for each name in the key."""

    def code_of(self, value: Value, path: Path) -> int:
        entry = self.key.entry_of(value, path)
        return self.codes.get(entry.name, 0) if entry else 0


@dataclass(eq=False)
class PairTile:
    """A part of an image that a chip can hold."""

    source: Source
    whole: Checked
    box: Box
    names: dict[str, int]
    """Its pixels of each name in the key."""
    reach: Box
    """The labels that training may use around it. Validation and tests score only its own."""

    @property
    def counts(self) -> np.ndarray:
        codes = [self.source.codes.get(name, 0) for name in self.names]
        area = (self.whole.resolution or 1) ** 2 * self.source.settings.weight
        return area * np.bincount([0, *codes], [0, *self.names.values()], MAX_CLASSES + 1)

    @property
    def digest(self) -> int:
        if self.reach == self.whole.box:
            return self.whole.digest
        return self.own_digest

    @property
    def own_digest(self) -> int:
        return int.from_bytes(
            hashlib.sha256(f"{self.whole.digest} {self.box}".encode()).digest()[:8]
        )

    def read(
        self, info: WeightsInfo, scored: bool, rng: Generator | None = None, zoom: float = 1
    ) -> Chip:
        """The chip around it. With `rng`, at any place that holds its middle."""
        scale = info.resolution * zoom / (self.whole.resolution or 1)
        scale = 1 if abs(scale - 1) <= SAME_SIZE else scale
        side, spans = math.ceil(info.chip * scale), []
        for first, last, length in zip(
            self.box[:2], self.box[2:], self.whole.box.shape, strict=True
        ):
            middle = rng.integers(first, last) if rng else (first + last) // 2
            start = int(np.clip(middle - side // 2, 0, max(length - side, 0)))
            spans.append(range(start, min(start + side, length)))
        window, path = Box.of(*spans), self.whole.pair.mask
        size = [min(max(round(n / scale), 1), info.chip) for n in window.shape[::-1]]

        (patch,) = read_mask(path, [labelled := window.clip(self.box if scored else self.reach)])
        table = np.array([self.source.code_of(value, path) for value in patch.values], np.uint8)
        codes: np.ndarray = np.zeros(window.shape, np.uint8)
        codes[labelled.within(window)] = patch.runs.paint(table[patch.places])
        codes = cv2.resize(codes, size, interpolation=cv2.INTER_NEAREST_EXACT)
        levels, valid = self._levels(info, window, size)
        margins = [(0, info.chip - n) for n in valid.shape]
        codes = np.pad(codes * valid, margins, "symmetric" if rng else "constant")
        levels, valid = np.pad(levels, [(0, 0), *margins]), np.pad(valid, margins)
        return Chip(fill_gaps(levels, valid) if valid.any() else levels, codes)

    def _levels(self, info: WeightsInfo, window: Box, size: list[int]) -> tuple[np.ndarray, ...]:
        found = read_bands(self.whole.pair.image, self.source.settings, window)
        planes = dict(
            zip(found.names, in_units_of(found.values, found.units, info.scaling), strict=True)
        )
        if tuple(size) != window.shape[::-1]:  # by the kernels that mapping uses
            kernel = cv2.INTER_AREA if size[0] < window.shape[1] else cv2.INTER_CUBIC
            planes = {n: cv2.resize(x, size, interpolation=kernel) for n, x in planes.items()}
        valid = np.isfinite([planes[band] for band in info.bands]).all(0)
        if info.scaling.bits == 8:
            return grey_levels((planes[band] for band in info.bands), info.scaling), valid
        levels = np.zeros((len(info.inputs), *valid.shape), np.int16)
        for place, band in enumerate(info.inputs):
            if band in planes:
                levels[place] = fine_levels(planes[band], place, info.scaling)
        return levels, valid


def cut_tiles(pairs: Sequence[Checked], settings: DataSet, extent: float) -> list[PairTile]:
    """Tiles of up to `extent` metres a side. Reading every mask, it names any that is wrong."""

    def survey(whole: Checked) -> list[tuple[Box, dict[Value, int]]]:
        side = max(1, int(extent / (whole.resolution or 1) + 1e-6))
        boxes = list(
            whole.box.split(*(math.ceil(n / math.ceil(n / side)) for n in whole.box.shape))
        )
        patches = read_mask(whole.pair.mask, boxes)
        return [(box, patch.counts()) for box, patch in zip(boxes, patches, strict=True)]

    lossy = [whole.pair.mask for whole in pairs if is_lossy(whole.pair.mask)]
    if lossy and not settings.legend:
        raise TrainingError(f"{lossy[0]} is a JPEG, which blurs a mask's values. Pass --legend.")
    found: dict[Value, Path] = {}
    surveys = []
    with ThreadPoolExecutor() as pool:
        for whole, own in zip(pairs, pool.map(survey, pairs, buffersize=16), strict=True):
            surveys.append(own)
            if not is_lossy(whole.pair.mask):
                found = {value: whole.pair.mask for _, counts in own for value in counts} | found
            if len(found) > 100 * MAX_CLASSES:  # no masks: let the key say so now
                break
    source, tiles = Source(settings, key_for(found, settings)), []
    for whole, own in zip(pairs, surveys, strict=True):
        for box, counts in own:
            names: dict[str, int] = {}
            for value, count in counts.items():
                if entry := source.key.entry_of(value, whole.pair.mask):
                    names[entry.name] = names.get(entry.name, 0) + count
            if names:
                tiles.append(PairTile(source, whole, box, names, whole.box))
    if not tiles:
        raise TrainingError(f"No mask beside {pairs[0].pair.mask} has a class. Check --legend.")
    return tiles


def sample_values(tiles: Sequence[PairTile], bands: Sequence[str]) -> np.ndarray:
    """(bands, pixels) from all over the tiles."""
    samples = []
    for tile in tiles[:: -(-len(tiles) // SAMPLED_TILES)]:
        found = read_bands(tile.whole.pair.image, tile.source.settings, tile.box)
        pixels = found.values[[found.names.index(band) for band in bands]].reshape(len(bands), -1)
        samples.append(pixels[:, :: pixels.shape[1] // SAMPLED_PIXELS | 1])
    pixels = np.concatenate(samples, axis=1)
    return pixels[:, np.isfinite(pixels).all(0)]


def shared_bands(sets: Sequence[Checked], optional: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    """The bands that the weights will need, and those that only help."""
    every = dict.fromkeys(band for own in sets for band in own.bands)
    needed = tuple(b for b in every if b not in optional and all(b in own.bands for own in sets))
    others = tuple(band for band in every if band not in needed)
    if len({own.units for own in sets}) > 1:
        raise TrainingError("The sets must all hold 8-bit images, reflectance or raw values.")
    if others and (needed[:3] != RGB or sets[0].units == "numbers"):
        raise TrainingError(
            f"The band {others[0]} can be optional only beside red, green and blue, in 8-bit "
            "images or reflectance."
        )
    return needed, others
