"""`rsmap inspect`"""

import json

from typer import Context

import rsmap
from rsmap.cli import options


def inspect(
    context: Context,
    scene: options.Scene,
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
    as_json: options.AsJson = False,
) -> None:
    """Show how a scene would be read, and why, without mapping it.

    \b
    Example:
      rsmap inspect examples/virginia.tif
    """
    from rsmap.cli.terminal import print_findings

    findings = rsmap.inspect(scene, **options.api_options(context))
    if as_json:
        print(json.dumps({"findings": [finding._asdict() for finding in findings]}))
    else:
        print_findings(findings)
