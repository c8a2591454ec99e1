"""Crops that are pasted together from labelled ground.

People draw their polygons well inside large areas. Those show no edge, no thin line, and none of
the mixed ground that most of a scene is.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.random import Generator

from rsmap.core.choices import CELL
from rsmap.training import shapes
from rsmap.training.pixels.augment import Chip

PLOT_WIDTHS, RIBBON_WIDTHS = (2, 12), (1, 3)
KINDS = {"field": 0.25, "plot": 0.15, "ribbon": 0.2, "scattered": 0.4}
CONTEXT = 1.5
"""How far the encoder's features blend across an edge, in cells."""
SCATTER = 4.0
"""How far a scattered piece is averaged to find its label, in pixels."""
MOST_BLUR = 0.6


class Piece(NamedTuple):
    levels: np.ndarray
    """A crop, in which ground of one class is mirrored over all the rest."""
    code: int
    features: np.ndarray
    """The encoder's, at one place in it."""
    roughness: float

    @classmethod
    def of(cls, levels: np.ndarray, code: int, features: np.ndarray) -> Self:
        return cls(levels, code, features, np.log(levels.clip(1)).std((1, 2)).mean() + 1e-4)


def patchwork(rng: Generator, pieces: Sequence[Piece], zoom: float) -> tuple[Chip, np.ndarray]:
    """Each piece is laid over those before it. Also returns (cells, cells, channels) features.

    The shapes are drawn in the scene's own pixels, which the network sees `zoom` times enlarged.
    """
    side = pieces[0].levels.shape[-1]
    drawn = round(side / zoom)
    seen, named = np.ones((2, 1, drawn, drawn), np.float32)
    roughness = np.array([piece.roughness for piece in pieces])
    for own in roughness[1:]:
        cover, claim = _shape(rng, drawn)
        if claim is None:
            # A mixture is labelled as its commoner part. A class that is itself a mixture, as a
            # town is, counts for more.
            others = _blurred(np.tensordot(roughness[: len(seen)], seen, 1), SCATTER)
            share = _blurred(cover, SCATTER)
            claim = (share * own / others > 1 - share).astype(np.float32)
        seen = np.concatenate([seen * (1 - cover), cover[None]])
        named = np.concatenate([named * (1 - claim), claim[None]])
    seen, named = (np.array([cv2.resize(x, (side, side)) for x in own]) for own in (seen, named))
    levels = np.einsum("pbyx,pyx->byx", np.array([piece.levels for piece in pieces]), seen)
    codes = np.array([piece.code for piece in pieces], np.uint8)[named.argmax(0)]
    cells = [cv2.resize(own, (side // CELL,) * 2, interpolation=cv2.INTER_AREA) for own in seen]
    shares = np.stack([_blurred(own, CONTEXT) for own in cells], -1)
    return Chip(levels, codes), shares @ np.array([piece.features for piece in pieces])


def _blurred(plane: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(plane, (0, 0), sigma)


def _shape(rng: Generator, side: int) -> tuple[np.ndarray, np.ndarray | None]:
    """How much of each pixel a piece covers, and its claim to the label unless it is scattered."""
    drawn = np.zeros((side, side), np.float32)
    match rng.choice(list(KINDS), p=list(KINDS.values())):
        case "scattered":  # as houses are among trees
            specks = shapes.smooth_noise(rng, drawn.shape, rng.uniform(1, 3))
            return (rng.random() + rng.random() * specks / 2).clip(0, 1).astype(np.float32), None
        case "field":
            drawn[shapes.smooth_noise(rng, drawn.shape, rng.uniform(8, 40)) > 0] = 1
        case "plot":
            cv2.fillPoly(drawn, [shapes.plot_corners(rng, side, *PLOT_WIDTHS)], (1,))
        case "ribbon":
            path, width = shapes.ribbon_path(rng, side, *RIBBON_WIDTHS)
            cv2.polylines(drawn, [path], False, (1,), width)
    return _blurred(drawn, rng.uniform(0.1, MOST_BLUR)), drawn
