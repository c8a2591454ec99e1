"""`rsmap classify`"""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import rsmap
from rsmap.cli import options
from rsmap.cli.option_groups import mapping, reading, searching, takes


@takes(searching, reading, mapping)
def classify(
    scene: options.Scene,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A folder. [default: <stem>_rsmap]")
    ] = None,
    *,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
    **shared: Any,
) -> None:
    """Turn a scene, or several dates of one place, into a land-cover map and polygons.

    \b
    Examples:
      rsmap classify examples/virginia.tif --model fg_swin_kan
      rsmap classify may.tif july.tif september.tif
      rsmap classify earth-search --aoi farm.geojson --dates 2024-05/2024-09
    """
    from rsmap.cli.terminal import print_areas, print_findings, print_table, progress_bar
    from rsmap.products.area_table import area_rows

    polygons, polygon_format = not shared.pop("no_polygons"), shared.pop("polygon_format")
    with progress_bar() as show:
        result = rsmap.classify(scene, progress=show, **shared)
        print_findings(result.findings, sys.stderr)
        paths = result.save(
            output, polygons=polygons, polygon_format=polygon_format, overwrite=overwrite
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
    shown = (
        "landcover",
        "confidence",
        "probabilities",
        "count",
        "polygons",
        "areas",
        "report",
        "item",
    )
    print_table([(role, str(paths[role])) for role in shown if role in paths], "<<")
