"""From labelled sites to the tensors of a weights file."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import torch

from rsmap.core.choices import Progress
from rsmap.core.errors import LabelError
from rsmap.models.linear_probe import with_linear_probe
from rsmap.models.scorer import ChipScorer, load_scorer
from rsmap.models.weights.file import SPECTRAL_HEAD, Weights
from rsmap.models.weights.info import WeightsInfo
from rsmap.training.from_labels import heads
from rsmap.training.from_labels.cross_validation import Validated, validate
from rsmap.training.from_labels.fine_tune import Tuning, fine_tune
from rsmap.training.from_labels.folds import make_folds
from rsmap.training.from_labels.input_bands import colour_mix
from rsmap.training.from_labels.sites import Site

log = logging.getLogger(__name__)

MOST_CLOUDY = 0.05
"""The share of any class's labelled pixels that may be taken for cloud."""

Tensors = dict[str, np.ndarray]


@dataclass(frozen=True)
class TrainingSet:
    start: Weights
    info: WeightsInfo
    values: np.ndarray
    """A sample of the scenes' (bands, pixels)."""
    sites: Sequence[Site]
    priors: np.ndarray

    def joined(self, field: Callable[[Site], np.ndarray]) -> np.ndarray:
        return np.concatenate([field(site) for site in self.sites])


def fit(
    training: TrainingSet, tuning: Tuning, progress: Progress
) -> tuple[WeightsInfo, Tensors, Validated]:
    info, sites, priors = training.info, training.sites, training.priors
    labels = training.joined(lambda site: site.labels)
    places = training.joined(lambda site: site.ground), training.joined(lambda site: site.features)
    folds = make_folds(np.random.default_rng(tuning.seed), labels, *places)
    if tuning.steps and not folds:
        raise LabelError("--steps needs classes labelled in two places or more, to validate on.")
    scorer, tensors = _starting_point(training)
    features, cloudy = heads.site_features(scorer.to(tuning.device), sites, progress)
    looks_cloudy = (np.bincount(labels, cloudy) > MOST_CLOUDY * np.bincount(labels)).any()
    if info.cloud_output and (tuning.steps or looks_cloudy):
        cause = "--steps changes the network" if tuning.steps else "labelled ground looks like it"
        log.warning("These weights will not find cloud, since %s. A scene's own mask will.", cause)
        info = info.model_copy(update={"cloud_output": False})
    if not info.cloud_output:
        tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith("head.")}
    channels = scorer.network.encoder.channels

    def feature_head(kept: np.ndarray) -> torch.nn.Linear:
        return heads.fit_feature_head(features[kept], channels, labels[kept], priors)

    if tuning.steps:
        fold = max(folds, key=lambda fold: len(np.unique(labels[fold.validate])))
        # A class that lies wholly in the fold is still learned, though it cannot be measured.
        train = fold.train | ~np.isin(labels, labels[fold.train])
        tensors |= _head_tensors(feature_head(train), channels)
        tensors, found = fine_tune(info, tensors, sites, train, priors, tuning, progress)
        validated = validate(sites, [fold], priors, lambda _: found)
    else:
        tensors |= _head_tensors(feature_head(np.ones(len(labels), bool)), channels)
        if not info.scaling.raw:  # the encoder still sees the colours that it was measured on
            tensors |= {n: t for n, t in training.start.int8_tensors().items() if ":encoder." in n}
        validated = validate(
            sites, folds, priors, lambda kept: feature_head(kept)(features).softmax(1).numpy().T
        )
    tensors |= {SPECTRAL_HEAD + name: array for name, array in asdict(validated.head).items()}
    return info, tensors, validated


def _starting_point(training: TrainingSet) -> tuple[ChipScorer, Tensors]:
    """The start's network behind a mix of the new bands. Its old head becomes the one for cloud."""
    network = with_linear_probe(load_scorer(training.start).network, training.info)
    matrix, bias = colour_mix(training.values, training.info.scaling, training.start.info.scaling)
    mix = {"colours.mix.weight": matrix[..., None, None], "colours.mix.bias": bias}
    mix = {name: array.astype(np.float32) for name, array in mix.items()}
    network.load_state_dict({n: torch.from_numpy(array) for n, array in mix.items()}, strict=False)
    kept = {re.sub(r"^head\.", "head.cloud.", n): t for n, t in training.start.tensors().items()}
    return ChipScorer(network, training.info).eval(), kept | mix


def _head_tensors(head: torch.nn.Linear, channels: list[int]) -> Tensors:
    tensors = {}
    for stage, matrix in enumerate(head.weight.split(channels, 1)):
        tensors[f"head.layers.{stage}.weight"] = matrix[..., None, None].numpy()
        tensors[f"head.layers.{stage}.bias"] = head.bias.numpy() / len(channels)
    return tensors
