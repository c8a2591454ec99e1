"""`rsmap batch`"""

import json
import sys
from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Exit, Option

import rsmap
from rsmap.cli import options
from rsmap.cli.option_groups import mapping, reading, takes

if TYPE_CHECKING:
    from rsmap.archive.summary import Archive


@takes(reading, mapping)
def batch(
    context: Context,
    sources: Annotated[
        list[str],
        Argument(help="Folders, globs, list files, s3:// prefixes and STAC; or one job file."),
    ],
    output: Annotated[
        str | None, Option("--output", "-o", help="A folder, or an s3:// prefix.")
    ] = None,
    dates: options.Dates = None,
    max_cloud: options.MaxCloud = None,
    collections: options.Collections = None,
    mosaic: Annotated[
        bool, Option("--mosaic", help="Map each source's tiles as one scene.")
    ] = False,
    *,
    no_merge: Annotated[bool, Option("--no-merge", help="Make no mosaic of the maps.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List the scenes and the work.")] = False,
    as_json: options.AsJson = False,
    **shared: Any,
) -> None:
    """Map an archive, and join its maps. Run it again to do only what is left.

    \b
    Examples:
      rsmap batch scenes/ -o maps
      rsmap batch earth-search -o maps --aoi 3.5,50.9,3.9,51.2 --dates 2024-05/2024-09
    """
    from rsmap.cli.terminal import progress_bar

    # Only what was typed may override a job file.
    typed: dict[str, Any] = {
        name.removeprefix("no_"): not value if name.startswith("no_") else value
        for name, value in context.params.items()
        if getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE"
        and name != "as_json"
    }
    with progress_bar() as show:
        archive = rsmap.batch(progress=show, **typed)
    (_print_json if as_json else _print_plan if dry_run else _print_result)(archive)
    if archive.stopped:
        print(f"Stopped, since this kept happening: {archive.stopped}", file=sys.stderr)
        print("Mend that, and run the same command again.", file=sys.stderr)
    if archive.failed and not dry_run:
        raise Exit(1)


def _print_json(archive: Archive) -> None:
    from rsmap.archive.summary import INDEX, areas_of

    mosaics = [
        {"files": archive.files(name), "areas": [area._asdict() for area in areas_of(record)]}
        for name, record in archive.mosaics.items()
    ]
    scenes = [row.cells() | {"mapped_now": row.is_new} for row in archive.rows]
    report = {"report": f"{archive.output}/{INDEX}", "scenes": scenes, "mosaics": mosaics}
    print(json.dumps(report | {"stopped": archive.stopped}))


def _print_plan(archive: Archive) -> None:
    from rsmap.cli.terminal import print_table

    rows = [
        (row.status, f"{row.planned_chips:,}" if row.planned_chips else "", row.scene, row.cause)
        for row in archive.rows
    ]
    print_table([("status", "chips", "scene", ""), *rows], "<><<")
    work = [row.planned_chips or 0 for row in archive.rows if row.status == "waiting"]
    print(f"\n{len(work):,} of {len(rows):,} scenes are to be mapped: {sum(work):,} chips.")


def _print_result(archive: Archive) -> None:
    from rsmap.archive.summary import INDEX, SUMMARY, areas_of
    from rsmap.cli.terminal import print_areas, print_table

    for record in archive.mosaics.values():
        print_areas(areas_of(record))
    counts = Counter(row.status for row in archive.rows)
    new = sum(row.is_new for row in archive.rows)
    print("\nScenes:", ", ".join(f"{n:,} {status}" for status, n in counts.items()), end="; ")
    print(f"{new:,} mapped in this run.")
    if counts["earlier"]:
        print("Earlier results stay in the mosaic. Delete a result's folder to leave it out.")
    files = [("summary", f"{archive.output}/{SUMMARY}"), ("report", f"{archive.output}/{INDEX}")]
    print_table([*(("mosaic", url) for url in archive.maps), *files], "<<")
