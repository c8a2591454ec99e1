"""Writing a mosaic. A large one is sheets under a VRT, so that empty ground costs nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np
import rasterio

from rsmap.archive.mosaic import Mosaic
from rsmap.core.chips import Index
from rsmap.core.choices import LEGEND_TAG, OUTSIDE_AOI, PolygonFormat, Progress
from rsmap.core.grid import Box
from rsmap.core.legend import legend_tag
from rsmap.inference.overview import overview
from rsmap.products.area_table import write_areas
from rsmap.products.item import write_item
from rsmap.products.rasters import (
    WRITE_CACHE_BYTES,
    Tiles,
    write_confidence,
    write_count,
    write_map,
)
from rsmap.products.report import mosaic_report, write_page
from rsmap.products.styles import raster_style
from rsmap.products.tracing import trace_tile
from rsmap.products.vectors import write_polygons
from rsmap.products.viewer import map_png
from rsmap.scene.file_raster import close_files

STEM = "mosaic"
SHEET_TILES = 16
LAYERS = {"landcover": "Byte", "confidence": "Byte", "count": "UInt16"}


def write_mosaic(
    mosaic: Mosaic,
    folder: Path,
    polygon_format: PolygonFormat | None,
    threads: int,
    progress: Progress,
    reports: Iterable[bytes] = (),
) -> np.ndarray:
    """`reports` are those of its scenes. Returns the hectares by code."""
    sheets: dict[Index, list[Index]] = defaultdict(list)
    for row, column in mosaic.tiles:
        sheets[row // SHEET_TILES, column // SHEET_TILES].append((row, column))
    is_one = len(sheets) == 1
    stems = {STEM if is_one else "sheet-{}-{}".format(*at): own for at, own in sheets.items()}
    boxes = {stem: Box.around(list(map(mosaic.covered, own))) for stem, own in stems.items()}
    total, done = len(mosaic.tiles) * (2 + bool(polygon_format)), 0

    def each_tile(stage: Callable[[Index], Any]) -> Iterator[Any]:
        nonlocal done
        for value in pool.map(stage, mosaic.tiles):
            progress("Joining the maps", done := done + 1, total)
            yield value

    with rasterio.Env(GDAL_CACHEMAX=WRITE_CACHE_BYTES), ThreadPoolExecutor(threads) as pool:
        list(each_tile(partial(_run_and_drop, mosaic.labels)))
        close_files()
        measured = dict(zip(mosaic.tiles, each_tile(mosaic.measure), strict=True))
        paths = {layer: folder / f"{STEM}_{layer}.{'tif' if is_one else 'vrt'}" for layer in LAYERS}
        writes = []
        if polygon_format:
            list(each_tile(partial(_run_and_drop, partial(trace_tile, mosaic))))
            paths["polygons"] = folder / f"{STEM}_polygons.{polygon_format}"
            writes.append(pool.submit(write_polygons, mosaic, paths["polygons"], polygon_format))
        for stem, own in stems.items():
            areas = dict(enumerate(np.sum([measured[index].hectares for index in own], 0).tolist()))
            writes += [
                pool.submit(_write_sheet, mosaic, folder / stem, layer, own, boxes[stem], areas)
                for layer in LAYERS
            ]
        for write in writes:
            write.result()
    for layer in () if is_one else LAYERS:
        _write_vrt(mosaic, paths[layer], layer, boxes)

    hectares = np.sum([tile.hectares for tile in measured.values()], axis=0)
    hectares[OUTSIDE_AOI] = 0  # the ground between scenes is no part of the archive
    paths |= {"areas": folder / f"{STEM}_areas.csv", "preview": folder / f"{STEM}_preview.png"}
    write_areas(mosaic.classes, hectares, paths["areas"])
    planes = overview(mosaic.frame, (tile.thumbnail for tile in measured.values()), 2)
    paths["preview"].write_bytes(map_png(planes[0], mosaic.legend))
    paths["report"] = folder / f"{STEM}_report.html"
    write_page(paths["report"], mosaic_report(mosaic, hectares, planes, reports))
    paths["item"] = folder / f"{STEM}_item.json"
    write_item(STEM, mosaic.grid, mosaic.legend, None, {}, paths)
    return hectares


def _run_and_drop(stage: Callable[[Index], Any], index: Index) -> None:
    stage(index)


def _write_sheet(
    mosaic: Mosaic,
    stem: Path,
    layer: str,
    indexes: Sequence[Index],
    box: Box,
    hectares: Mapping[int, float],
) -> None:
    def tiles() -> Tiles:
        for index in indexes:
            part = (tile := mosaic.tiles[index]).clip(box)
            yield part.shift(-box.top, -box.left), mosaic.layer(layer, index)[part.within(tile)]

    path, grid = Path(f"{stem}_{layer}.tif"), mosaic.grid.part(box)
    if layer == "landcover":
        write_map(path, layer, grid, tiles(), mosaic.legend, hectares)
    else:
        (write_count if layer == "count" else write_confidence)(path, grid, tiles())


def _write_vrt(mosaic: Mosaic, path: Path, layer: str, sheets: Mapping[str, Box]) -> None:
    grid = mosaic.grid
    root = Element("VRTDataset", rasterXSize=str(grid.width), rasterYSize=str(grid.height))
    SubElement(root, "SRS").text = grid.wkt
    SubElement(root, "GeoTransform").text = ", ".join(map(str, grid.transform.to_gdal()))
    band = SubElement(root, "VRTRasterBand", dataType=LAYERS[layer], band="1")
    SubElement(band, "Description").text = layer
    SubElement(band, "NoDataValue").text = "0"
    if layer == "landcover":
        tag = SubElement(SubElement(root, "Metadata"), "MDI", key=LEGEND_TAG)
        tag.text = legend_tag(mosaic.legend)
        SubElement(band, "ColorInterp").text = "Palette"
        table = SubElement(band, "ColorTable")
        colours = {code: (*land.rgb, 255) for code, land in mosaic.legend.items()}
        for colour in (colours.get(code, (0, 0, 0, 0)) for code in range(max(colours) + 1)):
            SubElement(table, "Entry", {f"c{n}": str(level) for n, level in enumerate(colour, 1)})
        path.with_suffix(".qml").write_text(raster_style(mosaic.legend), "utf-8")
    for stem, box in sheets.items():
        source = SubElement(band, "SimpleSource")
        SubElement(source, "SourceFilename", relativeToVRT="1").text = f"{stem}_{layer}.tif"
        SubElement(source, "SourceBand").text = "1"
        size = {"xSize": str(box.shape[1]), "ySize": str(box.shape[0])}
        SubElement(source, "SrcRect", size, xOff="0", yOff="0")
        SubElement(source, "DstRect", size, xOff=str(box.left), yOff=str(box.top))
    ElementTree(root).write(path, "utf-8")
