"""What a batch says of the whole archive: a table, a STAC catalogue and an index page."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from urllib.parse import quote

from rsmap.archive.destination import Destination
from rsmap.archive.record import Record
from rsmap.archive.results import CATALOGUE, put_summaries
from rsmap.io.tables import write_records
from rsmap.products.area_table import UNMAPPED, Area, area_rows
from rsmap.products.report import page

if TYPE_CHECKING:
    import pandas

SUMMARY, INDEX = "summary.csv", "index.html"
STAC_VERSION = "1.1.0"

Status = Literal["done", "edited", "earlier", "withdrawn", "skipped", "failed", "waiting"]


class Row(NamedTuple):
    scene: str
    status: Status
    folder: str = ""
    cause: str = ""
    record: Record | None = None
    is_new: bool = False
    """It was mapped in this run."""
    planned_chips: int | None = None
    edited_hectares: Sequence[float] | None = None
    """By code, if its map is no longer the one that the record is of."""

    def cells(self) -> dict[str, Any]:
        cells: dict[str, Any] = {"scene": self.scene, "status": self.status, "cause": self.cause}
        cells |= {"folder": self.folder, "seconds": None, "chips": self.planned_chips}
        if record := self.record:
            cells |= {"seconds": record.seconds, "chips": record.chips}
            cells |= {"acquired": record.acquired, "weights": record.weights}
            cells["warning"] = " ".join(record.warnings)
            for area in areas_of(record, self.edited_hectares):
                is_taken = not area.class_id and f"{area.class_name}_ha" in cells
                cells[f"{'masked_' * is_taken}{area.class_name}_ha"] = area.area_ha
        return cells


@dataclass(frozen=True)
class Archive:
    """What `rsmap.batch` returns."""

    output: str
    rows: Sequence[Row] = field(repr=False)
    mosaics: Mapping[str, Record] = field(default_factory=dict, repr=False)
    """By their folders."""
    stopped: str = ""
    """The error that kept repeating, if that ended the run."""

    @property
    def failed(self) -> list[Row]:
        return [row for row in self.rows if row.status == "failed"]

    @property
    def maps(self) -> list[str]:
        """The path or URL of each legend's mosaic."""
        return [self.files(mosaic)["landcover"] for mosaic in self.mosaics]

    def files(self, mosaic: str) -> dict[str, str]:
        """The paths or URLs of a mosaic's files, by their roles."""
        names = [name for name in self.mosaics[mosaic].files if ".qml" not in name]
        roles = {name: re.fullmatch(r"mosaic_(\w+)\.\w+", name) for name in names}
        return {role[1]: f"{self.output}/{mosaic}/{name}" for name, role in roles.items() if role}

    def summary(self) -> pandas.DataFrame:
        """A row a scene, as in summary.csv."""
        import pandas

        return pandas.DataFrame([row.cells() for row in self.rows])

    def areas(self) -> pandas.DataFrame:
        """Hectares by class in each mosaic, where no ground counts twice."""
        import pandas

        rows = [(name, *area) for name, own in self.mosaics.items() for area in areas_of(own)]
        return pandas.DataFrame(rows, columns=["mosaic", *Area._fields])


def areas_of(record: Record, hectares: Sequence[float] | None = None) -> list[Area]:
    hectares = hectares or [record.hectares.get(code, 0.0) for code in range(256)]
    return area_rows(record.classes, hectares)


def write_summaries(destination: Destination, archive: Archive) -> None:
    rows = [row.cells() for row in archive.rows]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    columns.sort(key=lambda name: name.removesuffix("_ha") in UNMAPPED)
    scratch = destination.scratch
    write_records(scratch / SUMMARY, columns, rows)

    records = {row.folder: row.record for row in archive.rows if row.record} | dict(archive.mosaics)
    items = [
        {"rel": "item", "href": f"./{folder}/{own.stem}_item.json", "type": "application/geo+json"}
        for folder, own in records.items()
    ]
    catalogue = {
        "type": "Catalog",
        "stac_version": STAC_VERSION,
        "id": "rsmap",
        "description": "Land-cover maps made by rsmap: one for each scene, and their mosaics.",
        "links": [{"rel": "root", "href": f"./{CATALOGUE}", "type": "application/json"}, *items],
    }
    (scratch / CATALOGUE).write_text(json.dumps(catalogue, indent=2), "utf-8")

    previews = {
        folder: destination.read(f"{folder}/{own.file('preview.png')}")
        for folder, own in archive.mosaics.items()
    }
    index = page("index.html", archive=archive, previews=previews, areas_of=areas_of, quote=quote)
    (scratch / INDEX).write_text(index, "utf-8", "replace")
    put_summaries(destination, [scratch / name for name in (SUMMARY, CATALOGUE, INDEX)])
