"""`rsmap change`"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import rsmap
from rsmap.cli import options

ROWS_SHOWN = 20


def change(
    before: Annotated[str, Argument(help="The earlier map, or its folder.")],
    after: Annotated[str, Argument(help="The later one.")],
    min_area: Annotated[
        float | None, Option(help="Smallest change, in hectares. [default: 10 pixels]")
    ] = None,
    max_shift: Annotated[int, Option(help="Pixels of misregistration to forgive.")] = 1,
    min_confidence: Annotated[
        float | None,
        Option(help="Per cent that both maps need. [default: judge by the probability that moved]"),
    ] = None,
    match: options.Match = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A folder. [default: <before>_to_<after>_change]"),
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Map what became what between two maps, with polygons, hectares and a report.

    \b
    Example:
      rsmap change june2020_rsmap june2024_rsmap
    """
    from rsmap.analysis.change_map import totals_of
    from rsmap.cli.terminal import print_table

    files, rows = rsmap.change(
        before,
        after,
        output,
        min_area=min_area,
        max_shift=max_shift,
        min_confidence=min_confidence,
        match=match,
        overwrite=overwrite,
    )
    totals = totals_of(rows)
    if as_json:
        transitions = [row._asdict() for row in rows]
        print(
            json.dumps(
                {"files": list(map(str, files)), "hectares": totals, "transitions": transitions}
            )
        )
        return
    changes = [(r.before, r.after, f"{r.area_ha:,.2f}") for r in rows if r.status == "changed"]
    if changes:
        print_table([("before", "after", "hectares"), *changes[:ROWS_SHOWN]], "<<>")
        print()
    print_table([(status, f"{area:,.2f} ha") for status, area in totals.items()], "<>")
    print(f"\nWrote {files[0].parent}. Open {files[-1].name} there to see it.")
