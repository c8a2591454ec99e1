"""What each pixel's own bands say of its class, for weights that were trained on labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Self

import cv2
import numpy as np

from rsmap.core.scaling import Scaling, usual_values

NEIGHBOURHOODS = 1.5, 6.0
"""Widths (sigma) of the two blurs of the pixels' probabilities, in the training scene's pixels."""
FLOOR = 0.003
"""No one voice is surer than this that a class is absent."""
DECISIVE, RAMP = 14.0, 0.1
"""What a spectrum beyond doubt adds to a class's log-odds, over this much of its probability."""
FARTHEST = 8.0


@dataclass(frozen=True)
class SpectralHead:
    """One hidden layer over the standardised bands."""

    hidden: np.ndarray
    hidden_bias: np.ndarray
    output: np.ndarray
    output_bias: np.ndarray
    beyond_doubt: np.ndarray
    """For each class, the probability that held-out pixels of other classes did not reach."""
    lift: np.ndarray
    """What is added to each class's log-odds, so that the rare ones are not outvoted."""

    @classmethod
    def of(cls, tensors: Mapping[str, np.ndarray]) -> Self:
        return cls(*(tensors[field.name] for field in fields(cls)))

    def probabilities(self, spectra: np.ndarray) -> np.ndarray:
        """(bands, ...) to (classes, ...)."""
        flat = spectra.reshape(len(spectra), -1)
        found = np.empty((len(self.output), flat.shape[1]), np.float32)
        for first in range(0, flat.shape[1], 1 << 12):  # in pieces that stay in the cache
            part = np.s_[:, first : first + (1 << 12)]
            hidden = np.maximum(self.hidden @ flat[part] + self.hidden_bias[:, None], 0)
            found[part] = softmax(self.output @ hidden + self.output_bias[:, None])
        return found.reshape(-1, *spectra.shape[1:])

    def around(self, probabilities: np.ndarray, valid: np.ndarray, zoom: float = 1.0) -> np.ndarray:
        """Log-odds from the valid pixels around each, since a lone pixel is often a mixture."""
        evidence = np.zeros_like(probabilities) + self.lift[:, None, None]
        for sigma in NEIGHBOURHOODS:
            weight = np.maximum(_blur(valid.astype(np.float32), sigma * zoom), 1e-6)
            for out, plane in zip(evidence, probabilities, strict=True):
                out += np.log(_blur(plane * valid, sigma * zoom) / weight + FLOOR)
        return evidence

    def decisive(self, probabilities: np.ndarray) -> np.ndarray:
        """The log-odds that let a stream or a road outvote everything around it."""
        return DECISIVE * ((probabilities.T - self.beyond_doubt).T / RAMP).clip(0, 1)


def standardised(values: np.ndarray, scaling: Scaling) -> np.ndarray:
    mean, std = (x.astype(np.float32)[:, None, None] for x in usual_values(scaling))
    return ((values - mean) / std).clip(-FARTHEST, FARTHEST)


def halo(zoom: float = 1.0) -> int:
    """Pixels around a box that its neighbourhoods take in."""
    return round(3 * (NEIGHBOURHOODS[-1] * zoom))


def _blur(plane: np.ndarray, sigma: float) -> np.ndarray:
    size = 2 * round(3 * sigma) + 1
    return cv2.GaussianBlur(plane, (size, size), sigma, borderType=cv2.BORDER_CONSTANT)


def combined(network: Sequence[np.ndarray] | np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """Log-odds from the network's probabilities and the pixels' evidence, classes first."""
    return np.log(np.divide(network, np.sum(network, axis=0) + 1e-30) + FLOOR) + evidence


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(0))
    return odds / odds.sum(0)
