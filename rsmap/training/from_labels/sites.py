"""The labelled ground of some scenes: chips for the network, and pixels to learn from."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from rsmap.core.chips import Axis, Index
from rsmap.core.choices import CELL, CHIP
from rsmap.core.grid import Box
from rsmap.inference.cut import cut_chips, read_pixels
from rsmap.inference.job import Job
from rsmap.inference.spectral_head import halo, standardised
from rsmap.labels.class_layer import CONFLICT, PlacedLabels
from rsmap.labels.class_raster import ClassRaster
from rsmap.scene.piece import VALID
from rsmap.scene.vector_layers import transformer

log = logging.getLogger(__name__)

MOST_SITES = 200
PIXELS_A_CLASS = 3000
FAR_AWAY = 1e8
"""Pixels to a scene that has no place in the first one's CRS."""


class Source(NamedTuple):
    job: Job
    labels: ClassRaster | PlacedLabels
    codes: np.ndarray
    """From the labels' own codes to those of the whole legend."""


@dataclass(frozen=True)
class Site:
    """One chip, and the labelled pixels that are nearer its middle than any other chip's."""

    chip: np.ndarray
    spectra: np.ndarray
    """Standardised bands around the labelled pixels, on the map's grid."""
    valid: np.ndarray
    pixels: np.ndarray
    """(n, 2): rows and columns in `spectra`."""
    cells: np.ndarray
    """(n, 2): where they lie in the chip, counted in cells."""
    labels: np.ndarray
    """From 0."""
    ground: np.ndarray
    """(n, 2): where they lie in the first scene's pixels, so that scenes which overlap agree."""
    features: np.ndarray
    """(n, 4): the bounds, in those pixels, of the polygon that each is in, or of itself."""


def find_sites(
    sources: Sequence[Source], classes: int, rng: np.random.Generator
) -> tuple[list[Site], np.ndarray]:
    """The sites, and how many labelled pixels each class has in all."""
    counts = {(n, chip): c for n, s in enumerate(sources) for chip, c in _count(s, classes).items()}
    totals = sum(counts.values(), np.zeros(classes + 1, int))
    if conflicts := totals[classes]:
        log.warning("Pixels that have labels of two classes, left out: %d.", conflicts)
    chosen = _choose(rng, {key: own[:classes] for key, own in counts.items()}, totals[:classes])
    if len(chosen) < len(counts):
        log.info("Learning from %d of the %d chips that have labels.", len(chosen), len(counts))
    read = sum((counts[key] for key in chosen), 0 * totals)[:classes]
    shares, hidden, sites = PIXELS_A_CLASS / np.maximum(read, 1), np.zeros(classes, int), []
    for number, chip in chosen:
        if site := _read_site(rng, sources[number], sources[0].job, chip, shares, hidden):
            sites.append(site)
    if hidden.any():
        log.warning("Labelled pixels on nodata or under a mask, left out: %d.", hidden.sum())
    return sites, totals[:classes] * (1 - hidden / np.maximum(read, 1))


def _nearest_chip(axis: Axis, pixels: np.ndarray) -> np.ndarray:
    places = ((pixels + 0.5) / axis.scale - axis.overlap / 2) // axis.stride
    return places.clip(0, axis.chips - 1).astype(int)


def _count(source: Source, classes: int) -> dict[Index, np.ndarray]:
    """For each chip that has labels: its pixels of each class, then those in conflict."""
    plan, counts = source.job.plan, dict[Index, np.ndarray]()
    for box in source.labels.tiles():
        codes = source.labels.read(box)
        rows = _nearest_chip(plan.rows, np.arange(box.top, box.bottom))
        columns = _nearest_chip(plan.columns, np.arange(box.left, box.right))
        for i in np.unique(rows[codes.any(1)]).tolist():
            band = codes[rows == i]
            for j in np.unique(columns[band.any(0)]).tolist():
                own = np.bincount(band[:, columns == j].ravel(), minlength=CONFLICT + 1)
                found = np.bincount(source.codes, own[: len(source.codes)], classes + 1)[1:]
                counts[i, j] = counts.get((i, j), 0) + np.append(found, own[CONFLICT]).astype(int)
    return counts


def _choose(
    rng: np.random.Generator, counts: dict[tuple[int, Index], np.ndarray], totals: np.ndarray
) -> list[tuple[int, Index]]:
    """Up to MOST_SITES chips, for each class in turn, so that no rare class is passed over."""
    keys, chosen = list(counts), dict[int, None]()
    if not keys:
        return []
    table = np.array(list(counts.values()))
    queues = [rng.permutation(np.flatnonzero(table[:, c])).tolist() for c in np.argsort(totals)]
    while len(chosen) < MOST_SITES and any(queues):
        chosen |= dict.fromkeys(queue.pop() for queue in queues if queue)
    return sorted(keys[place] for place in list(chosen)[:MOST_SITES])


def _read_site(
    rng: np.random.Generator,
    source: Source,
    first: Job,
    chip: Index,
    shares: np.ndarray,
    hidden: np.ndarray,
) -> Site | None:
    """Keeps each class's share of its pixels, and adds those without data to `hidden`."""
    job, axes = source.job, (source.job.plan.rows, source.job.plan.columns)
    spans = []
    for axis, place in zip(axes, chip, strict=True):
        start = int(place * axis.stride * axis.scale)
        near = np.arange(start, min(axis.pixels, start + int(CHIP * axis.scale) + 2))
        own = near[_nearest_chip(axis, near) == place]
        spans.append(range(own[0], own[-1] + 1))
    home = Box.of(*spans)
    codes = source.labels.read(home)
    pixels = np.argwhere((codes > 0) & (codes != CONFLICT))
    labels = source.codes[codes[*pixels.T]] - 1
    if not len(pixels := pixels + home[:2]):
        return None
    bounds = Box(*pixels.min(0).tolist(), *(pixels.max(0) + 1).tolist())
    window = bounds.grow(halo()).clip(job.grid.box)
    values, state = read_pixels(job, window)
    valid = state == VALID
    clear = valid[*(pixels - window[:2]).T]
    labelled, usable = (np.bincount(x, minlength=len(shares)) for x in (labels, labels[clear]))
    hidden += labelled - usable
    kept = clear & (rng.random(len(labels)) < (shares * labelled / np.maximum(usable, 1))[labels])
    if not kept.any():
        return None
    pixels, labels = pixels[kept], labels[kept]
    move = transformer(job.scene.name, job.grid.crs, first.grid.crs)

    def on_first(columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        x, y = job.grid.to_xy(columns, rows)
        moved = move.transform(x, y)
        if np.isfinite(moved).all():
            return np.column_stack(first.grid.to_pixels(*moved))
        return np.column_stack([columns, rows]) + FAR_AWAY

    ground = on_first(*(pixels[:, ::-1] + 0.5).T)
    features = np.tile(ground, 2)
    if isinstance(source.labels, PlacedLabels):
        corners = shapely.bounds(source.labels.parts_at(home)[*(pixels - home[:2]).T]).T
        features = np.hstack([on_first(*corners[:2]), on_first(*corners[2:])])
    corner = np.multiply(chip, [axis.stride for axis in axes])
    cells = ((pixels + 0.5) / [axis.scale for axis in axes] - corner) / CELL
    spectra = standardised(values, job.info.scaling).astype(np.float16)
    return Site(
        cut_chips(job, chip).chips[0],
        spectra,
        valid,
        pixels - window[:2],
        cells,
        labels,
        ground,
        features,
    )
