"""Everything that is decided before any work: the scene, its weights and where the chips lie."""

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from rsmap.core.chips import Axis, ChipPlan, Index, PixelAxis
from rsmap.core.choices import CHIP
from rsmap.core.class_groups import Grouping
from rsmap.core.errors import SceneError, UnsuitedError
from rsmap.core.grid import Box, Grid, Upright
from rsmap.core.legend import LandClass, legend_of
from rsmap.core.options import Options
from rsmap.inference.as_trained import open_as_trained
from rsmap.labels.reclass import read_reclass
from rsmap.models.weights import registry
from rsmap.models.weights.file import Weights
from rsmap.models.weights.info import WeightsInfo
from rsmap.runtime import Network
from rsmap.runtime.devices import choose_device
from rsmap.scene import Needs, Scene, open_scene
from rsmap.scene.aoi import RasterMask, Shapes, read_aoi, read_mask
from rsmap.scene.optional_bands import OPTIONAL_BANDS
from rsmap.scene.product import Finding

DEFAULT_OVERLAP = 32
"""In pixels of the encoder, which sees every chip as 224 of them."""
BLOCK_SIDE = 8 * CHIP
"""The most network pixels along the side of a default block."""
BLOCK_PIXELS = 2400
"""The most map pixels along the side of a default block."""
SIMPLIFY_PIXELS = 2.0
COARSEST_RGB_IMAGE = 12.0
SNOW_CLASS = "snow_ice"
"""Weights that have it map snow, whatever a product's mask says."""


@dataclass(frozen=True)
class Job:
    """The pipeline works north up, on `upright.grid`; the map is written on `upright.stored`."""

    scene: Scene
    network: Network
    options: Options
    factor: int
    """Scene pixels along the side of a map pixel."""
    upright: Upright
    plan: ChipPlan
    per_chip: bool
    aoi: Shapes | None
    mask: Shapes | RasterMask | None
    weights_reason: str
    grouping: Grouping
    observes: bool = False
    """Its blocks keep what a composite needs."""

    @property
    def info(self) -> WeightsInfo:
        return self.network.weights.info

    @property
    def classes(self) -> tuple[LandClass, ...]:
        """The map's, which `--reclass` makes other than the weights'."""
        return self.grouping.classes

    @cached_property
    def legend(self) -> dict[int, LandClass]:
        return legend_of(self.classes)

    @property
    def grid(self) -> Grid:
        return self.upright.grid

    @property
    def uses_nir(self) -> bool:
        return "nir" in self.bands

    @property
    def uses_ndwi(self) -> bool:
        return self.uses_nir and "nir" not in self.info.inputs

    @cached_property
    def bands(self) -> list[str]:
        """Those to read: all that the weights need, then the optional ones that the scene has."""
        for_ndwi = () if self.per_chip else self.info.optional_bands
        wanted = dict.fromkeys((*self.info.inputs, *for_ndwi))
        return [band for band in wanted if band in self.scene.roles]

    @property
    def finds_cloud(self) -> bool:
        return self.info.cloud_output and self.options.clouds == "auto"

    @property
    def min_area(self) -> float:
        return self.info.min_area if self.options.min_area is None else self.options.min_area

    @property
    def simplify(self) -> float:
        return simplify_metres(self.options.simplify, self.grid)

    @cached_property
    def frame(self) -> Box:
        """The part of the map that previews show."""
        return self.grid.box if self.aoi is None else self.aoi.bounds().grow(1).clip(self.grid.box)

    def wanted_chips(self, block: Index) -> np.ndarray:
        """Which of a block's chips bear on the area of interest."""
        shape = tuple(map(len, self.plan.chips_of(block)))
        if self.aoi is None:
            return np.ones(shape, bool)
        return self.aoi.touch(self.plan.reaches(block)).reshape(shape)

    @cached_property
    def chip_counts(self) -> dict[Index, int]:
        return {block: int(self.wanted_chips(block).sum()) for block in self.plan.blocks}

    def findings(self) -> list[Finding]:
        info, plan = self.info, self.plan
        weights = f"{self.network.weights.path.stem} ({len(info.classes)} classes)"
        size = info.resolution_for(max(self.scene.grid.resolution))
        how = f"{info.chip} pixels of {size:.3g} m, overlapping by {plan.rows.overlap}"
        if (plan.rows.scale, plan.columns.scale, self.factor) != (1, 1, 1):
            how += ", resampled"
        found = [
            *self.scene.findings,
            Finding("weights", weights, self.weights_reason),
            Finding("chips", f"{sum(self.chip_counts.values()):,}", how),
        ]
        if self.options.reclass is not None:
            found.append(Finding("legend", self.grouping.described(info.classes), "--reclass"))
        if self.factor > 1:
            pixel = f"{self.factor} x {self.factor} scene pixels"
            found.append(Finding("map pixel", pixel, "the scene is much finer than the weights"))
        return found


def simplify_metres(given: float | None, grid: Grid) -> float:
    """The polygons' tolerance."""
    return SIMPLIFY_PIXELS * grid.pixel_area**0.5 if given is None else given


def open_for_mapping(source: Any, options: Options) -> tuple[Scene, Weights | None]:
    """The scene, and the weights if the user named them."""
    if not options.scheduler and options.device != "auto":
        choose_device(options.device)
    weights = registry.find_weights(options.weights, options.model) if options.weights else None
    info = weights.info if weights else None
    size = (
        max(info.resolution, info.training.resolution or 0) if info else registry.COARSEST_SHIPPED
    )
    coarsest = (info and info.coarsest) or size * registry.MAX_ENLARGEMENT
    needs = _needs_of(info) if info else Needs(optional=OPTIONAL_BANDS)
    open_with = partial(open_scene, source, coarsest=coarsest, needs=needs)
    if weights is None:
        return open_with(options), None
    return open_as_trained(source, options, weights, open_with), weights


def _needs_of(info: WeightsInfo) -> Needs:
    optional = tuple(dict.fromkeys(("nir", *info.optional_bands)))
    return Needs(info.bands, info.scaling.raw, info.scaling, optional)


def plan_job(scene: Scene, weights: Weights | None, options: Options) -> Job:
    pixel_size = max(scene.grid.resolution)
    reason = "--weights"
    if weights is None:
        name, reason = registry.suited_to(pixel_size, scene.is_rgb_image, options.model)
        weights = registry.find_weights(name, options.model)
    info = weights.info
    _check_suits(scene, weights, options)
    if info.head == "pixel" and SNOW_CLASS in info.class_names:
        scene = replace(scene, pieces=tuple(replace(p, mask_snow=False) for p in scene.pieces))

    size = info.resolution_for(pixel_size)
    factor = int(size / pixel_size * 1.02)
    factor = factor if factor >= 3 else 1
    upright = Upright.of(scene.grid.coarsened(factor))
    per_chip = options.per_chip or (info.head == "chip" and not options.overlap)
    overlap = DEFAULT_OVERLAP * info.chip // CHIP if options.overlap is None else options.overlap
    block = _block_shape(scene, upright, size, info.chip, options)
    axis = partial(PixelAxis, chip=info.chip) if info.stride == 1 else Axis
    return Job(
        scene,
        Network(weights, options.device, options.precision, options.workers, options.batch_size),
        replace(options, aoi=None, mask=None, crs=None),  # the layers themselves need not travel
        factor,
        upright,
        ChipPlan.of(upright.grid, size, 0 if per_chip else overlap, block, axis),
        per_chip,
        aoi=None if options.aoi is None else read_aoi(options.aoi, upright.grid, options.crs),
        mask=None if options.mask is None else read_mask(options.mask, upright.grid, options.crs),
        weights_reason=reason,
        grouping=grouping_for(info, options),
    )


def grouping_for(info: WeightsInfo, options: Options) -> Grouping:
    def shipped_names() -> list[str]:
        shipped = registry.shipped_weights(info.model).values()
        return [name for own in shipped for name in own.info.class_names]

    if options.reclass is None:
        return Grouping(info.classes)
    return read_reclass(options.reclass).grouping(info.classes, cache(shipped_names))


def _check_suits(scene: Scene, weights: Weights, options: Options) -> None:
    name = weights.path.stem
    if missing := [band for band in weights.info.bands if band not in scene.roles]:
        raise SceneError(
            f"{name} needs a {missing[0]} band, which {scene.name} lacks. See --bands."
        )
    scaling = weights.info.scaling
    units = scaling.units
    # Coarser 8-bit files are as often Landsat's raw counts as they are RGB images.
    if scaling.any_stretch and (
        not scene.is_rgb_image or max(scene.grid.resolution) < COARSEST_RGB_IMAGE
    ):
        return
    if scene.is_rgb_image and units == "reflectance":
        raise SceneError(
            f"{scene.name} is an 8-bit RGB image with an unknown stretch, and {name} needs "
            "reflectance. Give the original bands, or pass --scale with the reflectance of one "
            "grey level: 0.0014 for a Sentinel-2 Level-1C TCI, 0.00157 for the usual gain of 2.5."
        )
    if scene.units == "reflectance" and units == "8-bit":
        raise UnsuitedError(
            f"{name} takes 8-bit RGB images, and {scene.name} holds reflectance. Change --weights."
        )


def _block_shape(scene: Scene, upright: Upright, size: float, chip: int, options: Options) -> Index:
    """Chips down and across a block. A file in strips is read in blocks that are wide and low."""
    chip_pixels = chip * size / np.prod(upright.grid.resolution) ** 0.5
    side = options.block_size or int(np.clip(BLOCK_PIXELS // chip_pixels, 1, BLOCK_SIDE // chip))
    if not scene.striped or upright.transposed:
        return side, side
    rows = max(1, side // 4)
    return rows, side * side // rows
