"""The scenes to train on, the weights to start from, and the size at which they meet."""

import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np

from rsmap.core.errors import LabelError, OptionError
from rsmap.core.options import Options
from rsmap.inference.as_trained import options_to_remember
from rsmap.inference.job import Job, plan_job
from rsmap.models.weights import registry
from rsmap.models.weights.file import Weights
from rsmap.models.weights.info import FromLabels
from rsmap.scene import Scene, open_scene
from rsmap.training.from_labels.input_bands import (
    every_band,
    scaling_for,
    separate_scenes,
    training_values,
)

log = logging.getLogger(__name__)

MOST_ENLARGED, MOST_REDUCED = 3, 8


def plan_jobs(
    source: Any, options: Options, resolution: float | None
) -> tuple[list[Job], Weights, np.ndarray]:
    """A job for each scene, the weights to start from, and a sample of the scenes' values.

    The jobs' weights have the new bands and resolution, and not yet the new classes.
    """
    sources = separate_scenes(source, options)
    needs = every_band(sources[0], options)
    first = open_scene(sources[0], options, math.inf, needs)
    start, pixel = _start_for(first, options), float(np.prod(first.grid.resolution) ** 0.5)
    known = start.info.scaling
    like_first = needs._replace(
        scaling=scaling_for(training_values([first], needs.bands), first, known)
    )
    scenes = [first]
    for other in sources[1:]:
        scenes.append(
            scene := open_scene(other, options, pixel * registry.MAX_ENLARGEMENT, like_first)
        )
        if scene.units != first.units or not set(needs.bands) <= set(scene.roles):
            raise LabelError(
                f"{scene.name} has other bands or units than {first.name}. See --bands."
            )
    values = training_values(scenes, needs.bands)
    size = _network_size(pixel, start.info.resolution, resolution)
    from_labels = FromLabels(colours=known, start_outputs=start.info.outputs, pixel_size=pixel)
    changes = {
        "bands": needs.bands,
        "optional_bands": (),
        "scaling": scaling_for(values, first, known),
        "resolution": float(f"{size:.6g}"),
        "cloud_output": start.info.cloud_output and first.units == known.units,
        "coarsest": None,
        "temperature": 1.0,
        "from_labels": from_labels,
        "read_with": options_to_remember(sources[0], options),
    }
    draft = replace(start, info=start.info.model_copy(update=changes))
    jobs = [plan_job(scene, draft, replace(options, block_size=1)) for scene in scenes]
    log.info("Training %s on the bands %s.", start.path.stem, ", ".join(needs.bands))
    if jobs[0].factor > 1:
        log.warning(
            "The map's pixels will be %.3g m. For the scene's own, pass --ground-size %.3g.",
            pixel * jobs[0].factor,
            pixel,
        )
    return jobs, start, values


def _network_size(pixel: float, known: float, given: float | None) -> float:
    """The resolution that the network knows, as nearly as the scene's pixels allow."""
    if given and not pixel / registry.MAX_ENLARGEMENT <= given <= 32 * pixel:
        raise OptionError(
            f"--ground-size must be from {pixel / 4:.3g} to {32 * pixel:.3g} m for this scene."
        )
    if given or known < pixel:
        return given or max(known, pixel / MOST_ENLARGED)
    whole = min(known // pixel, MOST_REDUCED)
    return pixel * (whole if whole >= 3 else 1)  # mapping coarsens its pixels from three times on


def _start_for(scene: Scene, options: Options) -> Weights:
    suited = registry.suited_to(max(scene.grid.resolution), scene.is_rgb_image)[0]
    dense = "aerial" if suited == "aerial" else "sentinel2"
    start = registry.find_weights(options.weights or dense, options.model)
    if start.info.head != "dense" or start.info.from_labels or len(start.info.bands) != 3:
        raise OptionError(
            f"--start {start.path.name} needs a dense head on three bands, as shipped weights have."
        )
    return start
