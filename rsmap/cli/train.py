"""`rsmap train`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from rsmap.choices import Device
from rsmap.cli.options import AsJson
from rsmap.errors import OutputError


def train(
    data: Annotated[Path, typer.Argument(help="A folder with a folder of images for each class.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The weights file to write.")],
    recipe: Annotated[Path, typer.Option(help="A TOML recipe, such as those in workflows/.")],
    start: Annotated[
        Path | None, typer.Option(help="Weights from an earlier run to go on from.")
    ] = None,
    device: Annotated[Device, typer.Option(help="Where to train.")] = "auto",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
    as_json: AsJson = False,
) -> None:
    """Train weights on class folders. An interrupted run goes on when it is started again.

    \b
    Example:
      rsmap train eurosat --recipe workflows/sentinel2_fg_swin_kan_start.toml -o my.safetensors
    """
    from rsmap.cli.terminal import progress_bar
    from rsmap.training.recipe import read_recipe
    from rsmap.weights.file import read_weights

    settings = read_recipe(recipe)
    earlier = read_weights(start) if start else None
    if output.is_dir():
        raise OutputError(f"{output} is a folder. Give -o a file name, such as mine.safetensors.")
    if output.exists() and not overwrite:
        raise OutputError(f"{output} exists. Pass --overwrite to replace it, or change -o.")

    from rsmap.training import loop

    with progress_bar() as show:
        steps = settings.schedule.steps
        info = loop.train(
            data,
            output,
            settings,
            device,
            lambda done, _loss: show("Training", done, steps),
            earlier,
        )
    if as_json:
        print(json.dumps({"weights": str(output), "scores": info.scores}))
        return
    for name, score in info.scores.items():
        print(f"{name.replace('_', ' ')}: {score}")
    print(f"Wrote {output}")
