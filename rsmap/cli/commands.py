"""The list of commands, and what surrounds every one."""

import atexit
import gc
import io
import logging
import os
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
from rsmap.core.secrets import without_secrets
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


class _HidingStream(io.TextIOWrapper):
    """For what is neither rsmap's error nor a log record: usage errors, warnings and crashes."""

    def write(self, text: str) -> int:
        super().write(without_secrets(text) if isinstance(text, str) else text)
        return len(text)


def set_up_process() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    sys.stderr = _HidingStream(
        sys.stderr.buffer, sys.stderr.encoding, "backslashreplace", line_buffering=True
    )
    log = logging.getLogger("rsmap")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    # Else the libraries' own objects are searched for cycles time and again, and at exit.
    gc.set_threshold(50_000)
    atexit.register(_skip_last_collection)
    if os.environ.get("RSMAP_SHOW_COMMAND"):  # for the QGIS plugin's log
        print("Command: rsmap", *map(without_secrets, sys.argv[1:]), file=sys.stderr)


def run() -> None:
    try:
        app()
    except RsmapError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
