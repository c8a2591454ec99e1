"""Which of the pixels that two maps class differently are change.

The evidence is the probability that has moved: what the earlier class lost, or the later one
gained. Even if both maps err alike, change is at least that likely.
"""

import logging
import math
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np

from rsmap.core.choices import LEGEND_TAG, NO_PROBABILITY, PROBABILITIES_TAG
from rsmap.core.errors import LabelError, SceneError
from rsmap.core.grid import Box
from rsmap.labels.class_raster import ClassRaster
from rsmap.scene.file_raster import FileRaster

log = logging.getLogger(__name__)

CHANGE, NEAR_TIE = 40, 20
"""Points of probability: a change moves at least the first, and a near tie under the second."""
RIM = 2
"""Pixels around a change whose ground is mixed, so that their own evidence is weak."""
MOST_REACH = 64


class Verdict(IntEnum):
    UNMAPPED = 0
    SAME = 1
    TIED = 2
    SHIFTED = 3
    SMALL = 4
    UNCERTAIN = 5
    CHANGED = 6


class Judged(NamedTuple):
    before: np.ndarray
    after: np.ndarray
    """Codes in the matched legend."""
    verdicts: np.ndarray
    evidence: np.ndarray


@dataclass(frozen=True)
class Date:
    """A map, and what its result says of how sure it is."""

    mapped: ClassRaster
    matched: np.ndarray
    """For each of its classes from 1, the code in the matched legend."""
    confidence: FileRaster | None
    probabilities: FileRaster | None

    @classmethod
    def of(cls, mapped: ClassRaster, matched: np.ndarray, needs_confidence: bool) -> Self:
        if not needs_confidence:
            return cls(mapped, matched, None, None)
        confidence, probabilities = (
            _beside(mapped, f"{layer}.{mapped.raster.url[-3:]}")
            for layer in ("confidence", "probabilities")
        )
        if confidence is None and _is_rsmaps(mapped):
            raise LabelError(
                f"{mapped.name} has no _confidence.tif beside it. Put it back, or pass "
                "--min-confidence 0 to take both maps at their word."
            )
        if confidence is None:
            log.warning("%s has no confidence, so its errors may show as change.", mapped.name)
        listed = probabilities and probabilities.header.tags.get(PROBABILITIES_TAG)
        is_its_own = confidence and listed == ",".join(map(str, mapped.codes))
        return cls(mapped, matched, confidence, probabilities if is_its_own else None)

    def classes(self, box: Box) -> np.ndarray:
        return self.matched.astype(np.uint8).take(self.mapped.read(box))

    def per_cent(self, box: Box) -> np.ndarray | None:
        if self.confidence is None:
            return None
        return self.confidence.read([0], self.mapped.grid, box)[0].clip(0, 100).astype(np.uint8)

    def probability(self, code: int, box: Box, classes: np.ndarray, sure: np.ndarray) -> np.ndarray:
        """Of a class: at least this where it is mapped, and at most this elsewhere."""
        own = classes == code
        rest = 100 - sure * (classes > 0)
        if self.probabilities is None:
            return np.where(own, sure, rest)
        places = enumerate(self.mapped.codes.values())
        if not (bands := [band for band, place in places if self.matched[place] == code]):
            return np.where(own, sure, rest)
        planes = self.probabilities.read(bands, self.mapped.grid, box)
        stored = planes.sum(0, np.uint16).clip(0, 100).astype(np.uint8)
        # The confidence is that of the map as it is now, after merging small regions or an edit.
        at_least = np.maximum(sure, stored * (planes[0] != NO_PROBABILITY))
        return np.where(own, at_least, np.minimum(rest, stored))


def _beside(mapped: ClassRaster, ending: str) -> FileRaster | None:
    if (url := mapped.beside(ending)) is None or not ("://" in url or Path(url).exists()):
        return None
    raster = FileRaster(url)
    try:
        return raster if raster.header else None
    except SceneError:
        if "://" in url and not (ending.startswith("confidence") and _is_rsmaps(mapped)):
            return None  # a server has no other way to say that there is none
        raise


def _is_rsmaps(mapped: ClassRaster) -> bool:
    return LEGEND_TAG in mapped.raster.header.tags


@dataclass(frozen=True)
class Pair:
    first: Date
    second: Date
    min_confidence: float | None
    max_shift: int

    @property
    def coarseness(self) -> float:
        """The side of the coarser map's pixel, in pixels of the first."""
        areas = (date.mapped.raster.header.grid.pixel_area for date in (self.second, self.first))
        return max(1, round((next(areas) / next(areas)) ** 0.5, 1))

    def judge(self, tile: Box) -> Judged:
        reach = min(math.ceil(self.max_shift * self.coarseness), MOST_REACH)
        rim = max(reach, RIM) if self.min_confidence is None else reach
        box = tile.grow(reach + rim).clip(self.first.mapped.grid.box)
        before, after = self.first.classes(box), self.second.classes(box)
        verdicts = ((before > 0) & (after > 0)).astype(np.uint8)
        differs = (before != after) & verdicts.view(bool)
        evidence = np.zeros(box.shape, np.uint8)
        if differs.any():
            evidence, forgiving, counts = self._evidence(box, before, after, differs, reach)
            is_clear = evidence >= NEAR_TIE
            verdicts[differs] = Verdict.TIED
            verdicts[differs & is_clear] = Verdict.SHIFTED
            doubted = _grown(forgiving >= NEAR_TIE, differs & is_clear, reach)
            verdicts[doubted] = Verdict.UNCERTAIN
            verdicts[_grown(forgiving >= CHANGE, counts, rim)] = Verdict.CHANGED
        inner = tile.within(box)
        return Judged(*(plane[inner].copy() for plane in (before, after, verdicts, evidence)))

    def _evidence(
        self, box: Box, before: np.ndarray, after: np.ndarray, differs: np.ndarray, reach: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each pixel's own; the least that a shift leaves; and where a change may count."""
        one, other = self.first.per_cent(box), self.second.per_cent(box)
        certain = np.full(box.shape, 100, np.uint8)
        # A map with no confidence is taken to be as sure as the other.
        one, other = (
            next(x for x in (*own, certain) if x is not None)
            for own in ((one, other), (other, one))
        )
        counts = differs
        if self.min_confidence is not None:
            counts = differs & (np.minimum(one, other) >= self.min_confidence)
            one = other = certain
        own, forgiving = np.zeros((2, *box.shape), np.uint8)
        for code in np.union1d(before[differs], after[differs]).tolist():
            then = self.first.probability(code, box, before, one)
            now = self.second.probability(code, box, after, other)
            for classes, high, low in ((before, then, now), (after, now, then)):
                mapped = high * (classes == code)
                np.maximum(own, cv2.subtract(mapped, low), out=own)
                np.maximum(forgiving, cv2.subtract(mapped, _around(low, reach, 100)), out=forgiving)
        return own, forgiving, counts


def _grown(seeds: np.ndarray, within: np.ndarray, steps: int) -> np.ndarray:
    found = seeds & within
    for _ in range(steps):
        found = within & _around(found.view(np.uint8), 1, 0).view(bool)
    return found


def _around(plane: np.ndarray, reach: int, beyond: int) -> np.ndarray:
    """The largest value within reach of each pixel."""
    square = np.ones((2 * reach + 1,) * 2, np.uint8)
    return cv2.dilate(plane, square, borderType=cv2.BORDER_CONSTANT, borderValue=(beyond,))
