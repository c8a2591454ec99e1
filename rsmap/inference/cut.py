"""Reading a block once, and cutting it into the chips that the weights take."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from rsmap.core.chips import Index, Taps
from rsmap.core.choices import NODATA, OUTSIDE_AOI
from rsmap.core.gaps import bounding, fill_gaps
from rsmap.core.grid import Box
from rsmap.core.scaling import as_rgb_image, fine_levels, grey_levels, in_units_of
from rsmap.inference.job import Job
from rsmap.inference.ndwi import REFLECTANCE, RGB_IMAGE, STEPS, water_evidence
from rsmap.inference.observation import CLEAR, spectral_signs
from rsmap.inference.overview import Thumbnail, thumbnail_of
from rsmap.inference.resample import resample, taps_matrix
from rsmap.scene.piece import VALID, Pixels

NO_EVIDENCE = STEPS + 1
"""The flag of a valid pixel of which near infrared says nothing."""
STRIP_ROWS = 128
"""Rows worked on at once, so that intermediate arrays stay in the processor's cache."""
NO_SIGNS = np.empty((0, 0), np.uint8)


class CutBlock(NamedTuple):
    flags: np.ndarray
    places: Sequence[Index] = ()
    chips: Sequence[np.ndarray] = ()
    """Levels of the chips that hold data."""
    real: Sequence[np.ndarray] = ()
    """Where each holds the scene's own ground."""
    thumbnail: Thumbnail | None = None
    signs: np.ndarray = NO_SIGNS


def cut_chips(job: Job, block: Index) -> CutBlock:
    core, wanted = job.plan.core(block), job.wanted_chips(block)
    if not wanted.any():
        return CutBlock(np.full(core.shape, OUTSIDE_AOI, np.uint8))
    cut = bounding(wanted)
    rows, columns = (chips[part] for chips, part in zip(job.plan.chips_of(block), cut, strict=True))
    wanted = wanted[cut]
    down, across = job.plan.rows.to_network(rows), job.plan.columns.to_network(columns)
    box = Box.of(down.span, across.span)
    pixels = read_pixels(job, box)
    flags = _flags(job, pixels, box, core)
    if not (pixels.state == VALID).any():
        return CutBlock(flags)

    levels, valid = _network_image(job, pixels, box, down, across)
    thumbnail = _thumbnail(job, pixels, box, core)
    signs = _signs(job, pixels, box, core) if job.observes else NO_SIGNS
    del pixels
    real = valid.copy()  # leaves out the mirror image past the scene's end
    real[job.plan.rows.network_pixels(rows) >= job.plan.rows.length] = False
    real[:, job.plan.columns.network_pixels(columns) >= job.plan.columns.length] = False
    cuts, side = {}, job.info.chip
    for i, j in np.argwhere(wanted).tolist():
        top, left = i * job.plan.rows.stride, j * job.plan.columns.stride
        cut = np.s_[top : top + side, left : left + side]
        if real[cut].any():
            cuts[rows[i], columns[j]] = cut
    chips = [fill_gaps(levels[:, *cut], valid[cut]) for cut in cuts.values()]
    grounds = [real[cut] for cut in cuts.values()]
    return CutBlock(flags, list(cuts), chips, grounds, thumbnail, signs)


def read_pixels(job: Job, box: Box) -> Pixels:
    stored = job.scene.read(job.bands, job.upright.stored_box(box), job.factor)
    pixels = Pixels(*map(job.upright.from_stored, stored))
    if job.mask is not None:
        pixels.state[job.mask.cover(box)] = NODATA
    return pixels


def _flags(job: Job, pixels: Pixels, box: Box, core: Box) -> np.ndarray:
    flags = np.full(core.shape, OUTSIDE_AOI, np.uint8)
    for strip in core.clip(box).split(STRIP_ROWS, box.shape[1]):
        at, out = strip.within(box), flags[strip.within(core)]
        valid = pixels.state[at] == VALID
        out[:] = NO_EVIDENCE
        if job.uses_ndwi and valid.any():
            green, nir = pixels.values[job.info.bands.index("green")], pixels.values[-1]
            limits = RGB_IMAGE if job.scene.is_rgb_image else REFLECTANCE
            out[:] = water_evidence(green[at], nir[at], limits) + NO_EVIDENCE
        np.copyto(out, pixels.state[at], where=~valid)
    if job.aoi is not None and not core.empty:
        flags[~job.aoi.cover(core)] = OUTSIDE_AOI
    return flags


def _signs(job: Job, pixels: Pixels, box: Box, core: Box) -> np.ndarray:
    signs = np.full(core.shape, CLEAR, np.uint8)
    if job.scene.units == "reflectance" and {"red", "blue"} <= set(job.bands):
        for strip in core.clip(box).split(STRIP_ROWS, box.shape[1]):
            bands = dict(zip(job.bands, pixels.values[:, *strip.within(box)], strict=True))
            signs[strip.within(core)] = spectral_signs(bands, job.options.clouds == "auto")
    return signs


def _thumbnail(job: Job, pixels: Pixels, box: Box, core: Box) -> Thumbnail:
    """Red, green and blue for the eye. Bands that are not colours show as they come."""
    part, scaling = core.clip(box), job.info.scaling
    planes = pixels.values[: len(job.info.bands), *part.within(box)]
    place, values = thumbnail_of(planes, part, job.frame)
    if scaling.raw and values.size:
        return Thumbnail(place, grey_levels(values, scaling)[np.arange(3) % len(values)])
    colours = values[:3] if job.scene.is_rgb_image else as_rgb_image(values[:3])
    return Thumbnail(place, (255 * colours.clip(0, 1)).astype(np.uint8))


def _network_image(
    job: Job, pixels: Pixels, box: Box, down: Taps, across: Taps
) -> tuple[np.ndarray, np.ndarray]:
    """Levels on the network's grid, and which of them are valid."""
    valid, scaling = pixels.state == VALID, job.info.scaling
    places = [job.info.inputs.index(band) for band in job.bands if band in job.info.inputs]
    planes = in_units_of(pixels.values[: len(places)], job.scene.units, scaling)
    if job.plan.rows.scale == job.plan.columns.scale == 1:
        mirror = down.places[:, 0] - box.top, across.places[:, 0] - box.left
        levels = _levels(job, places, planes, valid.shape)
        return _take(levels, *mirror), _take(valid, *mirror)
    matrices = taps_matrix(down, box.top, box.shape[0]), taps_matrix(across, box.left, box.shape[1])
    share = resample(valid.astype(np.float32), *matrices)
    valid_share = np.maximum(share, 0.05)
    resampled = (resample(plane * valid, *matrices) / valid_share for plane in planes)
    return _levels(job, places, resampled, share.shape), share >= 0.05


def _levels(
    job: Job, places: list[int], planes: Iterable[np.ndarray], shape: tuple[int, ...]
) -> np.ndarray:
    """Each plane goes to its place among the network's inputs. The scene lacks the others."""
    if job.info.scaling.bits == 8:
        return grey_levels(planes, job.info.scaling)
    levels = np.zeros((len(job.info.inputs), *shape), np.int16)
    for place, plane in zip(places, planes, strict=True):
        levels[place] = fine_levels(plane, place, job.info.scaling)
    return levels


def _take(image: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    for axis, places in ((-2, rows), (-1, columns)):
        if not np.array_equal(places, np.arange(image.shape[axis])):
            image = image.take(places, axis)
    return image
