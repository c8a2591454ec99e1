"""The `rsmap` command. Each command imports its work only when it runs, so `--help` is quick."""

import sys
from typing import Annotated

import typer

from rsmap import __version__
from rsmap.cli.train import train
from rsmap.errors import RsmapError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (train,):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"rsmap {__version__}")
        raise typer.Exit


@app.callback()
def _rsmap(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Land-cover maps from satellite and aerial scenes."""


def main() -> None:
    try:
        app()
    except RsmapError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
