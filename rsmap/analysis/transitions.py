"""`rsmap.change`: what became what between two maps, and its files."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from rsmap.analysis.change_map import UNCERTAIN, UNCHANGED, ChangeMap, Transition
from rsmap.analysis.change_polygons import LAYER, SCHEMA, write_change_polygons
from rsmap.analysis.change_report import change_report
from rsmap.analysis.differences import Date, Pair
from rsmap.core.choices import LEGEND_TAG
from rsmap.core.errors import LabelError, OptionError
from rsmap.core.legend import LandClass
from rsmap.core.options import Options
from rsmap.io.publish import input_files, publishing
from rsmap.io.signatures import has_only_layer, is_attribute_table, is_map, is_style, starts_with
from rsmap.io.tables import write_table
from rsmap.labels.class_raster import open_classes
from rsmap.labels.matching import Match, Side, lacking, match_legends
from rsmap.products.rasters import write_map
from rsmap.products.report import write_page

FILES = {
    "change.tif": is_map,
    "change.tif.aux.xml": is_attribute_table,
    "change.qml": is_style,
    "transitions.csv": starts_with(r"code,before,after,status,area_ha\n"),
    "change_polygons.gpkg": has_only_layer(LAYER, ",".join(["fid", "geom", *SCHEMA.names[:-1]])),
    "change_report.html": starts_with(
        r"(?s)<!doctype html>.*default-src 'none'.*<title>Change from "
    ),
}
PLAIN = {
    UNCHANGED: LandClass(name="no change", colour="#f2f2f2"),
    UNCERTAIN: LandClass(name="uncertain", colour="#c4c4c4"),
}
MIN_PIXELS = 10
"""Of the coarser map: the default minimum mapping unit."""
MAX_SHIFT = 16


def change(
    before: str | os.PathLike[str],
    after: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    min_area: float | None = None,
    max_shift: int = 1,
    min_confidence: float | None = None,
    match: Match = None,
    overwrite: bool = False,
) -> tuple[list[Path], list[Transition]]:
    """Write a from-to map on the grid of `before`, with its polygons, table and report.

    The arguments are the options of `rsmap change`. Returns the files and the table's rows.
    """
    if min_confidence and not 1 <= min_confidence <= 100:
        raise OptionError(f"--min-confidence is in per cent, such as 70, not {min_confidence:g}.")
    if max_shift not in range(MAX_SHIFT + 1):
        raise OptionError(f"--max-shift must be 0 to {MAX_SHIFT} whole pixels, not {max_shift:g}.")
    threads = Options(min_area=min_area).threads  # which checks the area too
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
    earlier = Date.of(first, matching.first, min_confidence)
    later = Date.of(second, matching.second, min_confidence)
    pair = Pair(earlier, later, min_confidence, max_shift)
    if min_area is None:
        min_area = MIN_PIXELS * pair.coarseness**2 * first.grid.pixel_area / 1e4
    folder = Path(output or f"{first.stem}_to_{second.stem}_change")
    inputs = input_files(first.raster.url, second.raster.url, match)
    with (
        publishing(folder, FILES, overwrite, inputs) as staging,
        ThreadPoolExecutor(threads) as pool,
    ):
        changes = ChangeMap(pair, matching.classes, min_area, pool)
        if not changes.frame:
            raise LabelError(f"{first.name} and {second.name} have no classified ground in common.")
        _write(changes, staging)
    return [folder / name for name in FILES], changes.transitions


def _write(changes: ChangeMap, folder: Path) -> None:
    changed, hectares = {}, dict.fromkeys(PLAIN, 0.0)
    for row in changes.transitions:
        hectares[row.code] = hectares.get(row.code, 0) + row.area_ha
        if row.status == "changed":
            classes = (changes.classes[code - 1] for code in divmod(row.code, changes.base))
            changed[row.code] = _entry(*classes)
    legend = dict(sorted((PLAIN | changed).items()))
    tiles = ((tile, changes.codes(index)) for index, tile in changes.tiles.items())
    raster = changes.pool.submit(
        write_map, folder / "change.tif", "change", changes.grid, tiles, legend, hectares
    )
    write_table(folder / "transitions.csv", [Transition._fields, *changes.transitions])
    largest = write_change_polygons(changes, changed, folder / "change_polygons.gpkg")
    write_page(folder / "change_report.html", change_report(changes, PLAIN | changed, largest))
    raster.result()


def _entry(before: LandClass, after: LandClass) -> LandClass:
    """Mostly the colour of what it became."""
    colour = bytes(round(0.25 * a + 0.75 * b) for a, b in zip(before.rgb, after.rgb, strict=True))
    return LandClass(name=f"{before.name} to {after.name}", colour=f"#{colour.hex()}")
