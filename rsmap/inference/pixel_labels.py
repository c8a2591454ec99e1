"""From a pixel head's probabilities to the classes and confidence of a block."""

from collections.abc import Sequence

import cv2
import numpy as np

from rsmap.core.chips import Index, PixelAxis
from rsmap.core.choices import CLOUD
from rsmap.core.grid import Box
from rsmap.inference.cut import NO_EVIDENCE
from rsmap.inference.job import Job
from rsmap.inference.resample import resample, taps_matrix
from rsmap.models.weights.integrity import check_scores

PER_CENT = np.rint(np.arange(256) / 2.55).astype(np.uint8)
CONFIDENCE = PER_CENT.clip(1)
LIKELY, SURE = 127, 242
"""Probabilities of cloud, out of 255."""


def label_block(
    job: Job,
    block: Index,
    flags: np.ndarray,
    places: Sequence[Index],
    real: Sequence[np.ndarray],
    scores: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The core's codes, and its planes in per cent. Pixels that are not valid keep their flag."""
    rows, columns = job.plan.rows, job.plan.columns
    assert isinstance(rows, PixelAxis)
    assert isinstance(columns, PixelAxis)
    # Bytes cannot be NaN, but those made from NaN do not add up.
    is_sound = scores[:, :-1, ::16, ::16].sum(1) > 127
    check_scores(job.network.weights.path, np.where(is_sound, 0, np.nan))
    core, valid = job.plan.core(block), flags == NO_EVIDENCE
    ungrouped = len(job.info.classes) if job.observes and job.grouping.places else 0
    count = 1 + len(job.classes) * (job.options.probabilities or job.observes) + ungrouped
    codes, per_cent = flags * ~valid, np.zeros((count, *flags.shape), np.uint8)
    for (row, column), ground, planes in zip(places, real, scores, strict=True):
        own = Box.of(rows.owned(range(row, row + 1)), columns.owned(range(column, column + 1)))
        if own.empty:
            continue
        if job.finds_cloud:
            planes = without_doubtful_cloud(planes)
        if job.grouping.places:
            planes = np.stack([*job.grouping.summed(planes[:-1]), *planes[:ungrouped], planes[-1]])
        if job.per_chip:
            planes = _one_label(planes, ground)
        if rows.scale == columns.scale == 1:
            top, left = row * rows.stride, column * columns.stride
            planes = planes[:, *own.within(Box(top, left, top + rows.chip, left + columns.chip))]
        else:
            down = taps_matrix(rows.from_chip(row), 0, rows.chip)
            across = taps_matrix(columns.from_chip(column), 0, columns.chip)
            planes = np.rint([resample(x, down, across) for x in planes]).astype(np.uint8)
        at = own.within(core)
        found = *_decide(job, planes), *(cv2.LUT(x, PER_CENT) for x in planes[: count - 1])
        for out, values in zip((codes, *per_cent), found, strict=True):
            np.copyto(out[at], values, where=valid[at])
    return codes, per_cent


def without_doubtful_cloud(planes: np.ndarray) -> np.ndarray:
    """Hysteresis. A cloud or its shadow is sure somewhere; white roofs and dark woods are not."""
    is_likely = planes[-1] > LIKELY
    if not is_likely.any():
        return planes
    count, regions = cv2.connectedComponents(is_likely.view(np.uint8))
    is_cloud = np.bincount(regions[planes[-1] > SURE], minlength=count) > 0
    return np.concatenate([planes[:-1], [planes[-1] * is_cloud[regions]]])


def _one_label(planes: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """Every pixel gets the mean class probabilities of the chip's clear ground."""
    weights = ground * (256.0 - planes[-1])
    means = np.rint(np.tensordot(planes[:-1], weights) / weights.sum()).astype(np.uint8)
    return np.concatenate([np.broadcast_to(means[:, None, None], planes[:-1].shape), planes[-1:]])


def _decide(job: Job, planes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # With the class in the low byte, one running maximum finds the best probability and its class.
    best = np.zeros(planes.shape[1:], np.uint16)
    for code, plane in zip(job.legend, planes, strict=False):
        ranked = np.left_shift(plane, 8, dtype=np.uint16)
        ranked |= 255 - code
        np.maximum(best, ranked, out=best)
    codes, confidence = ~best.astype(np.uint8), cv2.LUT((best >> 8).astype(np.uint8), CONFIDENCE)
    if job.finds_cloud:
        cloud = planes[-1] > LIKELY
        codes[cloud], confidence[cloud] = CLOUD, 0
    return codes, confidence
