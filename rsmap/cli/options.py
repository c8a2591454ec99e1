"""Options that several commands share, declared once."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rsmap.core import choices

Scene = Annotated[
    list[str],
    Argument(
        help="A raster, a product's folder or archive, band files, a STAC Item or a URL; several "
        "dates of one place; or a catalogue to search: earth-search, planetary-computer or a URL."
    ),
]
Dates = Annotated[str | None, Option(help="Of the scenes, such as 2024-05/2024-09.")]
MaxCloud = Annotated[float | None, Option(help="Of STAC Items, in per cent.")]
Collections = Annotated[
    list[str] | None, Option("--collection", help="Of STAC Items. Give it again for more.")
]
ClearDates = Annotated[
    int | None,
    Option(help=f"That a search wants for each pixel. [default: {choices.CLEAR_DATES}]"),
]
Model = Annotated[
    choices.ModelName | None,
    Option(case_sensitive=False, help="The network. [default: fg_swin_kan, or the weights' own]"),
]
Weights = Annotated[
    str | None,
    Option(help="landcover, sentinel2, aerial, or a file of yours. [default: by the scene]"),
]
Bands = Annotated[
    str | None, Option(help="Such as red=3,green=2,blue=1,nir=4. Only those named are used.")
]
Sensor = Annotated[
    choices.SensorName | None,
    Option(
        case_sensitive=False, metavar="NAME", help="Such as sentinel2, landsat8 or planetscope."
    ),
]
Scale = Annotated[float | None, Option(help="Reflectance = value x scale + offset.")]
Offset = Annotated[float | None, Option(help="As a reflectance: -0.1, not -1000.")]
Nodata = Annotated[float | None, Option(help="The value of pixels that hold no data.")]
Aoi = Annotated[str | None, Option(help="Map only this: a vector file or west,south,east,north.")]
Mask = Annotated[str | None, Option(help="Leave this out: a vector file, or a raster's non-zeros.")]
Clouds = Annotated[
    choices.Clouds,
    Option(case_sensitive=False, help="auto finds cloud; mask uses only the product's own mask."),
]
Mosaic = Annotated[bool, Option("--mosaic", help="Map adjacent tiles as one scene.")]
Overlap = Annotated[int | None, Option(help="Pixels that neighbouring chips share. [default: 32]")]
PerChip = Annotated[bool, Option("--per-chip", help="One label a chip, as the papers classify.")]
Reclass = Annotated[
    str | None,
    Option(
        metavar="NAME_OR_CSV",
        help="Map in another legend: worldcover, ipcc, or a table of class and group.",
    ),
]
Probabilities = Annotated[
    bool, Option("--probabilities", help="Also write each class's probability, in per cent.")
]
MinArea = Annotated[
    float | None, Option(help="Smallest region, in hectares. [default: the weights' own]")
]
NoPolygons = Annotated[bool, Option("--no-polygons", help="Write no polygons.")]
PolygonFormat = Annotated[
    choices.PolygonFormat, Option(case_sensitive=False, help="The polygons' file format.")
]
Simplify = Annotated[
    float | None, Option(help="Polygon tolerance in metres; 0 keeps pixels. [default: 2 pixels]")
]
Workers = Annotated[int | None, Option(help="Cores, or GPUs, to use. [default: all]")]
Scheduler = Annotated[str | None, Option(help="The URL of a Dask scheduler.")]
BlockSize = Annotated[int | None, Option(help="Chips along a task's side. [default: 8]")]
BatchSize = Annotated[int | None, Option(help="Chips in a GPU batch. [default: 64]")]
ClassFolders = Annotated[Path, Argument(help="A folder with a folder of images for each class.")]
ImageBands = Annotated[
    str | None, Option(help="Such as red=4,green=3,blue=2,nir=8. [default: every band]")
]
GroundSize = Annotated[
    float | None,
    Option(
        min=1e-4, max=1e4, help="Metres that one pixel of the images covers. [default: their own]"
    ),
]
Map = Annotated[str, Argument(metavar="MAP", help="A land-cover map, or a result's folder.")]
Field = Annotated[
    str | None, Option(help="The field that holds the classes. [default: class, label or the like]")
]
Ignore = Annotated[
    str | None, Option(help="Codes or colours of the masks that are no class, such as 255.")
]
Legend = Annotated[Path | None, Option(help="A table of each class's code, name and colour.")]
Match = Annotated[
    str | None,
    Option(help="Pair two legends: a CSV, pairs such as river=water,sea_lake=water, or codes."),
]
Crs = Annotated[str | None, Option(help="Of a table or vector file that states none: EPSG:32633.")]
Split = Annotated[
    choices.SplitName, Option(case_sensitive=False, help="Which of the weights' own splits to use.")
]
Device = Annotated[choices.Device, Option(case_sensitive=False, help="Where to run.")]
Precision = Annotated[
    choices.Precision, Option(case_sensitive=False, help="auto is the fastest that keeps the map.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace rsmap's own earlier outputs.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
