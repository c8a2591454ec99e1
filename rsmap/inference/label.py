"""The second stage: gather a tile from its blocks. Cells are blended, and their pixels labelled."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from rsmap.core.chips import Index
from rsmap.core.choices import CELLS, CLOUD, NODATA, OUTSIDE_AOI
from rsmap.core.class_groups import Grouping
from rsmap.core.grid import Box
from rsmap.inference import spectral_head
from rsmap.inference.cut import NO_EVIDENCE, STRIP_ROWS, read_pixels
from rsmap.inference.job import Job
from rsmap.inference.ndwi import STEPS, water_odds
from rsmap.inference.resample import taps_matrix
from rsmap.inference.score import ScoredBlock
from rsmap.scene.piece import VALID

HANN = np.sin(np.pi * (np.arange(CELLS, dtype=np.float32) + 0.5) / CELLS) ** 2
WINDOW = np.outer(HANN, HANN)
ODDS_BY_FLAG = water_odds((np.arange(256) - NO_EVIDENCE).clip(-STEPS, STEPS))
CODE_BITS = 0xFF


class Labels(NamedTuple):
    codes: np.ndarray
    """A class from 1 up, or why the pixel has none."""
    confidence: np.ndarray
    """Per cent, and 0 where there is no class."""


class _Planes(NamedTuple):
    classes: Iterable[np.ndarray]
    """Of the map's legend, in proportion to their probabilities. They can be read once."""
    total: np.ndarray
    is_cloud: Callable[[], np.ndarray]
    """To be called after the classes are read."""


def is_class(codes: np.ndarray) -> np.ndarray:
    return (codes != NODATA) & (codes < OUTSIDE_AOI)


def label_tile(job: Job, tile: Box, blocks: Mapping[Index, ScoredBlock]) -> Labels:
    labels = Labels(_flags(job, tile, blocks), np.zeros(tile.shape, np.uint8))
    if job.info.stride == 1:
        _gather(job, tile, blocks, np.s_[0], labels.confidence)
        return labels
    for strip, valid, planes in _strips(job, tile, blocks, labels.codes.copy()):
        for out, values in zip(labels, _decide(job, planes), strict=True):
            np.copyto(out[strip], values, where=valid)
    return labels


def tile_probabilities(job: Job, tile: Box, blocks: Mapping[Index, ScoredBlock]) -> np.ndarray:
    """(classes, rows, columns) in per cent. They mean nothing where a pixel has no class."""
    per_cent = np.zeros((len(job.classes), *tile.shape), np.uint8)
    if job.info.stride == 1:
        _gather(job, tile, blocks, np.s_[1 : 1 + len(per_cent)], per_cent)
        return per_cent
    for strip, _, planes in _strips(job, tile, blocks, _flags(job, tile, blocks)):
        for out, plane in zip(per_cent, planes.classes, strict=True):
            out[strip] = _per_cent(plane, planes.total)
    return per_cent


def tile_observation(job: Job, tile: Box, blocks: Mapping[Index, ScoredBlock]) -> np.ndarray:
    """The probabilities of the weights' own classes, and then the pixels' signs."""
    planes = np.zeros((len(job.info.classes) + 1, *tile.shape), np.uint8)
    if job.info.stride == 1:
        _gather(job, tile, blocks, np.s_[1 - len(planes) :], planes[:-1])
    else:
        ungrouped = replace(job, grouping=Grouping(job.info.classes))
        planes[:-1] = tile_probabilities(ungrouped, tile, blocks)
    for index, block in blocks.items():
        core = job.plan.core(index)
        if block.chips and not (part := core.clip(tile)).empty:
            planes[-1, *part.within(tile)] = block.signs[part.within(core)]
    return planes


def _flags(job: Job, tile: Box, blocks: Mapping[Index, ScoredBlock]) -> np.ndarray:
    flags = np.empty(tile.shape, np.uint8)
    for index, block in blocks.items():
        core = job.plan.core(index)
        if not (part := core.clip(tile)).empty:
            flags[part.within(tile)] = block.flags[part.within(core)]
    return flags


def _gather(
    job: Job, tile: Box, blocks: Mapping[Index, ScoredBlock], planes: int | slice, out: np.ndarray
) -> None:
    """Copy some of a pixel head's planes."""
    for index, block in blocks.items():
        core = job.plan.core(index)
        if block.chips and not (part := core.clip(tile)).empty:
            out[..., *part.within(tile)] = block.scores[planes, *part.within(core)]


def _strips(
    job: Job, tile: Box, blocks: Mapping[Index, ScoredBlock], flags: np.ndarray
) -> Iterator[tuple[slice, np.ndarray, _Planes]]:
    """Cells' scores enlarged to pixels: the rows, which of their pixels are valid, and planes."""
    valid = is_class(flags)
    if not valid.any():
        return
    down = job.plan.rows.from_cells(range(tile.top, tile.bottom), smooth=not job.per_chip)
    across = job.plan.columns.from_cells(range(tile.left, tile.right), smooth=not job.per_chip)
    cells = Box.of(down.span, across.span)
    to_columns = taps_matrix(across, cells.left, cells.shape[1])
    to_rows = taps_matrix(down, cells.top, cells.shape[0])
    sums_and_outputs = _after_sums(job, _blend(job, cells, blocks))
    wide = [np.ascontiguousarray((to_columns @ plane.T).T) for plane in sums_and_outputs]
    evidence = _pixel_evidence(job, tile)
    for top in range(0, tile.shape[0], STRIP_ROWS):
        strip = slice(top, top + STRIP_ROWS)
        if valid[strip].any():
            # Each is enlarged only as it is used, so that it is still in the cache.
            planes: Iterator[np.ndarray] = map(to_rows[strip].dot, wide)
            if evidence is not None and job.info.from_labels:
                planes = _with_evidence(
                    planes, evidence[:, strip], job.info.from_labels.temperature
                )
            yield strip, valid[strip], _weighed(job, planes, flags[strip])


def _pixel_evidence(job: Job, tile: Box) -> np.ndarray | None:
    """(classes, rows, columns) log-odds from the pixels' own bands, if the weights have such."""
    if not job.info.from_labels or job.per_chip:
        return None
    head = spectral_head.SpectralHead.of(job.network.weights.spectral_head)
    zoom = job.info.from_labels.pixel_size / job.grid.pixel_area**0.5
    window = tile.grow(spectral_head.halo(zoom)).clip(job.grid.box)
    values, state = read_pixels(job, window)
    own = head.probabilities(spectral_head.standardised(values, job.info.scaling))
    at = np.s_[:, *tile.within(window)]
    return head.around(own, state == VALID, zoom)[at] + head.decisive(own[at])


def _blend(job: Job, cells: Box, blocks: Mapping[Index, ScoredBlock]) -> np.ndarray:
    """(outputs, rows, columns): each cell's mean over its chips, trusting their middles most."""
    total = np.zeros((job.info.outputs, *cells.shape), np.float32)
    weight = np.zeros(cells.shape, np.float32)
    chips = {
        chip: scores
        for block in blocks.values()
        for chip, scores in zip(block.chips, block.scores, strict=True)
    }
    for row, column in sorted(chips):  # a fixed order, since float sums depend on it
        own = Box.of(job.plan.rows.cells_of(row), job.plan.columns.cells_of(column))
        if not (part := own.clip(cells)).empty:
            window = WINDOW[part.within(own)]
            total[:, *part.within(cells)] += chips[row, column][:, *part.within(own)] * window
            weight[part.within(cells)] += window
    return total / np.maximum(weight, 1e-30)


def _after_sums(job: Job, planes: np.ndarray) -> list[np.ndarray]:
    """The sums of the land and the water classes, cheaper on cells than pixels; then the planes."""
    sums = [np.zeros_like(planes[0]), np.zeros_like(planes[0])]
    for plane, land in zip(planes, job.info.classes, strict=False):
        sums[land.water] += plane
    return [*sums, *planes]


def _with_evidence(
    planes: Iterator[np.ndarray], evidence: np.ndarray, temperature: float
) -> Iterator[np.ndarray]:
    land, water, *outputs = planes
    logits = spectral_head.combined(outputs[: len(evidence)], evidence)
    classes = spectral_head.softmax(logits / temperature) * land
    return iter([land, water, *classes, *outputs[len(evidence) :]])


def _weighed(job: Job, planes: Iterator[np.ndarray], flags: np.ndarray) -> _Planes:
    """With NDWI's odds on the water classes, and then added up by group."""
    odds = cv2.LUT(flags, ODDS_BY_FLAG)
    land, water = next(planes), next(planes)
    classes = (
        np.multiply(plane, odds, out=plane) if entry.water else plane
        for entry, plane in zip(job.info.classes, planes, strict=False)
    )
    total = land + water * odds + 1e-30
    return _Planes(job.grouping.summed(classes), total, lambda: next(planes) > land + water)


def _per_cent(plane: np.ndarray, total: np.ndarray) -> np.ndarray:
    return cv2.divide(plane, total, scale=100, dtype=cv2.CV_8U).clip(0, 100)


def _decide(job: Job, planes: _Planes) -> Labels:
    # Positive floats sort as their bits do. With the class in the last byte, one running maximum
    # finds both the best probability and its class, several times faster than argmax.
    best = np.zeros(planes.total.shape, np.int32)
    for code, plane in zip(job.legend, planes.classes, strict=True):
        bits = plane.view(np.int32)
        bits |= CODE_BITS
        bits -= code
        np.maximum(best, bits, out=best)
    codes = CODE_BITS - best.astype(np.uint8)
    confidence = _per_cent(best.view(np.float32), planes.total).clip(1)
    if job.finds_cloud:
        cloud = planes.is_cloud()
        codes[cloud], confidence[cloud] = CLOUD, 0
    return Labels(codes, confidence)
