"""A mosaic's sheets: what each depends on, and keeping those that a change does not reach."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rsmap.archive.destination import Destination
from rsmap.archive.entry import digest
from rsmap.archive.mosaic import SHEET_TILES, Mosaic
from rsmap.archive.record import Record
from rsmap.core.chips import Index
from rsmap.core.grid import Box
from rsmap.core.version import VERSION
from rsmap.inference.excerpt import SIEVE_MARGIN, TRACE_MARGIN
from rsmap.inference.tiles import tile_box
from rsmap.products.polygons import Pieces, Rim
from rsmap.products.tracing import trace_tile, traced_tiles

STEM = "mosaic"
PIECES = pa.schema(
    {
        "index": pa.list_(pa.int64()),
        "wkb": pa.list_(pa.binary()),
        "codes": pa.list_(pa.uint8()),
        "sums": pa.list_(pa.float64()),
        "vertices": pa.list_(pa.int32()),
        "sides": pa.list_(pa.list_(pa.int32())),
    }
)
"""A row for each tile. Never a pickle: folders get shared."""


class Sheet(NamedTuple):
    stem: str
    tiles: list[Index]
    """With those that no scene reaches, but that hold the far halves of others' last pixels."""
    box: Box | None
    """What its rasters cover, if it has any."""
    fingerprint: str

    @property
    def pieces(self) -> str:
        """The file of its tiles' polygons, before they are joined."""
        return f".{self.stem}_pieces.arrow"


def sheets_of(mosaic: Mosaic, has_polygons: bool) -> list[Sheet]:
    places = defaultdict(list)
    for row, column in traced_tiles(mosaic):
        places[row // SHEET_TILES, column // SHEET_TILES].append((row, column))
    legend = [land.model_dump() for land in mosaic.classes], mosaic.groups
    rules = mosaic.min_pixels, mosaic.has_thin_lines, mosaic.tolerance, has_polygons
    shared = digest([VERSION, mosaic.grid.wkt, mosaic.grid.transform[:6], legend, rules])
    sheets = []
    for place, tiles in sorted(places.items()):
        stem = "sheet-{}-{}".format(*place) if mosaic.has_sheets else STEM
        covered = [mosaic.covered(index) for index in tiles if index in mosaic.tiles]
        members = {
            (member.version, box)
            for index in needed_by(mosaic, tiles)[0]
            for member, box in mosaic.members[index]
        }
        box = Box.around(covered) if covered else None
        sheets.append(Sheet(stem, tiles, box, digest([shared, sorted(members)])))
    return sheets


def needed_by(mosaic: Mosaic, traced: Iterable[Index]) -> tuple[list[Index], list[Index]]:
    """The tiles to label and those to sieve, so as to trace some."""

    def around(indexes: Iterable[Index], margin: int) -> list[Index]:
        boxes = (tile_box(index, mosaic.grid.box).grow(margin) for index in indexes)
        return sorted({index for box in boxes for index in mosaic.tiles_under(box)})

    sieved = around(traced, TRACE_MARGIN)
    return around(sieved, SIEVE_MARGIN), sieved


class Earlier(NamedTuple):
    """A mosaic of the same legend, none of whose files was changed."""

    destination: Destination
    record: Record

    def hectares_of(self, sheet: Sheet) -> np.ndarray | None:
        """None unless it has this very sheet."""
        own = self.record.sheets.get(sheet.stem)
        if own is None or own.fingerprint != sheet.fingerprint:
            return None
        return np.array([own.hectares.get(code, 0.0) for code in range(256)])

    def copy(self, sheet: Sheet, folder: Path) -> None:
        for name in self.record.files:
            if name.lstrip(".").startswith(f"{sheet.stem}_"):
                path = self.destination.local_copy(f"{self.record.folder}/{name}", folder)
                if path.parent != folder:
                    shutil.copyfile(path, folder / name)


def write_pieces(mosaic: Mosaic, tiles: Sequence[Index], path: Path) -> None:
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with path.open("wb") as file, pa.ipc.new_stream(file, PIECES, options=options) as stream:
        for index in tiles:
            cells: list[object] = [index, *[None] * (len(PIECES) - 1)]
            if traced := trace_tile(mosaic, index):
                (wkb, codes, sums), rim = traced
                cells[1:] = wkb, codes, sums.ravel(), rim.vertices, rim.sides
            stream.write_batch(pa.record_batch([[cell] for cell in cells], PIECES))


def read_pieces(mosaic: Mosaic, path: Path) -> None:
    """Into the mosaic's store, as if it had traced them."""

    def traced(row: pa.RecordBatch) -> tuple[Pieces, Rim] | None:
        if row["wkb"].null_count:
            return None
        wkb, codes, sums, vertices = (
            row[name].flatten().to_numpy(zero_copy_only=False) for name in PIECES.names[1:-1]
        )
        sides = tuple(side.values.to_numpy() for side in row["sides"].flatten())
        return Pieces(wkb, codes, sums.reshape(len(wkb), -1)), Rim(sides, codes, vertices)

    with path.open("rb") as file, pa.ipc.open_stream(file) as stream:
        for row in stream:
            mosaic.stored("polygons", tuple(row["index"][0].as_py()), partial(traced, row))
