"""What a batch keeps in each result's folder, to know later whether it is whole and current."""

import sys
import time
from functools import cache
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from affine import Affine
from pydantic import AfterValidator, BaseModel

from rsmap.core.grid import Grid
from rsmap.core.legend import CodedClass, LandClass

RECORD = ".rsmap-result.json"
OBSERVED = ".rsmap-observed.tif"
"""What the scene adds to a mosaic where others overlap it."""
FORMAT_VERSION = 1


@cache
def _shared(value: Any) -> Any:
    """Thousands of records hold the same legend."""
    return value


class SheetRecord(NamedTuple):
    fingerprint: str
    hectares: dict[int, float]


def by_code(hectares: np.ndarray) -> dict[int, float]:
    return {int(code): hectares[code] for code in np.flatnonzero(hectares)}


class Record(BaseModel):
    format_version: int = FORMAT_VERSION
    fingerprint: str
    """Of the scene's files, the weights and the options; or of all that a mosaic joins."""
    folder: str = ""
    """Under any other name it is the user's own copy."""
    scene: str
    """Empty for a mosaic."""
    stem: str
    weights: str
    classes: Annotated[tuple[CodedClass | LandClass, ...], AfterValidator(_shared)]
    grouped_from: str = ""
    """A digest of the weights' own classes, if the map's are groups of them."""
    groups: Annotated[tuple[tuple[str, int], ...], AfterValidator(_shared)] = ()
    """Each of those, and its group's place in `classes`."""
    hectares: dict[int, float]
    """By code, with those of nodata, cloud and snow."""
    wkt: Annotated[str, AfterValidator(sys.intern)]
    transform: tuple[float, ...]
    shape: tuple[int, int]
    min_area: float
    has_thin_lines: bool = False
    seconds: float
    chips: int = 0
    acquired: str = ""
    warnings: tuple[str, ...] = ()
    sheets: dict[str, SheetRecord] = {}
    """Of a mosaic that has several, by their stems."""
    files: dict[str, tuple[str, str]] = {}
    """Each one's stamp, which any write changes, and the digest of its content. None yet while
    they are being replaced."""

    @classmethod
    def of(cls, grid: Grid, hectares: np.ndarray, started: float, **fields: Any) -> Self:
        return cls(
            hectares=by_code(hectares),
            wkt=grid.wkt,
            transform=tuple(grid.transform)[:6],
            shape=grid.box.shape,
            seconds=round(time.monotonic() - started, 2),
            **fields,
        )

    @property
    def landcover(self) -> str:
        return self.file("landcover.vrt", "landcover.tif")

    @property
    def grid(self) -> Grid:
        return Grid(self.wkt, Affine(*self.transform), *self.shape)

    def file(self, *endings: str) -> str:
        """The name of its file that ends in one of these."""
        return next(name for end in endings if (name := f"{self.stem}_{end}") in self.files)
