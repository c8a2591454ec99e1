"""The `rsmap` command. Each command imports its work only when it runs, so `--help` is quick."""

import atexit
import gc
import logging
import signal
import sys
from typing import Annotated

import typer

from rsmap.cli.areas import areas
from rsmap.cli.assess import assess
from rsmap.cli.batch import batch
from rsmap.cli.change import change
from rsmap.cli.classify import classify
from rsmap.cli.evaluate import evaluate
from rsmap.cli.explain import explain
from rsmap.cli.export import export
from rsmap.cli.inspect import inspect
from rsmap.cli.models import models
from rsmap.cli.sample import sample
from rsmap.cli.train import train
from rsmap.core.errors import RsmapError
from rsmap.core.version import VERSION

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    classify,
    inspect,
    batch,
    train,
    sample,
    assess,
    areas,
    change,
    evaluate,
    explain,
    export,
    models,
):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"rsmap {VERSION}")
        raise typer.Exit


@app.callback()
def _rsmap(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Land-cover maps from satellite and aerial scenes."""


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # which torch brings, and which lists all that is not freed
        gc.freeze()


def main() -> None:
    log = logging.getLogger("rsmap")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    # Else the libraries' own objects are searched for cycles time and again, and at exit.
    gc.set_threshold(50_000)
    atexit.register(_skip_last_collection)
    # A job that is told to stop removes its temporary files, as one that is interrupted does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except RsmapError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
