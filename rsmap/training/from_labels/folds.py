"""Splitting labelled pixels by ground, so that none is validated against its own neighbours."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

FOLDS = 4
BLOCKS_ACROSS = 8
SMALLEST_BLOCK, LARGEST_BLOCK = 16, 224
GAP = 8
"""Pixels between any that is trained on and any that is validated."""


class Fold(NamedTuple):
    train: np.ndarray
    validate: np.ndarray
    """Only pixels of classes that the fold trains on."""


def make_folds(
    rng: np.random.Generator, labels: np.ndarray, ground: np.ndarray, features: np.ndarray
) -> list[Fold]:
    """Square blocks of ground are dealt out. A polygon stays whole unless it is vast."""
    side = np.clip(np.ptp(ground, axis=0).max() / BLOCKS_ACROSS, SMALLEST_BLOCK, LARGEST_BLOCK)
    whole = np.abs(features[:, 2:] - features[:, :2]).max(1) <= 2 * LARGEST_BLOCK
    anchors = np.where(whole[:, None], (features[:, :2] + features[:, 2:]) / 2, ground)
    blocks = np.unique(anchors // side, axis=0, return_inverse=True)[1].ravel()
    counts = np.zeros((blocks.max() + 1, labels.max() + 1))
    np.add.at(counts, (blocks, labels), 1)
    shares = counts / np.maximum(counts.sum(0), 1)
    # The weightiest blocks first, each to the fold that has least of its classes.
    held, fold_of = np.zeros((FOLDS, counts.shape[1])), np.empty(len(counts), int)
    shuffled = rng.permutation(len(counts))
    for block in shuffled[np.argsort(-shares[shuffled].max(1), kind="stable")]:
        fold_of[block] = (held @ shares[block] + 1e-6 * held.sum(1)).argmin()
        held[fold_of[block]] += shares[block]

    folds = []
    for number in np.unique(fold_of):
        held_out = fold_of[blocks] == number
        train = KDTree(ground[held_out]).query(ground, distance_upper_bound=GAP)[0] > GAP
        if len(np.unique(labels[train])) > 1:
            folds.append(Fold(train, held_out & np.isin(labels, labels[train])))
    return [fold for fold in folds if fold.validate.any()]
