"""What a pixel head trains on: chips, or small crops of them with a frozen encoder's features.

The encoder costs far more than the decoder, so its features are computed once for each tile.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import layer_norm
from torch.utils.data import Dataset

from rsmap.core.choices import CELL
from rsmap.core.gaps import fill_gaps
from rsmap.models.weights.info import WeightsInfo
from rsmap.training.pixels.augment import Chip, augmented
from rsmap.training.pixels.patchwork import Piece, patchwork
from rsmap.training.recipe import Recipe

MEMORY = 2 * 2**30
"""Bytes of tiles and features that are held. With more, those in use change as training goes on."""
FEATURE_BYTES = 2**21
"""At least what any of the networks gives for a chip."""
FIRST_TILES = 8
PIXELS_A_TILE = 250_000
"""Trained on before another tile is taken up, so that the encoder has a small share of the time."""
LEAST_ODDS = 0.4
"""Of the rarest class being drawn, against the mean of all, so that none is left off the map."""
ANCHORS = 1024
MOST_PIECES = 4
PIECES_A_CLASS = 24
"""That are kept of each tile for pasting. Cutting one takes longer than training on it."""
DROPPED_CHANNELS = 0.2


class Tile(Protocol):
    """Labelled ground that a chip can hold."""

    @property
    def counts(self) -> np.ndarray:
        """How much it has of each code."""

    def read(
        self, info: WeightsInfo, scored: bool, rng: Generator | None = None, zoom: float = 1
    ) -> Chip: ...


class Encoded(NamedTuple):
    chip: Chip
    stages: list[Tensor]
    """Each (rows, columns, channels), normalised."""

    def crop(self, top: int, left: int, side: int) -> Chip:
        return Chip(*(x[..., top : top + side, left : left + side] for x in self.chip))

    def features(self, top: int, left: int, side: int) -> Tensor:
        """(cells, cells, channels) of a square, as the decoder would resize them."""
        parts = []
        for stage in self.stages:
            scale = len(stage) / len(self.chip.codes)
            (rows, down), (columns, across) = (
                _taps(x, side, scale, len(stage)) for x in (top, left)
            )
            near = stage[rows, columns].float()
            parts.append(across @ (down @ near.flatten(1)).unflatten(1, near.shape[1:]))
        return torch.cat(parts, 2)


@cache
def _taps(first: int, side: int, scale: float, count: int) -> tuple[slice, Tensor]:
    """The places of a stage that some cells lie between, and the weights of each."""
    centres = ((np.arange(0, side, CELL) + first + CELL / 2) * scale - 0.5).clip(0, count - 1)
    places = np.arange(int(centres[0]), int(np.ceil(centres[-1])) + 1)
    weights = (1 - np.abs(centres[:, None] - places)).clip(0).astype(np.float32)
    return slice(places[0], places[-1] + 1), torch.from_numpy(weights)


@dataclass
class Features:
    """The encoder's features of the tiles that were last taken up. Runs may share them."""

    encode: Callable[[Tensor], list[Tensor]] | None = None
    held: dict[Any, list[Tensor]] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {"encode": None, "held": {}}  # each process has an encoder of its own

    def of(self, chip: Chip) -> Encoded:
        assert self.encode
        key = hash(chip.levels.tobytes())
        if key not in self.held:
            stages = (
                x[0].permute(1, 2, 0).float()
                for x in self.encode(torch.from_numpy(chip.levels[None]))
            )
            self.held[key] = [
                layer_norm(x, x.shape[-1:]).to("cpu", torch.float16).contiguous() for x in stages
            ]
            _forget_oldest(self.held, MEMORY // 2 // FEATURE_BYTES)
        return Encoded(chip, self.held[key])


def _forget_oldest(held: dict[Any, Any], most: int) -> None:
    while len(held) > most:
        del held[next(iter(held))]


class Drawn(Dataset[Any]):
    """Draws a code, by the recipe's balance, and then a tile that has it. Sample number `index`
    is always the same one, so a run resumes exactly."""

    def __init__(
        self, tiles: Sequence[Tile], info: WeightsInfo, recipe: Recipe, codes: int
    ) -> None:
        assert recipe.masks
        self.info, self.recipe, self.settings = info, recipe, recipe.masks
        counts = np.array([tile.counts[:codes] for tile in tiles], float)
        counts[:, 0] = 0
        order = by_turns(np.random.default_rng(recipe.seed), counts)
        self.tiles, self.counts = [tiles[number] for number in order], counts[order]

    def draw(self, rng: Generator, among: np.ndarray) -> tuple[int, int]:
        totals = (counts := self.counts[among]).sum(0)
        odds = totals[present := totals.nonzero()[0]] ** (1 - self.settings.balance)
        code = int(present[_choice(rng, odds.clip(LEAST_ODDS * odds.mean()))])
        return int(among[_choice(rng, counts[:, code])]), code


def _choice(rng: Generator, odds: np.ndarray) -> int:
    sums = np.cumsum(odds)
    return int(np.searchsorted(sums, rng.random() * sums[-1], "right"))


def by_turns(rng: Generator, counts: np.ndarray) -> list[int]:
    """The tiles in a random order, for each class in turn, so that a rare one comes early."""
    with np.errstate(divide="ignore"):
        ranks = (rng.exponential(size=counts.shape) / counts).argsort(0)  # by what each has of it
    turns = ranks[:, np.argsort(counts.sum(0))]
    has_it = np.take_along_axis(counts, ranks, 0)[:, np.argsort(counts.sum(0))] > 0
    return list(dict.fromkeys(turns[has_it].tolist()))


class WholeChips(Drawn):
    """For training the encoder too."""

    def __getitem__(self, index: int) -> Chip:
        rng = np.random.default_rng([self.recipe.seed, index])
        number, _ = self.draw(rng, np.arange(len(self.tiles)))
        chip = self.tiles[number].read(
            self.info, False, rng, self.settings.zoom ** rng.uniform(-1, 1)
        )
        return augmented(rng, chip, self.info, self.recipe)[0]


class Taken(NamedTuple):
    encoded: Encoded
    anchors: dict[int, np.ndarray]
    """Some rows and columns of each code."""
    bounds: np.ndarray
    """(2, 2): the first row and column with a label, and those after the last."""
    pieces: dict[tuple[int, int], Piece]


class Crops(Drawn):
    def __init__(
        self,
        tiles: Sequence[Tile],
        info: WeightsInfo,
        recipe: Recipe,
        codes: int,
        features: Features,
        all_at_once: bool,
    ) -> None:
        super().__init__(tiles, info, recipe, codes)
        self.features, self.held = features, dict[int, Taken]()
        self.room = max(MEMORY // (info.blank_chips(1).nbytes + FEATURE_BYTES), 1)
        pixel = info.from_labels.pixel_size if info.from_labels else info.resolution
        self.zoom = max(pixel / info.resolution, 1)
        self.first = len(tiles) if all_at_once else max(FIRST_TILES, codes)

    def _taken(self, number: int) -> Taken:
        if number not in self.held:
            chip, anchors = self.tiles[number].read(self.info, False), {}
            places = np.argwhere(chip.codes).astype(np.int16)
            codes = chip.codes[chip.codes > 0]
            for code in np.flatnonzero(np.bincount(codes)).tolist():
                own = places[codes == code]
                anchors[code] = own[:: len(own) // ANCHORS | 1].copy()
            bounds = [places.min(0), places.max(0) + 1] if anchors else [(0, 0), chip.codes.shape]
            self.held[number] = Taken(self.features.of(chip), anchors, np.array(bounds, int), {})
        return self.held[number]

    def _place(
        self, rng: Generator, number: int, code: int
    ) -> tuple[Encoded, tuple[int, int], np.ndarray]:
        """A tile, the corner of a crop of it, and a labelled pixel in that."""
        taken, side = self._taken(number), self.settings.crop
        (low, high), own = taken.bounds, taken.anchors.get(code)
        anchor = low if own is None else own[rng.integers(len(own))]
        corner = anchor - rng.integers(side // 8, side - side // 8, 2)
        ends = np.minimum(low, high - side), np.maximum(low, high - side)
        top, left = corner.clip(*ends).clip(0, self.info.chip - side).tolist()
        return taken.encoded, (top, left), anchor

    def _piece(self, rng: Generator, among: np.ndarray) -> Piece:
        (number, code), which = self.draw(rng, among), int(rng.integers(PIECES_A_CLASS))
        pieces = self._taken(number).pieces
        if (code, which) not in pieces:
            own = np.random.default_rng([self.recipe.seed, number, code, which])
            encoded, corner, anchor = self._place(own, number, code)
            crop, found = encoded.crop(*corner, self.settings.crop), encoded.chip.codes[*anchor]
            top, left = anchor - CELL // 2
            features = encoded.features(top, left, CELL)[0, 0].numpy()
            levels = fill_gaps(crop.levels, crop.codes == found)
            pieces[code, which] = Piece.of(levels, found, features)
        return pieces[code, which]

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray, Tensor]:
        rng, settings = np.random.default_rng([self.recipe.seed, index]), self.settings
        count, last = len(self.tiles), self.first + index * settings.crop**2 // PIXELS_A_TILE
        among = np.arange(min(last, count))
        if count > self.room:
            among = np.arange(max(0, last - self.room), last) % count
            self.held = {n: self.held[n] for n in among.tolist() if n in self.held}
        if rng.random() < settings.pasted:
            pieces = [self._piece(rng, among) for _ in range(rng.integers(2, MOST_PIECES + 1))]
            crop, features = patchwork(rng, pieces, self.zoom)
        else:
            encoded, corner, _ = self._place(rng, *self.draw(rng, among))
            crop = encoded.crop(*corner, settings.crop)
            features = encoded.features(*corner, settings.crop).numpy()
        kept = rng.random(features.shape[-1]) > DROPPED_CHANNELS
        gains = kept * (rng.random() >= settings.drop_features) / (1 - DROPPED_CHANNELS)
        crop, turned = augmented(rng, crop, self.info, self.recipe)
        return *crop, torch.from_numpy(turned(features) * np.asarray(gains, np.float32))


class HeldOutChips(Dataset[Any]):
    """As mapping would see them."""

    def __init__(self, tiles: Sequence[Tile], info: WeightsInfo, features: Features | None) -> None:
        self.tiles, self.info, self.features = tiles, info, features

    def __len__(self) -> int:
        return len(self.tiles)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        chip = self.tiles[index].read(self.info, True)
        if self.features is None:
            return chip
        ends = int(np.argwhere(chip.codes).max(initial=0))
        side = min((ends // CELL + 3) * CELL, self.info.chip)  # the rest has no label
        encoded = self.features.of(chip)
        return *encoded.crop(0, 0, side), encoded.features(0, 0, side)
