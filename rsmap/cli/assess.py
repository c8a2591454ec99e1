"""`rsmap assess`"""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import rsmap
from rsmap.cli import options


def assess(
    land_map: options.Map,
    reference: Annotated[str, Argument(help="Points, polygons, a raster or a table.")],
    field: options.Field = None,
    legend: options.Legend = None,
    match: options.Match = None,
    crs: options.Crs = None,
    exclude: Annotated[
        str | None, Option(help="Ground to leave out, such as the polygons that were trained on.")
    ] = None,
    probability_sample: Annotated[
        bool,
        Option(
            "--probability-sample",
            help="Your own points are random, over the map or within its classes: estimate areas.",
        ),
    ] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A folder. [default: <stem>_assessment]")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Measure a map's accuracy against a reference and, from random points, its true areas.

    \b
    Example:
      rsmap assess virginia_rsmap/virginia_landcover.tif virginia_sample.gpkg
    """
    from rsmap.cli.terminal import print_table

    found = rsmap.assess(
        land_map,
        reference,
        field=field,
        legend=legend,
        match=match,
        crs=crs,
        exclude=exclude,
        probability_sample=probability_sample,
    )
    files, report = found.save(output, overwrite=overwrite), found.as_dict()
    if as_json:
        print(json.dumps(report | {"files": list(map(str, files))}))
        return
    overall = _figure(report, "overall_accuracy")
    keys = found.titles
    rows = [
        (row["class_name"], f"{row[found.unit]:,}", *(_figure(row, key) for key in keys))
        for row in found.classes
    ]
    print_table([("class", found.unit, *keys.values()), *rows], "<>" + ">" * len(keys))
    print(f"\nOverall accuracy: {overall}% on {report['count']:,} {found.unit}")
    if found.overall_accuracy_margin is None:
        print("The reference is not a probability sample, so this holds for its own ground alone.")
    else:
        print("Figures are weighted by area, with 95% intervals.")
    print(f"Wrote {files[0].parent}")


def _figure(row: dict[str, Any], key: str) -> str:
    gain = 1 if key.endswith("_ha") else 100
    parts = [f"{gain * x:,.1f}" for x in (row[key], row.get(f"{key}_margin")) if x is not None]
    return " +- ".join(parts) or "not measured"
