"""The second stage: gather a tile from its blocks. Cells are blended, and their pixels labelled."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import cv2
import numpy as np

from rsmap.core.chips import Index
from rsmap.core.choices import CELLS, CLOUD, NODATA, OUTSIDE_AOI
from rsmap.core.grid import Box
from rsmap.inference import pixel_head
from rsmap.inference.cut import NO_EVIDENCE, STRIP_ROWS, read_pixels
from rsmap.inference.job import Job
from rsmap.inference.ndwi import STEPS, water_odds
from rsmap.inference.resample import taps_matrix
from rsmap.inference.score import ScoredBlock
from rsmap.scene.piece import VALID

HANN = np.sin(np.pi * (np.arange(CELLS, dtype=np.float32) + 0.5) / CELLS) ** 2
WINDOW = np.outer(HANN, HANN)
ODDS_BY_CUE = water_odds((np.arange(256) - NO_EVIDENCE).clip(-STEPS, STEPS))
CODE_BITS = 0xFF


class Labels(NamedTuple):
    codes: np.ndarray
    """A class from 1 up, or why the pixel has none."""
    confidence: np.ndarray
    """Per cent, and 0 where there is no class."""


def is_class(codes: np.ndarray) -> np.ndarray:
    return (codes != NODATA) & (codes < OUTSIDE_AOI)


def label_tile(job: Job, tile: Box, blocks: Mapping[Index, ScoredBlock]) -> Labels:
    labels = Labels(np.empty(tile.shape, np.uint8), np.zeros(tile.shape, np.uint8))
    is_labelled = job.info.stride == 1
    for index, block in blocks.items():
        core = job.plan.core(index)
        if not (part := core.clip(tile)).empty:
            labels.codes[part.within(tile)] = block.cues[part.within(core)]
            if is_labelled and block.chips:
                labels.confidence[part.within(tile)] = block.scores[part.within(core)]
    if is_labelled:
        return labels
    cues = labels.codes.copy()
    valid = is_class(cues)
    if not valid.any():
        return labels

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
            if evidence is not None and job.info.taught:
                planes = _with_evidence(planes, evidence[:, strip], job.info.taught.temperature)
            found = _decide(job, planes, cues[strip])
            for out, values in zip(labels, found, strict=True):
                np.copyto(out[strip], values, where=valid[strip])
    return labels


def _pixel_evidence(job: Job, tile: Box) -> np.ndarray | None:
    """(classes, rows, columns) log-odds from the pixels' own bands, if the weights have such."""
    if not job.info.taught or job.per_chip:
        return None
    head = pixel_head.PixelHead.of(job.network.weights.pixel_head)
    zoom = job.info.taught.pixel_size / job.grid.pixel_area**0.5
    window = tile.grow(pixel_head.halo(zoom)).clip(job.grid.box)
    values, state = read_pixels(job, window)
    own = head.probabilities(pixel_head.standardised(values, job.info.scaling))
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
    logits = pixel_head.combined(outputs[: len(evidence)], evidence)
    classes = pixel_head.softmax(logits / temperature) * land
    return iter([land, water, *classes, *outputs[len(evidence) :]])


def _decide(job: Job, planes: Iterator[np.ndarray], cues: np.ndarray) -> Labels:
    odds = cv2.LUT(cues, ODDS_BY_CUE)
    land, water = next(planes), next(planes)
    clear = land + water * odds
    # Positive floats sort as their bits do. With the class in the last byte, one running maximum
    # finds both the best probability and its class, several times faster than argmax.
    best = np.zeros(cues.shape, np.int32)
    for code, (entry, plane) in enumerate(zip(job.info.classes, planes, strict=False), 1):
        if entry.water:
            plane *= odds
        bits = plane.view(np.int32)
        bits |= CODE_BITS
        bits -= code
        np.maximum(best, bits, out=best)
    codes = CODE_BITS - best.astype(np.uint8)
    confidence = cv2.divide(best.view(np.float32), clear + 1e-30, scale=100, dtype=cv2.CV_8U)
    confidence = confidence.clip(1, 100)
    if job.finds_cloud:
        cloud = next(planes) > land + water
        codes[cloud], confidence[cloud] = CLOUD, 0
    return Labels(codes, confidence)
