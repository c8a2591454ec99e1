"""The first stage: run the network on a block's chips that hold data."""

from typing import NamedTuple

import numpy as np

from rsmap.core.chips import Index
from rsmap.core.choices import CELL, CELLS
from rsmap.inference.cut import NO_SIGNS, cut_chips
from rsmap.inference.job import Job
from rsmap.inference.overview import Thumbnail
from rsmap.inference.pixel_labels import label_block
from rsmap.inference.scene_check import SceneCheck, check_chips


class ScoredBlock(NamedTuple):
    """Scores of cells are few, and are blended with their neighbours' later. Scores of pixels
    would be 64 times as many, so a pixel head's blocks hold classes and confidence."""

    flags: np.ndarray
    """A byte for each pixel of the block's core, so that the scene is not read twice: why it has
    no class; or else its class from a pixel head, or NO_EVIDENCE plus its evidence of water."""
    chips: list[Index]
    scores: np.ndarray
    """(chips, outputs, 28, 28) probabilities. From a pixel head, planes of the core in per cent:
    the confidence, and then each class's probability if those were asked for. For a composite
    they end in those of the weights' own classes."""
    backend: str = ""
    check: SceneCheck = SceneCheck()
    thumbnail: Thumbnail | None = None
    signs: np.ndarray = NO_SIGNS
    """For a composite: what each pixel's own bands say of haze, shadow and bare soil."""


def score_block(job: Job, block: Index) -> ScoredBlock:
    flags, places, chips, real, thumbnail, signs = cut_chips(job, block)
    if not places:
        return ScoredBlock(flags, [], np.empty(0, np.float16))
    backend = job.network.load()
    scores = backend.score(np.stack(chips))
    if job.info.stride == 1:
        check = check_chips(job, places, chips, real, scores[..., ::CELL, ::CELL] / 255)
        flags, scores = label_block(job, block, flags, places, real, scores)
    else:
        shape = len(places), job.info.outputs, CELLS, CELLS
        scores = np.broadcast_to(scores.transpose(0, 3, 1, 2), shape)
        check = check_chips(job, places, chips, real, scores)
        if job.per_chip:
            scores = _one_label_each(job, scores, np.stack(real))
        scores = scores.astype(np.float16, order="C")
    return ScoredBlock(flags, list(places), scores, backend.description, check, thumbnail, signs)


def _one_label_each(job: Job, scores: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Give every cell the mean class probabilities of its chip's clear ground. Cloud stays put."""
    classes = len(job.info.classes)
    shares = valid.reshape(-1, 1, CELLS, CELL, CELLS, CELL).mean((3, 5), dtype=np.float32)
    means = (scores[:, :classes] * shares).sum((2, 3), keepdims=True)
    means /= np.maximum(means.sum(1, keepdims=True), 1e-30)
    cloud = scores[:, classes:].clip(0, 0.99)
    return np.concatenate([means * (1 - cloud.sum(1, keepdims=True)), cloud], axis=1)
