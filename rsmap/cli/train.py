"""`rsmap train`"""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from rsmap.choices import Head, ModelName, TrainingPrecision
from rsmap.cli import options
from rsmap.files import check_free


def train(
    context: Context,
    data: options.ClassFolders,
    output: Annotated[Path, Option("--output", "-o", help="The weights file to write.")],
    recipe: Annotated[
        Path | None, Option(help="A TOML recipe, such as those in workflows/. Options override it.")
    ] = None,
    ground_size: options.GroundSize = None,
    model: Annotated[
        ModelName | None, Option(case_sensitive=False, help="The network. [default: fg_swin_kan]")
    ] = None,
    head: Annotated[
        Head | None,
        Option(case_sensitive=False, help="One label a chip, or cells within it. [default: chip]"),
    ] = None,
    epochs: Annotated[float | None, Option(help="Passes over the training images.")] = None,
    steps: Annotated[
        int | None, Option(help="Steps of the optimiser, in place of --epochs.")
    ] = None,
    train_share: Annotated[
        float | None, Option(help="The rest is kept for `rsmap evaluate`. [default: 0.8]")
    ] = None,
    seed: Annotated[int | None, Option(help="Of the split and of training. [default: 0]")] = None,
    bands: options.ImageBands = None,
    sensor: options.Sensor = None,
    scale: options.Scale = None,
    offset: options.Offset = None,
    start: Annotated[Path | None, Option(help="Weights from an earlier run to go on from.")] = None,
    device: options.Device = "auto",
    precision: Annotated[
        TrainingPrecision, Option(case_sensitive=False, help="auto is mixed where that is faster.")
    ] = "auto",
    workers: Annotated[int, Option(help="GPUs or CPU processes that share each batch.")] = 1,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Train weights on class folders. An interrupted run goes on when it is started again.

    \b
    Example:
      rsmap train UCMerced_LandUse --ground-size 0.3 -o mine.safetensors
    """
    from rsmap.cli.terminal import progress_bar
    from rsmap.training.curves import curve_paths
    from rsmap.training.recipe import read_recipe
    from rsmap.weights.file import read_weights

    images = options.image_options(context) | _given(train_share=train_share)
    length = _given(epochs=epochs, steps=steps)
    settings = read_recipe(
        recipe, _given(model=model, head=head, seed=seed, data=images, schedule=length)
    )
    earlier = read_weights(start) if start else None
    for path in (output, *curve_paths(output)):
        check_free(path, overwrite)

    from rsmap.training import loop

    with progress_bar() as show:
        info = loop.train(
            data,
            output,
            settings,
            device=device,
            precision=precision,
            workers=workers,
            start=earlier,
            progress=show,
        )
    if as_json:
        print(
            json.dumps(
                {"weights": str(output), "ground_size": info.ground_size, "scores": info.scores}
            )
        )
        return
    for name, score in info.scores.items():
        print(f"{name.replace('_', ' ')}: {score}")
    print(f"Wrote {output}, which maps at {info.ground_size:.3g} m a pixel.")


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
