"""Lists of options that several commands take. Each is a signature, as Typer reads them."""

from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import Any

from rsmap.cli import options

Command = Callable[..., None]


def reading(
    model: options.Model = None,
    weights: options.Weights = None,
    bands: options.Bands = None,
    sensor: options.Sensor = None,
    scale: options.Scale = None,
    offset: options.Offset = None,
    nodata: options.Nodata = None,
    aoi: options.Aoi = None,
    mask: options.Mask = None,
    crs: options.Crs = None,
    clouds: options.Clouds = "auto",
    mosaic: options.Mosaic = False,
    overlap: options.Overlap = None,
    per_chip: options.PerChip = False,
) -> None:
    """How a scene is read, and with which weights."""


def searching(
    dates: options.Dates = None,
    max_cloud: options.MaxCloud = None,
    collections: options.Collections = None,
    clear_dates: options.ClearDates = None,
) -> None:
    """Which scenes of a catalogue make one map."""


def mapping(
    reclass: options.Reclass = None,
    probabilities: options.Probabilities = False,
    min_area: options.MinArea = None,
    no_polygons: options.NoPolygons = False,
    polygon_format: options.PolygonFormat = "gpkg",
    simplify: options.Simplify = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    block_size: options.BlockSize = None,
    batch_size: options.BatchSize = None,
) -> None:
    """What is made of a scene, and on what."""


def training_images(
    ground_size: options.GroundSize = None,
    bands: options.ImageBands = None,
    sensor: options.Sensor = None,
    scale: options.Scale = None,
    offset: options.Offset = None,
) -> None:
    """What training images hold."""


def takes(*groups: Command) -> Callable[[Command], Command]:
    """Give a command these groups' options, which reach it in its `**` parameter.

    `--help` lists them where its `*` stands. An option that it declares itself keeps that form.
    """

    def extended(command: Any) -> Command:
        own = signature(command).parameters
        shared = [
            option
            for group in groups
            for option in signature(group).parameters.values()
            if option.name not in own
        ]
        first = [p for p in own.values() if p.kind is Parameter.POSITIONAL_OR_KEYWORD]
        last = [p for p in own.values() if p.kind is Parameter.KEYWORD_ONLY]
        command.__signature__ = Signature([*first, *shared, *last])
        return command

    return extended
