"""Labels brought onto their scenes' grids, under one legend."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from rsmap.core.errors import LabelError, OptionError
from rsmap.core.legend import LandClass, name_key
from rsmap.inference.job import Job
from rsmap.labels import read_labels
from rsmap.labels.class_layer import ClassLayer, PlacedLabels
from rsmap.labels.class_raster import ClassRaster
from rsmap.labels.classes import joined_legend
from rsmap.labels.legend_file import read_legend
from rsmap.training.from_labels.sites import Source

MOST_CLASSES = 100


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
    given = read_legend(Path(legend)) if legend else []
    classes = joined_legend([own.classes for own in read], given)
    if len(classes) > MOST_CLASSES:
        raise LabelError(
            f"The labels have {len(classes)} classes; the most is {MOST_CLASSES}. Check --field."
        )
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
