"""Reading a scene with the options that the weights were trained with, where those are right."""

import itertools
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rsmap.core.choices import RGB
from rsmap.core.errors import OptionError, SceneError
from rsmap.core.options import Options
from rsmap.models.weights.colour_range import distance_outside
from rsmap.models.weights.file import Weights
from rsmap.models.weights.info import ReadWith, Storage
from rsmap.scene import Scene
from rsmap.scene.bands import choose_sensor
from rsmap.scene.find import find_products
from rsmap.scene.pixel_sample import sample_spectra
from rsmap.scene.product import Finding

log = logging.getLogger(__name__)

FAR = 20
"""Grey levels outside the training range at which a pixel is wholly unlike the training data."""
CLEARLY_BETTER, GOOD_FIT = 0.02, 0.1
MOST_TILES = 8


def options_to_remember(source: Any, options: Options) -> ReadWith | None:
    given = {name: getattr(options, name) for name in ReadWith.model_fields.keys() - {"storage"}}
    if options.nodata is not None and not np.isfinite(options.nodata):
        given["nodata"] = None  # such values are nodata in any scene
    if all(value is None for value in given.values()):
        return None
    return ReadWith(storage=_storage_of(source, options), **given)


def open_as_trained(
    source: Any, options: Options, weights: Weights, open_with: Callable[[Options], Scene]
) -> Scene:
    """Files that are stored alike may still differ, so their pixels have the last word."""
    best: tuple[float, Scene, dict[str, Any]] | None = None
    errors = []
    readings = _readings(source, options, weights.info.read_with)
    for added in readings:
        try:
            scene = _checked(open_with, replace(options, **added), weights)
            misfit = _misfit(scene, weights) if len(readings) > 1 else 0
        except (SceneError, OptionError) as error:
            errors.append(error)
            continue
        if best is None or misfit < best[0] - CLEARLY_BETTER:
            best = misfit, scene, added
        if misfit <= CLEARLY_BETTER:
            break
    if best is None:
        raise errors[-1]
    _, scene, added = best
    if not added:
        return scene
    words = " ".join(f"--{name} {_as_typed(value)}" for name, value in added.items())
    log.info("Reading %s with %s, as in training.", scene.name, words)
    finding = Finding("options", words, "the weights were trained so, on files stored like this")
    return replace(scene, findings=(*scene.findings, finding))


def sample_values(scenes: Sequence[Scene], bands: Sequence[str]) -> np.ndarray:
    """(bands, pixels) from all over the scenes."""
    samples = []
    for scene in scenes:
        for piece in scene.pieces[:: -(-len(scene.pieces) // MOST_TILES)]:
            scales, offsets = np.array([piece.calibrations[band] for band in bands]).T[..., None]
            samples.append(sample_spectra([piece.bands[band] for band in bands]) * scales + offsets)
    return np.concatenate(samples, axis=1)


def _storage_of(source: Any, options: Options) -> Storage:
    product = find_products(source, options.mosaic)[0][0]
    names, colours = product.names, [band.header.colour for band in product.bands]
    first = product.bands[0]
    return Storage(
        band_names=tuple(colours if not any(names) and sorted(colours) == sorted(RGB) else names),
        dtype=first.header.dtype,
        calibration=next((band.calibration for band in product.bands if band.calibration), None),
        nodata=None if first.nodata is None else f"{first.nodata:g}",
        sensor=choose_sensor(product, Options())[0],
    )


def _readings(source: Any, options: Options, trained: ReadWith | None) -> list[dict[str, Any]]:
    """The options that may be added to the user's, from all of them to none."""
    if trained is None:
        return [{}]
    own, then = _storage_of(source, options), trained.storage
    same_type = own.dtype == then.dtype
    same_scaling = same_type and own.calibration == then.calibration
    same_sensor = own.sensor in (None, then.sensor, trained.sensor)
    applies = {
        "bands": own.band_names == then.band_names and same_sensor,
        "sensor": sorted(own.band_names) == sorted(then.band_names) and same_sensor,
        "scale": same_scaling,
        "offset": same_scaling,
        "nodata": same_type and own.nodata == then.nodata,
    }

    def usable(*names: str) -> dict[str, Any]:
        unset = (name for name in names if applies[name] and getattr(options, name) is None)
        return {name: value for name in unset if (value := getattr(trained, name)) is not None}

    layouts = usable("bands", "sensor"), usable()
    scalings = usable("scale", "offset"), usable("scale"), usable()
    readings = [a | b | usable("nodata") for a, b in itertools.product(layouts, scalings)]
    return [reading for n, reading in enumerate(readings) if reading not in readings[:n]]


def _checked(open_with: Callable[[Options], Scene], options: Options, weights: Weights) -> Scene:
    scene, from_labels = open_with(options), weights.info.from_labels
    if from_labels and from_labels.given_bands and not options.bands and not scene.names_bands:
        if weights.info.read_with and _misfit(scene, weights) < GOOD_FIT:
            return scene
        raise SceneError(
            f"{weights.path.stem} was trained with --bands {from_labels.given_bands}, and "
            f"{scene.name} does not name its bands. Pass --bands too."
        )
    return scene


def _misfit(scene: Scene, weights: Weights) -> float:
    """From 0, for pixels that are all like the training data, to 1."""
    info = weights.info
    if scene.units != info.scaling.units or not set(info.bands) <= set(scene.roles):
        return 1.0
    values = sample_values([scene], info.bands)
    if not values.size:
        return 0.0
    low, high = np.array([info.scaling.span(band) for band in range(len(values))]).T[..., None]
    levels = 255 * (values[:, :: values.shape[1] // 20_000 | 1] - low) / (high - low)
    return float(distance_outside(levels, weights.envelope).clip(max=FAR).mean() / FAR)


def _as_typed(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{name}={band}" for name, band in value.items())
    return f"{value:g}" if isinstance(value, float) else value
