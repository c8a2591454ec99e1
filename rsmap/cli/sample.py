"""`rsmap sample`"""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

import rsmap
from rsmap.cli import options


def sample(
    land_map: options.Map,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A GeoPackage. [default: <stem>_sample.gpkg]")
    ] = None,
    count: Annotated[int, Option(help="Points in all.")] = 500,
    min_per_class: Annotated[int, Option(help="The fewest for a rare class.")] = 30,
    seed: Annotated[int, Option(help="The same seed draws the same points.")] = 0,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Draw random check points from each class of a map, to fill in in QGIS.

    \b
    Example:
      rsmap sample virginia_rsmap/virginia_landcover.tif --count 300
    """
    from rsmap.cli.terminal import print_table

    path, counts = rsmap.sample(
        land_map, output, count=count, min_per_class=min_per_class, seed=seed, overwrite=overwrite
    )
    if as_json:
        print(json.dumps({"file": str(path), "points": counts}))
        return
    print_table([("class", "points"), *((name, str(n)) for name, n in counts.items())], "<>")
    print(f"\nWrote {path}. Fill in its `reference` field in QGIS, then run `rsmap assess`.")
