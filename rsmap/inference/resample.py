"""Resampling along rows and columns, with sums that do not depend on the size of the array."""

import numpy as np
from scipy.sparse import csr_array

from rsmap.core.chips import Taps


def taps_matrix(taps: Taps, first: int, count: int) -> csr_array:
    """The taps as a matrix over `count` inputs, of which the first is number `first`."""
    outputs, width = taps.places.shape
    entries = taps.weights.ravel(), (taps.places - first).ravel(), np.arange(outputs + 1) * width
    return csr_array(entries, shape=(outputs, count))


def resample(plane: np.ndarray, down: csr_array, across: csr_array) -> np.ndarray:
    return down @ (across @ plane.T).T
