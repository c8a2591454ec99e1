"""The table of hectares by class."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rsmap.core.choices import CLOUD, NODATA, SNOW
from rsmap.core.legend import LandClass, legend_of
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
    legend = legend_of(classes)
    mapped = sum(by_code[code] for code in legend) or 1
    return [
        *(
            Area(code, land.name, round(by_code[code], 6), round(by_code[code] / mapped, 6))
            for code, land in legend.items()
        ),
        *(Area(0, name, round(by_code[code], 6), None) for name, code in UNMAPPED.items()),
    ]


def write_areas(classes: Sequence[LandClass], hectares: np.ndarray, path: Path) -> None:
    write_table(path, [Area._fields, *area_rows(classes, hectares)])
