"""`rsmap areas`"""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

import rsmap
from rsmap.cli import options

ROWS_SHOWN = 20


def areas(
    land_map: options.Map,
    zones: Annotated[str, Option(help="Parcels or districts: polygons in any format and CRS.")],
    field: Annotated[
        str | None, Option(help="The one field to keep as each zone's name. [default: all]")
    ] = None,
    crs: options.Crs = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A .csv or .gpkg. [default: <stem>_zones.csv]")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Zonal statistics: a map's hectares by class in each zone.

    \b
    Example:
      rsmap areas virginia_rsmap/virginia_landcover.tif --zones parcels.gpkg
    """
    from rsmap.cli.terminal import print_table

    found = rsmap.zone_areas(land_map, zones, field=field, crs=crs)
    path, rows = found.save(output, overwrite=overwrite), found.rows()
    if as_json:
        print(json.dumps({"file": str(path), "zones": rows}))
        return
    first = found.label
    shown = [name for name, hectares in found.hectares.items() if (hectares > 0).any()]
    lines = [(row[first], *(_figure(row[name]) for name in shown)) for row in rows[:ROWS_SHOWN]]
    print_table([(first, *shown), *lines], "<" + ">" * len(shown))
    print(f"\nWrote {path}, with a row for each zone: {len(rows):,}.")


def _figure(hectares: float | None) -> str:
    return "not measured" if hectares is None else f"{hectares:,.2f}"
