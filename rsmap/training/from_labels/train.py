"""`rsmap.teach`: scenes and labels in, one weights file out."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rsmap.analysis.confusion import Confusion
from rsmap.core.choices import Progress
from rsmap.core.errors import LabelError, OptionError
from rsmap.core.legend import LandClass
from rsmap.core.options import Options
from rsmap.io.publish import check_free, check_not_input, input_files
from rsmap.io.signatures import is_weights
from rsmap.models.weights.colour_range import envelope_of
from rsmap.models.weights.file import ENVELOPE, write_weights
from rsmap.models.weights.info import FORMAT_VERSION, Provenance
from rsmap.runtime.devices import choose_device
from rsmap.training.from_labels.fine_tune import Tuning
from rsmap.training.from_labels.fit import TrainingSet, fit
from rsmap.training.from_labels.heads import class_priors
from rsmap.training.from_labels.scene_labels import place_labels
from rsmap.training.from_labels.sites import Site, find_sites
from rsmap.training.from_labels.starting_point import plan_jobs

log = logging.getLogger(__name__)

SMALLEST_PIXELS = 4
"""The default minimum mapping unit."""
LIMIT = "They know only the classes that were labelled, as those looked in the training scenes."


def teach(
    scene: Any,
    labels: Any,
    output: str | os.PathLike[str],
    *,
    field: str | None = None,
    legend: str | Path | None = None,
    crs: str | None = None,
    steps: int = 0,
    ground_size: float | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = lambda *_: None,
    **options: Any,
) -> Confusion:
    """Write weights for the classes of `labels`, and return their counts on held-out ground.

    `scene` may be a list of scenes, and `labels` a list with one for each. `steps` fine-tunes the
    network after the quick fit. Other options are those of `rsmap.classify` that say how to read a
    scene, and `model` or `weights` to start from.
    """
    if steps < 0 or seed < 0:
        raise OptionError("--steps and --seed must be 0 or more.")
    if any(options.get(name) is not None for name in ("aoi", "mask")):
        options["crs"] = crs
    checked, path = Options(**options), Path(output)
    checkpoint = path.with_name(path.name + ".checkpoint")
    tuning = Tuning(steps, seed, choose_device(checked.device), checkpoint)
    inputs = input_files(scene, labels, legend, checked.mask, checked.aoi, checked.weights)
    check_free(path, is_weights, overwrite, inputs)
    jobs, start, values = plan_jobs(scene, checked, ground_size)
    check_not_input(path, [start.path])
    given = list(labels) if isinstance(labels, list | tuple) else [labels]
    sources, classes = place_labels(jobs, given, field, legend, crs)
    found = find_sites(sources, len(classes), np.random.default_rng(seed))
    sites, classes, totals = _usable(*found, classes)
    draft = jobs[0].info.model_copy(update={"classes": tuple(classes)})
    training = TrainingSet(start, draft, values, sites, class_priors(totals))
    info, tensors, validated = fit(training, tuning, progress)

    names, area = tuple(land.name for land in classes), jobs[0].grid.pixel_area
    codes = training.joined(lambda site: site.labels)
    _note_lost(Confusion.of(names, codes, validated.fitted))
    # Each class was thinned to about the same count, and now weighs as it was labelled again.
    counts = Confusion.of(names, validated.true, validated.found).counts
    confusion = Confusion(names, (counts.T * totals / np.bincount(codes)).T.round().astype(int))
    fitted: dict[str, Any] = {
        "pixel_size": area**0.5,
        "temperature": round(validated.temperature, 3),
    }
    if checked.bands and not jobs[0].scene.names_bands:
        fitted["given_bands"] = str(checked.bands)
    changes = {
        "format_version": FORMAT_VERSION,
        "from_labels": info.from_labels and info.from_labels.model_copy(update=fitted),
        "limits": (LIMIT,),
        "min_area": round((SMALLEST_PIXELS - 0.5) * area / 1e4, 8),
        "training": Provenance(
            data=f"Labels on {', '.join(job.scene.stem for job in jobs)}",
            terms=f"Builds on {start.path.name}. {start.info.training.terms}".strip(),
            resolution=area**0.5,
            split={"seed": seed, "steps": steps},
        ),
        "scores": {"validation_accuracy": round(confusion.overall, 4)} if counts.any() else {},
    }
    tensors[ENVELOPE] = envelope_of(site.chip for site in sites)
    check_free(path, is_weights, overwrite, inputs)  # a long run gives others time to write here
    write_weights(path, info.model_copy(update=changes), tensors)
    if steps:
        checkpoint.unlink()
    return confusion


def _note_lost(own: Confusion) -> None:
    for name, row, kept in zip(own.names, own.counts, own.by_class()["recall"], strict=True):
        if kept < 0.5:
            log.warning(
                "Only %.0f%% of the ground labelled %s maps as it; most looks like %s. Label more "
                "of it, or merge the two.",
                100 * kept,
                name,
                own.names[np.where(np.array(own.names) == name, -1, row).argmax()],
            )


def _usable(
    sites: list[Site], totals: np.ndarray, classes: list[LandClass]
) -> tuple[list[Site], list[LandClass], np.ndarray]:
    """Without the classes that have no pixel to learn from. Returns their totals too."""
    present = np.unique(np.concatenate([np.empty(0, int), *(site.labels for site in sites)]))
    kept = [classes[code] for code in present]
    if len(kept) < 2:
        names = "".join(f", {land.name}" for land in kept)
        raise LabelError(
            f"Training needs two classes or more on clear ground, and has {len(kept)}{names}."
        )
    if lost := [land.name for land in classes if land not in kept]:
        log.warning("Classes with no usable pixel, left out of the legend: %s.", ", ".join(lost))
    sites = [replace(site, labels=np.searchsorted(present, site.labels)) for site in sites]
    return sites, kept, totals[present]
