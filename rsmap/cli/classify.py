"""`rsmap classify`"""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Context, Option

import rsmap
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
    crs: options.Crs = None,
    clouds: options.Clouds = "auto",
    mosaic: options.Mosaic = False,
    overlap: options.Overlap = None,
    per_chip: options.PerChip = False,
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
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Turn a scene into a land-cover map and polygons.

    \b
    Example:
      rsmap classify examples/virginia.tif --model fg_swin_kan
    """
    from rsmap.cli.terminal import print_areas, print_findings, print_table, progress_bar
    from rsmap.products.area_table import area_rows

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
    print_areas(areas)
    print()
    shown = ("landcover", "confidence", "probabilities", "polygons", "areas", "report", "item")
    print_table([(role, str(paths[role])) for role in shown if role in paths], "<<")
