"""A map against a reference: its accuracy and, from a probability sample, its true areas."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from rsmap.analysis.accuracy_report import Assessment, counted, estimated
from rsmap.analysis.confusion import Confusion
from rsmap.analysis.estimates import Sample
from rsmap.analysis.map_pages import MapPages
from rsmap.analysis.sample_design import first_at_each_place, recorded_design
from rsmap.core.errors import LabelError, OptionError
from rsmap.core.grid import Box
from rsmap.core.regions import Runs
from rsmap.io.publish import input_files
from rsmap.io.urls import file_name
from rsmap.labels import read_labels
from rsmap.labels.class_layer import CONFLICT, ClassLayer, PlacedLabels
from rsmap.labels.class_raster import TILE, ClassRaster, open_classes
from rsmap.labels.matching import Match, Matching, Side, match_legends, pairs_of
from rsmap.scene.aoi import read_mask

log = logging.getLogger(__name__)


def assess(
    land_map: str | os.PathLike[str],
    reference: Any,
    *,
    field: str | None = None,
    legend: str | Path | None = None,
    match: Match = None,
    crs: str | None = None,
    exclude: Any = None,
    probability_sample: bool = False,
) -> Assessment:
    """Compare a map with points, polygons, a raster or a table.

    The arguments are the options of `rsmap assess`. Points from `rsmap sample` are known to be a
    probability sample.
    """
    mapped = open_classes(land_map)
    paired = {other.strip() for _, other, _ in pairs_of(match, Side.of(mapped))}
    zero_is_class = 0 in mapped.codes or "0" in paired
    labels = read_labels("REFERENCE", reference, mapped.grid, field, legend, crs, zero_is_class)
    matching = match_legends(Side.of(mapped), Side.of(labels), match)
    cover = None if exclude is None else read_mask(exclude, mapped.grid, crs, "--exclude").cover
    about: dict[str, Any] = {
        "inputs": input_files(land_map, reference, legend, match, exclude),
        "reference": file_name(labels.name) if isinstance(reference, str | os.PathLike) else "",
        "pages": MapPages.of(land_map, mapped),
    }
    comparison = _Comparison(mapped, matching, cover)
    if isinstance(labels, ClassLayer):
        placed = labels.on(mapped.grid)
        if not len(placed.parts):
            raise LabelError(
                f"{labels.name} lies off the map. Check its CRS, and which of x and y is which."
            )
        labels.note_all_but(placed.owners, "off the map")
        if not shapely.get_dimensions(placed.parts).any():
            return replace(comparison.at_points(labels, placed, probability_sample), **about)
    if probability_sample:
        raise OptionError(f"--probability-sample needs points, and {labels.name} has areas.")
    found = comparison.over_pixels(placed if isinstance(labels, ClassLayer) else labels)
    return replace(found, **about)


@dataclass(frozen=True)
class _Comparison:
    mapped: ClassRaster
    matching: Matching
    excluded: Callable[[Box], np.ndarray] | None

    def _read(self, box: Box) -> np.ndarray:
        codes = self.mapped.read(box)
        return codes * ~self.excluded(box) if self.excluded else codes

    def _confusion(self, counts: np.ndarray, unit: str) -> Confusion:
        """From counts whose first row and column are for no class."""
        if unmapped := counts[1:, 0].sum():
            log.info("Reference %s where the map has no class or is excluded: %d.", unit, unmapped)
        if not counts[1:, 1:].any():
            raise LabelError(
                f"The reference and {self.mapped.name} have no classified ground in common."
            )
        return Confusion(tuple(land.name for land in self.matching.classes), counts[1:, 1:])

    def _counts(self, true: np.ndarray, found: np.ndarray, times: Any = None) -> np.ndarray:
        side = len(self.matching.classes) + 1
        pairs = self.matching.second[true] * side + self.matching.first[found]
        return np.bincount(pairs, times, side**2).astype(int).reshape(side, side)

    def _mapped_hectares(self) -> np.ndarray:
        count = len(self.matching.classes) + 1
        return np.bincount(self.matching.first[1:], self.mapped.hectares, count)[1:]

    def over_pixels(self, labels: ClassRaster | PlacedLabels) -> Assessment:
        counts, conflicts = self._counts(*np.zeros((2, 0), int)), 0
        for box in labels.tiles():
            runs = Runs.of(labels.read(box), found := self._read(box))
            true = runs.codes
            conflicts += int(runs.lengths[true == CONFLICT].sum())
            known = (true > 0) & (true != CONFLICT)
            counts += self._counts(true[known], found.take(runs.starts[known]), runs.lengths[known])
        if conflicts:
            log.warning("Pixels to which the reference gives two classes, left out: %d.", conflicts)
        return counted(
            self.mapped.stem, self._confusion(counts, "pixels"), "pixels", self._mapped_hectares()
        )

    def at_points(self, labels: ClassLayer, placed: PlacedLabels, is_random: bool) -> Assessment:
        last = np.array(self.mapped.grid.box.shape) - 1
        pixels = np.minimum(shapely.get_coordinates(placed.parts)[:, ::-1].astype(int), last)
        found = on_map = _values_at(self.mapped.read, pixels)
        if self.excluded:
            found = on_map * (_values_at(self.excluded, pixels) == 0)
        design = recorded_design(labels, placed, self.mapped, on_map)
        counts_once = design.is_first if design else np.ones(len(found), bool)
        counts = self._counts(placed.codes[counts_once], found[counts_once])
        facts = (
            self.mapped.stem,
            self._confusion(counts, "points"),
            "points",
            self._mapped_hectares(),
        )
        true = self.matching.second[placed.codes]
        used = (true > 0) & counts_once
        if design:
            strata, hectares = design.strata, design.hectares
        elif is_random:  # a simple random sample is estimated alike, once it is sorted into strata
            repeats = first_at_each_place(placed) != np.arange(len(found))
            labels.layer.warn_of(placed.owners[repeats], "on an earlier one", "counted again")
            strata, used = found.astype(int) - 1, used & (found > 0)
            hectares = dict(
                zip((c.name for c in self.mapped.classes), self.mapped.hectares, strict=True)
            )
        else:
            return counted(*facts)
        sampled, strata = np.unique(strata[used], return_inverse=True)
        areas = np.array(list(hectares.values()))
        for stratum, (name, area) in enumerate(hectares.items()):
            if area and stratum not in sampled:
                log.warning(
                    "No point checks the %.4g ha mapped as %s; the estimates leave them out.",
                    area,
                    name,
                )
        if abs(areas.sum() / self.mapped.hectares.sum() - 1) > 1e-4:
            log.warning(
                "The sample is of %.6g ha, and the map has %.6g. The estimates are of the former.",
                areas.sum(),
                self.mapped.hectares.sum(),
            )
        sample = Sample(strata, areas[sampled])
        return estimated(*facts, sample, true[used], self.matching.first[found[used]])


def _values_at(read: Callable[[Box], np.ndarray], pixels: np.ndarray) -> np.ndarray:
    """At each (row, column), reading a tile at a time."""
    values = np.zeros(len(pixels), np.uint8)
    corners, tile_of = np.unique(pixels // TILE, axis=0, return_inverse=True)
    for tile in range(len(corners)):
        own = pixels[tile_of == tile]
        box = Box(*own.min(0).tolist(), *(own.max(0) + 1).tolist())
        values[tile_of == tile] = read(box)[*(own - own.min(0)).T]
    return values
