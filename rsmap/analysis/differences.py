"""Which of the pixels that two maps class differently are change.

The evidence is the probability that has moved: what the earlier class lost, or the later one
gained. Even if both maps err alike, change is at least that likely.
"""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np

from rsmap.core.choices import LEGEND_TAG, NO_PROBABILITY, PROBABILITIES_TAG
from rsmap.core.errors import LabelError, SceneError
from rsmap.core.grid import Box
from rsmap.io.urls import is_remote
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
    confidence: FileRaster | None = None
    probabilities: FileRaster | None = None

    @classmethod
    def of(cls, mapped: ClassRaster, matched: np.ndarray, min_confidence: float | None) -> Self:
        if min_confidence == 0:
            return cls(mapped, matched)
        is_ours = LEGEND_TAG in mapped.raster.header.tags
        confidence = _beside(mapped, "confidence", is_needed=is_ours)
        # Another program's file of that name may be on any scale.
        if not (confidence and (is_ours or confidence.header.bands[0].name == "confidence")):
            log.warning("%s has no confidence, so its errors may show as change.", mapped.name)
            return cls(mapped, matched)
        stored = _beside(mapped, "probabilities") if min_confidence is None else None
        codes = stored and stored.header.tags.get(PROBABILITIES_TAG)
        is_its_own = codes == ",".join(map(str, mapped.codes))
        return cls(mapped, matched, confidence, stored if is_its_own else None)

    def classes(self, box: Box) -> np.ndarray:
        table = np.pad(self.matched, (0, 256 - len(self.matched))).astype(np.uint8)
        return cv2.LUT(self.mapped.read(box), table)

    def per_cent(self, box: Box) -> np.ndarray | None:
        if self.confidence is None:
            return None
        return self.confidence.read([0], self.mapped.grid, box)[0].clip(0, 100).astype(np.uint8)

    def bounds(
        self, code: int, box: Box, classes: np.ndarray, sure: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A class's probability where it is mapped, and else 0; and the most that it can be."""
        own = (classes == code).view(np.uint8)
        rest = 100 - sure * (classes > 0).view(np.uint8)
        places = enumerate(self.mapped.codes.values())
        bands = [band for band, place in places if self.matched[place] == code]
        if self.probabilities and bands:
            planes = self.probabilities.read(bands, self.mapped.grid, box)
            stored = planes.sum(0, np.uint16).clip(0, 100).astype(np.uint8)
            # These are from before small regions were merged or the map was edited, so they only
            # narrow what the confidence allows.
            sure = np.maximum(sure, stored * (planes[0] != NO_PROBABILITY))
            rest = np.minimum(rest, stored)
        mapped = sure * own
        return mapped, mapped + rest * (1 - own)


def _beside(mapped: ClassRaster, layer: str, is_needed: bool = False) -> FileRaster | None:
    url = mapped.beside(f"{layer}.{mapped.raster.url[-3:]}")
    if url and (is_remote(url) or Path(url).exists()):
        # Only a failure tells that a server has no such file.
        with suppress(*[SceneError] * (is_remote(url) and not is_needed)):
            if (raster := FileRaster(url)).header:
                return raster
    if is_needed:
        raise LabelError(
            f"{mapped.name} has no _confidence.tif beside it. Put it back, or pass "
            "--min-confidence 0 to take both maps at their word."
        )
    return None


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
            had, could_have = self.first.bounds(code, box, before, one)
            has, can_have = self.second.bounds(code, box, after, other)
            for mapped, low in ((had, can_have), (has, could_have)):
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
