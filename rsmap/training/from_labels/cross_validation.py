"""How new heads do on ground that they were not fitted to, and what that sets in the weights."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from rsmap.inference.spectral_head import SpectralHead, combined, softmax
from rsmap.training.from_labels.folds import Fold
from rsmap.training.from_labels.heads import draw_odds, fit_spectral_head
from rsmap.training.from_labels.sites import Site

LEAST_DECISIVE, DOUBT_MARGIN = 0.7, 0.05
TEMPERATURES = 1.0, 8.0
UNMEASURED_TEMPERATURE = 3.0
"""Three voices that heard the same pixels are multiplied, so this takes their mean."""


class Validated(NamedTuple):
    head: SpectralHead
    """Fitted to every labelled pixel."""
    temperature: float
    true: np.ndarray
    found: np.ndarray
    fitted: np.ndarray
    """What the heads make of every pixel that they were fitted to."""


def validate(
    sites: Sequence[Site],
    folds: Sequence[Fold],
    priors: np.ndarray,
    network: Callable[[np.ndarray], np.ndarray],
) -> Validated:
    """`network` gives (classes, pixels) probabilities, from a fit to some of the pixels."""
    labels = np.concatenate([site.labels for site in sites])
    spectra = np.concatenate([s.spectra[:, *s.pixels.T].T for s in sites]).astype(np.float32)

    def fit(train: np.ndarray) -> tuple[SpectralHead, np.ndarray]:
        head = fit_spectral_head(spectra[train], labels[train], priors)
        logits = combined(network(train), np.concatenate([_around(head, s) for s in sites], axis=1))
        return head, logits

    head, logits = fit(np.ones(len(labels), bool))
    own, measured = head.probabilities(spectra.T), np.zeros(len(labels), bool)
    fitted = logits.copy()
    for fold in folds:
        partial, held_out = fit(fold.train)
        own[:, fold.validate] = partial.probabilities(spectra[fold.validate].T)
        logits[:, fold.validate] = held_out[:, fold.validate]
        measured |= fold.validate

    others = [np.quantile(own[code, labels != code], 0.999) for code in range(len(priors))]
    doubt = np.maximum(np.add(others, DOUBT_MARGIN), LEAST_DECISIVE).astype(np.float32)
    head = replace(head, beyond_doubt=doubt)
    own_labels = (fitted + head.decisive(head.probabilities(spectra.T))).argmax(0)
    logits, true = (logits + head.decisive(own))[:, measured], labels[measured]
    if not len(true):
        return Validated(head, UNMEASURED_TEMPERATURE, true, true, own_labels)
    weights = draw_odds(true, priors)

    def log_loss(temperature: float) -> float:
        return -weights @ np.log(softmax(logits / temperature)[true, range(len(true))] + 1e-9)

    temperature = float(minimize_scalar(log_loss, bounds=TEMPERATURES).x)
    return Validated(head, temperature, true, logits.argmax(0), own_labels)


def _around(head: SpectralHead, site: Site) -> np.ndarray:
    probabilities = head.probabilities(site.spectra.astype(np.float32))
    return head.around(probabilities, site.valid)[:, *site.pixels.T]
