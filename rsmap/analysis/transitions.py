"""What became what between two maps, where both are confident."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rsmap.core.choices import LEGEND_TAG
from rsmap.core.errors import LabelError, OptionError
from rsmap.core.grid import Box
from rsmap.core.legend import LandClass
from rsmap.core.regions import Runs
from rsmap.io.publish import input_files, publishing
from rsmap.io.signatures import is_attribute_table, is_map, is_style, starts_with
from rsmap.io.tables import write_table
from rsmap.labels.class_raster import MAP_ENDING, ClassRaster, open_classes
from rsmap.labels.matching import Match, Matching, Side, lacking, match_legends
from rsmap.products.rasters import Tiles, write_map
from rsmap.scene.file_raster import FileRaster

FILES = {
    "change.tif": is_map,
    "change.tif.aux.xml": is_attribute_table,
    "change.qml": is_style,
    "transitions.csv": starts_with(r"code,before,after,status,area_ha\n"),
}
UNCHANGED, UNCERTAIN = 1, 2
PLAIN = {
    UNCHANGED: LandClass(name="no change", colour="#f2f2f2"),
    UNCERTAIN: LandClass(name="uncertain", colour="#c4c4c4"),
}


class Transition(NamedTuple):
    code: int
    """In the map of change."""
    before: str
    after: str
    status: str
    """changed, unchanged, uncertain, or unmapped on one date."""
    area_ha: float


def change(
    before: str | os.PathLike[str],
    after: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    min_confidence: float = 70,
    match: Match = None,
    overwrite: bool = False,
) -> tuple[list[Path], list[Transition]]:
    """Write a from-to map on the grid of `before`, and its table. Returns files and rows."""
    if min_confidence and not 1 <= min_confidence <= 100:
        raise OptionError(f"--min-confidence is in per cent, such as 70, not {min_confidence:g}.")
    first = open_classes(before)
    second = open_classes(after, first.grid)
    matching = match_legends(Side.of(first), Side.of(second), match)
    # A class that the later map could never show would all count as change.
    lost = [matching.classes[c - 1].name for c in np.setdiff1d(matching.first, matching.second)]
    if lost and LEGEND_TAG in second.raster.header.tags:
        raise LabelError(
            f"{lacking(Side.of(first), lost, Side.of(second))} Pass --match '{lost[0]}=CLASS', "
            "where CLASS is the class that means the same."
        )
    pair = _Pair(
        first, second, matching, *(_confident(side, min_confidence) for side in (first, second))
    )
    folder = Path(output or f"{first.stem}_to_{second.stem}_change")
    inputs = input_files(first.raster.url, second.raster.url, match)
    with publishing(folder, FILES, overwrite, inputs) as staging:
        rows = pair.transitions()
        if all(row.status == "unmapped" for row in rows):
            raise LabelError(f"{first.name} and {second.name} have no classified ground in common.")
        legend, hectares = dict(PLAIN), dict.fromkeys(PLAIN, 0.0)
        for row in sorted(row for row in rows if row.code):
            hectares[row.code] = hectares.get(row.code, 0) + row.area_ha
            if row.status == "changed":
                legend[row.code] = _entry(
                    *(matching.classes[c - 1] for c in divmod(row.code, pair.base))
                )
        write_map(staging / "change.tif", "change", first.grid, pair.tiles(), legend, hectares)
        write_table(staging / "transitions.csv", [Transition._fields, *rows])
    return [folder / name for name in FILES], rows


def _entry(before: LandClass, after: LandClass) -> LandClass:
    """Mostly the colour of what it became."""
    colour = bytes(round(0.25 * a + 0.75 * b) for a, b in zip(before.rgb, after.rgb, strict=True))
    return LandClass(name=f"{before.name} to {after.name}", colour=f"#{colour.hex()}")


def _confident(mapped: ClassRaster, least: float) -> Callable[[Box], np.ndarray | bool]:
    if not least:
        return lambda _: True
    path, found = re.subn(rf"{MAP_ENDING}(?=\.(tif|vrt)$)", "_confidence", mapped.raster.url)
    if not found or not ("://" in path or Path(path).exists()):
        raise LabelError(
            f"{mapped.name} has no _confidence.tif beside it. Put it back, or pass "
            "--min-confidence 0 to count every difference."
        )
    raster = FileRaster(path)
    return lambda box: raster.read([0], mapped.grid, box)[0] >= least


@dataclass(frozen=True)
class _Pair:
    """A pixel's state is one number for its two classes and whether both maps are confident."""

    first: ClassRaster
    second: ClassRaster
    matching: Matching
    first_confident: Callable[[Box], np.ndarray | bool]
    second_confident: Callable[[Box], np.ndarray | bool]

    @property
    def side(self) -> int:
        return len(self.matching.classes) + 1

    @property
    def base(self) -> int:
        """A change's code is its first class times this, plus its second."""
        return 100 if self.side <= 100 else 256

    def states(self, box: Box) -> tuple[Runs, np.ndarray]:
        after = self.second.read(box)
        sure = np.broadcast_to(self.first_confident(box) & self.second_confident(box), box.shape)
        runs = Runs.of(self.first.read(box), after, sure)
        pairs = self.matching.first[runs.codes] * self.side
        pairs += self.matching.second[after.take(runs.starts)]
        return runs, 2 * pairs + sure.take(runs.starts)

    def tiles(self) -> Tiles:
        """Of the map of change."""
        for box in self.second.tiles():
            runs, states = self.states(box)
            yield box, runs.paint(self.codes[states])

    @cached_property
    def codes(self) -> np.ndarray:
        """For each state, its code in the map of change."""
        before, after, sure = np.indices((self.side, self.side, 2)).reshape(3, -1)
        cases = (before == 0) | (after == 0), before == after, sure == 0
        return np.select(cases, (0, UNCHANGED, UNCERTAIN), before * self.base + after).astype(
            np.uint16
        )

    def transitions(self) -> list[Transition]:
        """Changes first, and the largest first."""
        codes, names = self.codes, ["", *(land.name for land in self.matching.classes)]
        hectares = np.zeros(len(codes))
        for box in self.first.tiles():
            runs, states = self.states(box)
            hectares += np.bincount(states, runs.hectares(self.first.grid.part(box)), len(codes))
        statuses = {UNCERTAIN: "uncertain", UNCHANGED: "unchanged", 0: "unmapped"}
        areas: dict[tuple[int, str, str, str], float] = {}
        for state in np.flatnonzero(hectares[2:]) + 2:  # the first two are unmapped on both dates
            before, after = divmod(state // 2, self.side)
            key = (
                int(codes[state]),
                names[before],
                names[after],
                statuses.get(codes[state], "changed"),
            )
            areas[key] = areas.get(key, 0) + float(hectares[state])
        order = ["changed", *statuses.values()]
        rows = (Transition(*key, round(area, 6)) for key, area in areas.items())
        return sorted(rows, key=lambda row: (order.index(row.status), -row.area_ha))
