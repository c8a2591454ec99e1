"""`rsmap explain`"""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rsmap.cli import options
from rsmap.cli.option_groups import takes, training_images
from rsmap.core.errors import OptionError
from rsmap.core.legend import name_key
from rsmap.io.publish import input_files, publishing


@takes(training_images)
def explain(
    images: Annotated[list[Path], Argument(help="Images, or one folder of class folders.")],
    weights: Annotated[str, Option(help="sentinel2, or a file from `rsmap train`.")],
    model: options.Model = None,
    class_name: Annotated[
        str | None, Option("--class", help="The class to explain. [default: the likeliest]")
    ] = None,
    per_class: Annotated[int, Option(min=1, help="Grad-CAM heatmaps from each class folder.")] = 1,
    split: options.Split = "test",
    *,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A folder. [default: <weights>_explained]")
    ] = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
    **shared: Any,
) -> None:
    """Draw where a network looks (Grad-CAM) and, for class folders, a t-SNE plot of its features.

    \b
    Example:
      rsmap explain UCMerced_LandUse --weights mine.safetensors
    """
    from rsmap.cli.terminal import progress_bar
    from rsmap.models.scorer import load_scorer
    from rsmap.models.weights.registry import find_weights
    from rsmap.runtime.devices import choose_device
    from rsmap.training import explain_figures
    from rsmap.training.held_out import held_out, reader_for

    file = find_weights(weights, model)
    classes = file.info.classes
    codes = {name_key(land.name): code for code, land in enumerate(classes)}
    if class_name is not None and name_key(class_name) not in codes:
        raise OptionError(f"--class must be one of {', '.join(land.name for land in classes)}.")
    if len(images) > explain_figures.MOST_IMAGES:
        raise OptionError(
            f"One sheet holds up to {explain_figures.MOST_IMAGES} images. Give fewer."
        )
    if len(images) == 1 and images[0].is_dir():
        chosen = held_out(images[0], file, split, options.given(shared))
        count = per_class * len({image.label for image in chosen.images})
        shown = explain_figures.evenly(chosen.images, min(count, explain_figures.MOST_IMAGES))
        readers = {image.path: chosen.reader for image in shown}
        points = explain_figures.evenly(chosen.images, explain_figures.MOST_POINTS)
    else:
        readers = {path: reader_for(file, [path], options.given(shared)) for path in images}
        points = []

    names = list(explain_figures.FILES)[
        : None if len(points) >= explain_figures.FEWEST_POINTS else 1
    ]
    folder = output or Path(f"{file.path.stem}_explained")
    # An earlier plot of the features would not match the new sheet, and goes if it is rsmap's.
    outputs = {
        name: is_own
        for name, is_own in explain_figures.FILES.items()
        if name in names or (overwrite and (folder / name).is_file() and is_own(folder / name))
    }
    inputs = input_files(list(readers), file.path)
    with publishing(folder, outputs, overwrite, inputs) as staging, progress_bar() as show:
        scorer = load_scorer(file).to(choose_device(device))
        label = codes.get(name_key(class_name or ""))
        found = explain_figures.draw_grad_cam(
            scorer, classes, readers, label, staging / names[0], show
        )
        if len(names) > 1:
            explain_figures.draw_features(
                scorer, classes, chosen.reader, points, staging / names[1], show
            )
    files = [str(folder / name) for name in names]
    print(json.dumps({"files": files, "images": found}) if as_json else "\n".join(files))
