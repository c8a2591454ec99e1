"""`rsmap classify`"""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Context, Option

import rsmap
from rsmap.choices import PolygonFormat
from rsmap.cli import options


def classify(
    context: Context,
    scene: options.Scene,
    model: options.Model = None,
    weights: options.Weights = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A folder. [default: <stem>_rsmap]")
    ] = None,
    bands: options.Bands = None,
    sensor: options.Sensor = None,
    scale: options.Scale = None,
    offset: options.Offset = None,
    nodata: options.Nodata = None,
    aoi: options.Aoi = None,
    mask: options.Mask = None,
    clouds: options.Clouds = "auto",
    mosaic: options.Mosaic = False,
    overlap: options.Overlap = None,
    per_chip: options.PerChip = False,
    min_area: Annotated[
        float | None, Option(help="Smallest region, in hectares. [default: the weights' own]")
    ] = None,
    no_polygons: Annotated[bool, Option("--no-polygons", help="Write no polygons.")] = False,
    polygon_format: Annotated[
        PolygonFormat, Option(case_sensitive=False, help="The polygons' file format.")
    ] = "gpkg",
    simplify: Annotated[
        float | None,
        Option(help="Polygon tolerance in metres; 0 keeps pixels. [default: 2 pixels]"),
    ] = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    workers: Annotated[int | None, Option(help="Cores to use. [default: all]")] = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    block_size: Annotated[
        int | None, Option(help="Chips along a task's side. [default: 8]")
    ] = None,
    batch_size: Annotated[int | None, Option(help="Chips in a GPU batch. [default: 64]")] = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Turn a scene into a land-cover map and polygons.

    \b
    Example:
      rsmap classify examples/virginia.tif --model fg_swin_kan
    """
    from rsmap.cli.terminal import print_findings, print_table, progress_bar
    from rsmap.export.areas import area_rows

    with progress_bar() as show:
        result = rsmap.classify(scene, progress=show, **options.api_options(context))
        print_findings(result.findings, sys.stderr)
        paths = result.save(
            output, polygons=not no_polygons, polygon_format=polygon_format, overwrite=overwrite
        )
    areas = area_rows(list(result.legend.values()), result.summary.hectares)
    if not any(area.share for area in areas):
        print("The map is empty: the scene has no clear, valid pixel to label.", file=sys.stderr)
    if as_json:
        report = {
            "files": {role: str(path) for role, path in paths.items()},
            "areas": [area._asdict() for area in areas],
            "findings": [finding._asdict() for finding in result.findings],
            "warnings": result.warnings,
            "chips": result.summary.chips,
            "backend": result.summary.backend,
        }
        print(json.dumps(report))
        return
    rows = [
        (area.class_name, f"{area.area_ha:,.2f}", "" if area.share is None else f"{area.share:.1%}")
        for area in areas
        if area.area_ha or area.share is not None
    ]
    print()
    print_table([("class", "hectares", "share"), *rows], "<>>")
    print()
    shown = ("landcover", "confidence", "polygons", "areas", "item")
    print_table([(role, str(paths[role])) for role in shown if role in paths], "<<")
