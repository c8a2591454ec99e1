"""Writing a mosaic. A large one is sheets under a VRT, so that empty ground costs nothing."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np
import rasterio

from rsmap.archive.destination import Ticket
from rsmap.archive.mosaic import Mosaic
from rsmap.archive.record import SheetRecord, by_code
from rsmap.archive.sheets import (
    STEM,
    Earlier,
    Sheet,
    needed_by,
    read_pieces,
    sheets_of,
    write_pieces,
)
from rsmap.core.chips import Index
from rsmap.core.choices import LEGEND_TAG, OUTSIDE_AOI, PolygonFormat, Progress
from rsmap.core.legend import legend_tag
from rsmap.inference.overview import overview, overview_grid
from rsmap.inference.pipeline import in_turn, measure_tile, store_polygons
from rsmap.inference.tiles import Measured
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

if TYPE_CHECKING:
    from rsmap.inference.cluster import Cluster

LAYERS = {"landcover": "Byte", "confidence": "Byte", "count": "UInt16"}


class Means(NamedTuple):
    """What does a mosaic's work, and who hears of it."""

    threads: int
    progress: Progress
    workers: tuple[Cluster, Ticket] | None = None


def write_mosaic(
    mosaic: Mosaic,
    folder: Path,
    polygon_format: PolygonFormat | None,
    means: Means,
    reports: Iterable[bytes],
    earlier: Earlier | None,
) -> tuple[np.ndarray, dict[str, SheetRecord]]:
    """`reports` are those of its scenes. Returns the hectares by code, and the sheets."""
    sheets, areas = sheets_of(mosaic, bool(polygon_format)), {}
    for sheet in sheets:
        if earlier and (own := earlier.hectares_of(sheet)) is not None:
            areas[sheet.stem] = own
            earlier.copy(sheet, folder)
            if polygon_format:
                read_pieces(mosaic, folder / sheet.pieces)
    changed = [sheet for sheet in sheets if sheet.stem not in areas]
    ending = "vrt" if mosaic.has_sheets else "tif"
    paths = {layer: folder / f"{STEM}_{layer}.{ending}" for layer in LAYERS}
    with rasterio.Env(GDAL_CACHEMAX=WRITE_CACHE_BYTES), ThreadPoolExecutor(means.threads) as pool:
        tiles = [index for sheet in changed for index in sheet.tiles]
        measured, writes = _compute(mosaic, tiles, bool(polygon_format), means), []
        if polygon_format:
            paths["polygons"] = folder / f"{STEM}_polygons.{polygon_format}"
            writes.append(pool.submit(write_polygons, mosaic, paths["polygons"], polygon_format))
        for sheet in changed:
            parts = (measured[index].hectares for index in sheet.tiles if index in measured)
            areas[sheet.stem] = own = sum(parts, np.zeros(256))
            for layer in LAYERS if sheet.box else ():
                writes.append(pool.submit(_write_sheet, mosaic, folder, layer, sheet, own))
            if polygon_format and mosaic.has_sheets:
                writes.append(pool.submit(write_pieces, mosaic, sheet.tiles, folder / sheet.pieces))
        for write in writes:
            write.result()

    if mosaic.has_sheets:
        for layer in LAYERS:
            _write_vrt(mosaic, paths[layer], layer, sheets)
        planes = np.stack([_overview_of(mosaic, paths[layer]) for layer in list(LAYERS)[:2]])
    else:
        planes = overview(mosaic.frame, (tile.thumbnail for tile in measured.values()), 2)
    hectares = np.sum([areas[sheet.stem] for sheet in sheets], axis=0)
    hectares[OUTSIDE_AOI] = 0  # the ground between scenes is no part of the archive
    paths |= {"areas": folder / f"{STEM}_areas.csv", "preview": folder / f"{STEM}_preview.png"}
    write_areas(mosaic.classes, hectares, paths["areas"])
    paths["preview"].write_bytes(map_png(planes[0], mosaic.legend))
    paths["report"] = folder / f"{STEM}_report.html"
    write_page(paths["report"], mosaic_report(mosaic, hectares, planes, reports))
    paths["item"] = folder / f"{STEM}_item.json"
    write_item(STEM, mosaic.grid.part(mosaic.frame), mosaic.legend, None, {}, paths)
    records = {own.stem: SheetRecord(own.fingerprint, by_code(areas[own.stem])) for own in sheets}
    return hectares, records if mosaic.has_sheets else {}


def _compute(
    mosaic: Mosaic, tiles: Sequence[Index], has_polygons: bool, means: Means
) -> dict[Index, Measured]:
    """All that some tiles need, a stage at a time."""
    labelled, sieved = needed_by(mosaic, tiles)
    traced = tiles if has_polygons else []
    total, done = len(labelled) + len(sieved) + len(traced), 0
    cluster = means.workers[0] if means.workers else None

    def label(index: Index) -> None:
        if means.workers:
            mosaic.label_on(*means.workers, index)
        in_turn(mosaic.unsieved, index)

    def each(stage: Callable[[Index], Any], indexes: Sequence[Index]) -> Iterator[Any]:
        nonlocal done
        for value in pool.map(stage, indexes):
            means.progress("Joining the maps", done := done + 1, total)
            yield value

    with ThreadPoolExecutor(means.threads + (cluster.threads if cluster else 0)) as pool:
        list(each(label, labelled))
        close_files()
        measured = list(each(partial(measure_tile, cluster, mosaic), sieved))
        list(each(partial(store_polygons, cluster, trace_tile, mosaic), traced))
    return dict(zip(sieved, measured, strict=True))


def _overview_of(mosaic: Mosaic, vrt: Path) -> np.ndarray:
    # On several threads, a pixel between two sheets goes to whichever is read last.
    with rasterio.Env(VRT_NUM_THREADS="1"), rasterio.open(vrt) as raster:
        return raster.read(1, out_shape=overview_grid(mosaic.grid, mosaic.frame).box.shape)


def _write_sheet(
    mosaic: Mosaic, folder: Path, layer: str, sheet: Sheet, hectares: np.ndarray
) -> None:
    box = sheet.box
    assert box

    def tiles() -> Tiles:
        for index in filter(mosaic.has_classes, sheet.tiles):
            part = (tile := mosaic.tiles[index]).clip(box)
            yield part.shift(-box.top, -box.left), mosaic.layer(layer, index)[part.within(tile)]

    path, grid = folder / f"{sheet.stem}_{layer}.tif", mosaic.grid.part(box)
    if layer == "landcover":
        write_map(path, layer, grid, tiles(), mosaic.legend, dict(enumerate(hectares.tolist())))
    else:
        (write_count if layer == "count" else write_confidence)(path, grid, tiles())


def _write_vrt(mosaic: Mosaic, path: Path, layer: str, sheets: Sequence[Sheet]) -> None:
    grid, frame = mosaic.grid.part(mosaic.frame), mosaic.frame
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
    for stem, box in ((sheet.stem, sheet.box) for sheet in sheets if sheet.box):
        source, place = SubElement(band, "SimpleSource"), box.shift(-frame.top, -frame.left)
        SubElement(source, "SourceFilename", relativeToVRT="1").text = f"{stem}_{layer}.tif"
        SubElement(source, "SourceBand").text = "1"
        size = {"xSize": str(box.shape[1]), "ySize": str(box.shape[0])}
        SubElement(source, "SrcRect", size, xOff="0", yOff="0")
        SubElement(source, "DstRect", size, xOff=str(place.left), yOff=str(place.top))
    ElementTree(root).write(path, "utf-8")
