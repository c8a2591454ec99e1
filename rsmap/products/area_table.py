"""The table of hectares by class."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rsmap.core.choices import CLOUD, NODATA, SNOW
from rsmap.core.legend import LandClass
from rsmap.io.tables import write_table

UNMAPPED = {"cloud": CLOUD, "snow": SNOW, "nodata": NODATA}


class Area(NamedTuple):
    class_id: int
    class_name: str
    area_ha: float
    share: float | None
    """Of the classified ground; none for cloud, snow and nodata."""


def area_rows(classes: Sequence[LandClass], hectares: ArrayLike) -> list[Area]:
    by_code = np.asarray(hectares).tolist()
    by_class = by_code[1 : len(classes) + 1]
    mapped = sum(by_class) or 1
    return [
        *(
            Area(code, land.name, round(area, 6), round(area / mapped, 6))
            for code, (land, area) in enumerate(zip(classes, by_class, strict=True), 1)
        ),
        *(Area(0, name, round(by_code[code], 6), None) for name, code in UNMAPPED.items()),
    ]


def write_areas(classes: Sequence[LandClass], hectares: np.ndarray, path: Path) -> None:
    write_table(path, [Area._fields, *area_rows(classes, hectares)])
