"""Opening scenes to train on: every band that they have, and how a network is to see them."""

import logging
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from rsmap.core.choices import RGB, unnamed_bands
from rsmap.core.errors import SceneError
from rsmap.core.options import Options
from rsmap.core.scaling import Scaling, fitted_scaling, usual_values
from rsmap.inference.as_trained import sample_values
from rsmap.scene import Needs, Scene, open_scene
from rsmap.scene.bands import ROLES, choose_sensor, named_places, quality_places, sensors_order
from rsmap.scene.find import find_products
from rsmap.scene.sensors import SENSORS

log = logging.getLogger(__name__)

USUAL_WHITE = 0.3
CONTRAST = 0.55
"""Of the first principal component, against the network's own standard deviation."""
COMPONENT_COLOURS = np.array([[1, 1, 1], [-0.4, 0.8, -0.4], [0.7, 0, -0.7]]).T
"""Brightness, then green against purple, then red against blue."""


def separate_scenes(source: Any, options: Options) -> list[Any]:
    """A list is the band files of one scene, or else several scenes."""
    if isinstance(source, list | tuple) and len(source) > 1:
        try:
            find_products(source, options.mosaic)
        except SceneError:
            return list(source)
    return [source]


def every_band(source: Any, options: Options) -> Needs:
    """As reflectance or 8-bit RGB where the scene is understood, and else as raw pixel values."""
    tiles = find_products(source, options.mosaic)[0]
    product = tiles[0]
    if isinstance(options.bands, str) and not re.search("[=:]", options.bands):
        return Needs(unnamed_bands(len(re.findall(r"[^,;\s]+", options.bands))), raw=True)
    sensor = choose_sensor(product, options)[0]
    count = len(product.bands) - len(quality_places(tiles[:1], {}))
    names = list(named_places(product, options.bands, sensor))
    if not (names or any(product.names)) and sensor:
        names = [SENSORS[sensor].roles.get(key, key) for key in sensors_order(product, sensor)]
    if sensor and SENSORS[sensor].roles and not (options.bands or product.in_one_file):
        known = {*ROLES, *SENSORS[sensor].roles.values()} - {"pan"}  # not previews or angles
        names = [name for name in names if name in known]
    try:
        scene = open_scene(source, options, math.inf, Needs((*RGB, *names)))
        bands = tuple(role for role in dict.fromkeys((*ROLES, *names)) if role in scene.roles)
        if len(bands) >= (len(names) or count):
            return Needs(bands)
    except SceneError as error:
        cause = error
    else:
        cause = SceneError("only some of its bands have names")
    needs = Needs(tuple(names) or unnamed_bands(count), raw=True)
    open_scene(source, options, math.inf, needs)  # any other error shows here
    log.info(
        "Training on raw pixel values (digital numbers), so the weights will suit only scenes with "
        "the same bands and scaling. They cannot be converted to reflectance: %s",
        cause,
    )
    return needs


def training_values(scenes: Sequence[Scene], bands: Sequence[str]) -> np.ndarray:
    """(bands, pixels) from all over the scenes."""
    if not (pixels := sample_values(scenes, bands)).size:
        raise SceneError(f"{scenes[0].name} has no pixel with data.")
    return pixels


def scaling_for(pixels: np.ndarray, scene: Scene, known: Scaling) -> Scaling:
    """Colours keep the whole range that the network knows, so that it still sees cloud as white."""
    white = (known.white or USUAL_WHITE) if scene.units == "reflectance" else None
    return fitted_scaling(pixels, scene.units, white)


def colour_mix(
    pixels: np.ndarray, scaling: Scaling, known: Scaling
) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and bias from standardised bands to red, green and blue from 0 to 1.

    Those are the true colours if the scene's are known, and else its principal components.
    """
    mean, std = usual_values(scaling)
    if not scaling.raw:
        white = (known.white or USUAL_WHITE) if scaling.units == "reflectance" else 1.0
        return np.eye(3, len(mean)) * std / white, mean[:3] / white
    covariance = np.atleast_2d(np.cov((pixels - mean[:, None]) / std[:, None]))
    variances, axes = np.linalg.eigh(np.nan_to_num(covariance))
    axes = axes[:, ::-1][:, :3]
    axes *= np.sign(axes[np.abs(axes).argmax(0), range(axes.shape[1])])
    gain = CONTRAST * np.mean(known.std) / 255 / max(variances[-1], 1e-6) ** 0.5
    return gain * COMPONENT_COLOURS[:, : axes.shape[1]] @ axes.T, np.divide(known.mean, 255)
