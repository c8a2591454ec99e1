"""Scenes and their labels, brought onto the same grids and one legend."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from rsmap.choices import DEFAULT_MODEL
from rsmap.errors import LabelError, OptionError
from rsmap.job import Job, plan_job
from rsmap.labels import read_labels
from rsmap.labels.legend_file import read_legend
from rsmap.labels.raster import ClassRaster
from rsmap.labels.vector import ClassLayer, PlacedLabels
from rsmap.legend import colours_for, name_key, natural_order
from rsmap.options import Options
from rsmap.scene import Needs, Scene, open_scene
from rsmap.teaching.bands import every_band, sample_values, scaling_for, separate_scenes
from rsmap.teaching.sites import Source
from rsmap.weights import registry
from rsmap.weights.file import Weights
from rsmap.weights.info import LandClass, Taught

log = logging.getLogger(__name__)

MOST_ENLARGED = 3
MOST_CLASSES = 100


def plan_jobs(
    source: Any, options: Options, ground_size: float | None
) -> tuple[list[Job], Weights, np.ndarray]:
    """A job for each scene, the weights to start from, and a sample of the scenes' values.

    The jobs' weights have the new bands and ground size, and not yet the new classes.
    """
    sources = separate_scenes(source, options)
    needs = every_band(sources[0], options)
    first = open_scene(sources[0], options, math.inf, needs)
    start, pixel = _start_for(first, options), float(np.prod(first.grid.ground_size) ** 0.5)
    checks = Needs(
        needs.bands,
        needs.raw,
        scaling_for(sample_values([first], needs.bands), first, start.info.scaling),
    )
    scenes = [
        first,
        *(open_scene(s, options, pixel * registry.MAX_ENLARGEMENT, checks) for s in sources[1:]),
    ]
    if other := next(
        (
            scene
            for scene in scenes
            if scene.units != first.units or not set(needs.bands) <= set(scene.roles)
        ),
        None,
    ):
        raise LabelError(f"{other.name} has other bands or units than {first.name}. See --bands.")
    values = sample_values(scenes, needs.bands)
    # The network sees the ground at the size that it knows, as nearly as the scene allows.
    times = start.info.ground_size / pixel
    times = max(times, 1 / MOST_ENLARGED) if times < 1 else 1 if times < 3 else min(times // 1, 8)
    size = ground_size or pixel * times
    if not pixel / registry.MAX_ENLARGEMENT <= size <= 32 * pixel:
        raise OptionError(
            f"--ground-size must be from {pixel / 4:.3g} to {32 * pixel:.3g} m for this scene."
        )
    taught = Taught(colours=start.info.scaling, start_outputs=start.info.outputs, pixel_size=pixel)
    changes = {
        "bands": needs.bands,
        "optional_bands": (),
        "scaling": scaling_for(values, first, start.info.scaling),
        "ground_size": float(f"{size:.6g}"),
        "cloud_output": start.info.cloud_output and first.units == start.info.scaling.units,
        "temperature": 1.0,
        "taught": taught,
    }
    draft = replace(start, info=start.info.model_copy(update=changes))
    jobs = [plan_job(scene, draft, replace(options, block_size=1)) for scene in scenes]
    log.info("Teaching %s from the bands %s.", start.path.stem, ", ".join(needs.bands))
    if jobs[0].factor > 1:
        log.warning(
            "The map's pixels will be %.3g m. For the scene's own, pass --ground-size %.3g.",
            pixel * jobs[0].factor,
            pixel,
        )
    return jobs, start, values


def _start_for(scene: Scene, options: Options) -> Weights:
    if options.weights:
        start = registry.find_weights(options.weights, options.model)
    else:
        shipped = registry.shipped_weights(options.model or DEFAULT_MODEL)
        suited = registry.suited_to(max(scene.grid.ground_size), scene.is_picture)[0]
        start = registry.find_weights(
            suited if suited in shipped else next(iter(shipped), suited), options.model
        )
    if start.info.head != "dense" or start.info.taught or len(start.info.bands) != 3:
        raise OptionError(
            f"--start {start.path.name} needs a dense head on three bands, as shipped weights have."
        )
    return start


def place_labels(
    jobs: Sequence[Job],
    labels: Sequence[Any],
    field: str | None,
    legend: str | Path | None,
    crs: str | None,
) -> tuple[list[Source], list[LandClass]]:
    """`labels` has one source for all the scenes, or one for each."""
    if len(labels) not in (1, len(jobs)):
        raise OptionError(f"Give --labels once, or once for each of the {len(jobs)} scenes.")
    read: list[ClassRaster | ClassLayer] = []
    for number, job in enumerate(jobs):
        is_shared = number >= len(labels) and isinstance(read[0], ClassLayer)
        source = labels[number % len(labels)]
        read.append(
            read[0] if is_shared else read_labels("--labels", source, job.grid, field, legend, crs)
        )
    classes = _one_legend([own.classes for own in read], legend)
    code_of = {name_key(land.name): code for code, land in enumerate(classes, 1)}
    sources, used = [], defaultdict[int, set[int]](set)
    for number, (job, own) in enumerate(zip(jobs, read, strict=True)):
        placed = own.on(job.grid) if isinstance(own, ClassLayer) else own
        if isinstance(placed, PlacedLabels):
            used[number % len(labels)].update(placed.owners.tolist())
        sources.append(
            Source(job, placed, np.array([0, *(code_of[name_key(c.name)] for c in own.classes)]))
        )
    for number, owners in used.items():
        if not owners:
            raise LabelError(f"{read[number].name} lies off the scene. Check its CRS.")
        cast(ClassLayer, read[number]).note_all_but(list(owners), "off the scene")
    return sources, classes


def _one_legend(
    legends: Sequence[Sequence[LandClass]], given: str | Path | None
) -> list[LandClass]:
    classes = {name_key(land.name): land for legend in reversed(legends) for land in legend}
    if len(classes) > MOST_CLASSES:
        raise LabelError(
            f"The labels have {len(classes)} classes; the most is {MOST_CLASSES}. Check --field."
        )
    if whole := next((legend for legend in legends if len(legend) == len(classes)), None):
        return list(whole)
    listed = [name_key(entry.name) for entry in read_legend(Path(given))] if given else []
    order = sorted(classes, key=listed.index) if given else sorted(classes, key=natural_order)
    # Colours were chosen for each legend alone, and may now repeat.
    names = [classes[key].name for key in order]
    colours = [classes[key].colour for key in order]
    colours = colours if len(set(colours)) == len(colours) else colours_for(names)
    return [
        LandClass(name=name, colour=colour) for name, colour in zip(names, colours, strict=True)
    ]
