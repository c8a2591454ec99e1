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
    min_confidence: Annotated[
        float, Option(help="Per cent that both maps need for a change to count.")
    ] = 70,
    match: options.Match = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A folder. [default: <before>_to_<after>_change]"),
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Map what became what between two maps, and tabulate the hectares.

    \b
    Example:
      rsmap change june2020_rsmap june2024_rsmap
    """
    from rsmap.cli.terminal import print_table

    files, rows = rsmap.change(
        before, after, output, min_confidence=min_confidence, match=match, overwrite=overwrite
    )
    totals = dict.fromkeys(("changed", "unchanged", "uncertain", "unmapped"), 0.0)
    for row in rows:
        totals[row.status] = round(totals[row.status] + row.area_ha, 6)
    if as_json:
        transitions = [row._asdict() for row in rows]
        print(
            json.dumps(
                {"files": list(map(str, files)), "hectares": totals, "transitions": transitions}
            )
        )
        return
    changes = [(r.before, r.after, f"{r.area_ha:,.2f}") for r in rows if r.status == "changed"]
    print_table([("before", "after", "hectares"), *changes[:ROWS_SHOWN]], "<<>")
    print()
    print_table([(status, f"{area:,.2f} ha") for status, area in totals.items()], "<>")
    print(f"\nWrote {files[0].parent}")
