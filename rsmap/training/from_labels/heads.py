"""The quick fit: two small heads, on the network's frozen features and on each pixel's bands."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rsmap.core.choices import CELLS, Progress
from rsmap.inference.spectral_head import SpectralHead
from rsmap.models.linear_probe import LinearProbe
from rsmap.models.scorer import ChipScorer
from rsmap.training.from_labels.sites import Site

STEPS, BATCH = 300, 256
HIDDEN = 32
PRIOR_SPAN = 10.0
"""A class counts as at most this many times commoner, or rarer, than the typical one."""
DEEP_WEIGHT = 0.35
"""Deep features see far beyond a small polygon, so they are trusted less than shallow ones."""


def class_priors(totals: np.ndarray) -> np.ndarray:
    """People label more of what is common, but not in proportion."""
    typical = np.exp(np.median(np.log(totals[totals > 0])))
    priors = totals.clip(typical / PRIOR_SPAN, typical * PRIOR_SPAN) * (totals > 0)
    return priors / priors.sum()


def draw_odds(labels: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Each pixel's chance of being drawn, so that the classes come up by their priors."""
    odds = priors[labels] / np.bincount(labels)[labels]
    return odds / odds.sum()


def at_cells(maps: Tensor, cells: np.ndarray) -> Tensor:
    """(channels, 28, 28), read between its cells as mapping reads it: (pixels, channels)."""
    points = torch.from_numpy(cells[:, ::-1] * 2 / CELLS - 1).to(maps)[None, None]
    return nn.functional.grid_sample(
        maps[None], points, padding_mode="border", align_corners=False
    )[0, :, 0].T


@torch.no_grad()
def site_features(
    scorer: ChipScorer, sites: Sequence[Site], progress: Progress
) -> tuple[Tensor, np.ndarray]:
    """The features at every labelled pixel, and whether the network takes it for cloud."""
    features, cloudy, device = [], [], scorer.device
    cloud = getattr(scorer.network.head, "cloud", None)
    for done, site in enumerate(sites, 1):
        chip = torch.from_numpy(site.chip[None]).to(device)
        stages = scorer.network.stages(scorer.standardise(chip))
        maps = [LinearProbe.on_cells(LinearProbe.normalised(stage)) for stage in stages]
        odds = LinearProbe.cloud_odds(cloud(stages)) if cloud else -torch.ones_like(maps[0][:, :1])
        found = at_cells(torch.cat([*maps, odds], 1)[0], site.cells).cpu()
        features.append(found[:, :-1])
        cloudy.append(found[:, -1].numpy() > 0)
        progress("Running the network", done, len(sites))
    return torch.cat(features), np.concatenate(cloudy)


def _fit(
    model: nn.Module, x: Tensor, labels: np.ndarray, priors: np.ndarray, rate: float, decay: float
) -> None:
    """On mixtures of two pixels, which is what a pixel at an edge or in a suburb is."""
    rng, targets = np.random.default_rng(0), torch.eye(len(priors))[labels]
    pairs = torch.from_numpy(rng.choice(len(x), (STEPS, 2, BATCH), p=draw_odds(labels, priors)))
    shares = torch.from_numpy(rng.random((STEPS, BATCH, 1), np.float32) / 2)
    optimiser = torch.optim.Adam(model.parameters(), rate, weight_decay=decay, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    for (one, other), share in zip(pairs, shares, strict=True):
        logits = model(x.index_select(0, one).lerp_(x.index_select(0, other), share))
        optimiser.zero_grad()
        nn.functional.cross_entropy(logits, targets[one].lerp(targets[other], share)).backward()
        optimiser.step()
        schedule.step()
    model.requires_grad_(False)


def fit_feature_head(
    features: Tensor, channels: Sequence[int], labels: np.ndarray, priors: np.ndarray
) -> nn.Linear:
    mean, spreads = features.mean(0), features.var(0, correction=0).split(list(channels))
    trust = [1 if 2 * stage < len(channels) else DEEP_WEIGHT for stage in range(len(channels))]
    gains = [
        torch.full_like(own, t / float(own.sum() + 1e-6) ** 0.5)
        for own, t in zip(spreads, trust, strict=True)
    ]
    gain = torch.cat(gains) / float(np.square(trust).sum()) ** 0.5
    head = nn.Linear(len(mean), len(priors))
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
    _fit(head, (features - mean) * gain, labels, priors, rate=0.1, decay=1e-2)
    head.weight *= gain
    head.bias.sub_(head.weight @ mean)
    return head


def fit_spectral_head(spectra: np.ndarray, labels: np.ndarray, priors: np.ndarray) -> SpectralHead:
    """`spectra` is (pixels, bands). No spectrum is beyond doubt until validation shows it."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        layers = nn.Linear(spectra.shape[1], HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, len(priors))
    model = nn.Sequential(*layers)
    _fit(model, torch.from_numpy(spectra), labels, priors, rate=0.02, decay=1e-3)
    never = np.ones(len(priors), np.float32)
    # The network and both neighbourhoods each have the priors in them. One is taken out.
    lift = -np.log(priors).astype(np.float32)
    arrays = [parameter.numpy() for parameter in model.parameters()]
    return SpectralHead(arrays[0], arrays[1], arrays[2], arrays[3], never, lift)
