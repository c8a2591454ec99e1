"""Names and sizes that every part of rsmap shares. Importing this costs nothing."""

import re
from collections.abc import Callable
from typing import Any, Final, Literal, get_args

from rsmap.core.errors import OptionError

CHIP: Final = 224
"""Side of a chip, in network pixels."""

CELL = 8
"""Side of one cell of the dense head, in network pixels."""

CELLS = CHIP // CELL
"""Cells along the side of a chip."""

RGB = ("red", "green", "blue")

MAX_CLASSES = 250
"""A map is one byte a pixel, and a few codes are kept for what is not land cover."""

MAX_DATES = 1000
"""Of one composite."""

CLEAR_DATES = 3
"""That a search wants for each pixel: enough to outvote one, and to see a season pass."""

CATALOGUES = {
    "earth-search": "https://earth-search.aws.element84.com/v1",
    "planetary-computer": "https://planetarycomputer.microsoft.com/api/stac/v1",
}

# Why a pixel has no class. All four are 0 in a written map, and apart in its areas.
NODATA, OUTSIDE_AOI, SNOW, CLOUD = 0, 253, 254, 255

NO_PROBABILITY = 255
"""The nodata value of probabilities, in which 0 is a value."""

LEGEND_TAG = "RSMAP_LEGEND"
"""The tag of a map's file that holds its legend."""
PROBABILITIES_TAG = "RSMAP_PROBABILITIES"
"""Tells a file of probabilities from a scene of as many bands. It holds the bands' codes."""

IOU_OF = "validation_iou:"
"""Starts the name of each class's score in a weights file."""

ModelName = Literal["fg_swin_kan", "lace_net", "fs_lmffnet", "rmsenet", "csat"]
Head = Literal["chip", "dense", "pixel"]
Device = Literal["auto", "cpu", "cuda", "mps"]
Precision = Literal["auto", "fp32", "bf16", "fp16", "int8"]
TrainingPrecision = Literal["auto", "fp32", "bf16", "fp16"]
Clouds = Literal["auto", "mask", "off"]
SensorName = Literal[
    "sentinel2", "landsat4", "landsat5", "landsat7", "landsat8", "landsat9", "planetscope", "naip"
]
SplitName = Literal["test", "validation", "train", "all"]
PolygonFormat = Literal["gpkg", "geojson", "fgb", "parquet"]

Progress = Callable[[str, int, int], None]
"""Called with the name of a stage, the work done and the work in all."""

DEFAULT_MODEL: ModelName = "fg_swin_kan"


def check_choice(option: str, value: object, choices: Any) -> None:
    """Refuse a value that is not in a `Literal` type."""
    if value not in get_args(choices):
        raise OptionError(
            f"Unknown {option} '{value}'. Choose one of: {', '.join(get_args(choices))}."
        )


def catalogue_named(name: object) -> str | None:
    """Its URL. Letter case, hyphens, underscores and spaces do not matter."""
    plain = re.sub(r"[-_ ]", "", name).lower() if isinstance(name, str) else None
    return next((url for own, url in CATALOGUES.items() if own.replace("-", "") == plain), None)


def unnamed_bands(count: int) -> tuple[str, ...]:
    """What weights call bands that are known only by their place in a file."""
    return tuple(f"#{place}" for place in range(1, count + 1))
