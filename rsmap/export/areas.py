"""The table of hectares by class."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rsmap.choices import CLOUD, NODATA, SNOW
from rsmap.weights.info import LandClass

UNMAPPED = {"cloud": CLOUD, "snow": SNOW, "nodata": NODATA}


class Area(NamedTuple):
    class_id: int
    class_name: str
    area_ha: float
    share: float | None
    """Of the classified ground; none for cloud, snow and nodata."""


def area_rows(classes: Sequence[LandClass], hectares: np.ndarray) -> list[Area]:
    by_class = hectares[1 : len(classes) + 1].tolist()
    mapped = sum(by_class) or 1
    return [
        *(
            Area(code, land.name, round(area, 6), round(area / mapped, 6))
            for code, (land, area) in enumerate(zip(classes, by_class, strict=True), 1)
        ),
        *(Area(0, name, round(float(hectares[code]), 6), None) for name, code in UNMAPPED.items()),
    ]


def write_areas(classes: Sequence[LandClass], hectares: np.ndarray, path: Path) -> None:
    # Excel reads UTF-8 only after a byte-order mark, which other programs would rather not see.
    encoding = "ascii" if all(land.name.isascii() for land in classes) else "utf-8-sig"
    with path.open("w", encoding=encoding, newline="") as file:
        rows = [
            row._replace(class_name=_as_text(row.class_name))
            for row in area_rows(classes, hectares)
        ]
        csv.writer(file).writerows([Area._fields, *rows])


def _as_text(name: str) -> str:
    """A spreadsheet would run a name that starts as a formula does."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
