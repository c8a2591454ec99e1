"""`rsmap evaluate`"""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from rsmap.cli import options
from rsmap.cli.option_groups import takes, training_images
from rsmap.core.errors import WeightsError
from rsmap.io.publish import publishing

FIGURES = "precision", "recall", "specificity", "f1"


@takes(training_images)
def evaluate(
    data: options.ClassFolders,
    weights: Annotated[
        list[str], Option(help="sentinel2, or a file. Give it once for each repeat of a run.")
    ],
    model: options.Model = None,
    split: options.Split = "test",
    *,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A folder. [default: <weights>_evaluation]")
    ] = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
    **shared: Any,
) -> None:
    """Score weights on the class-folder images that they were not trained on.

    \b
    Example:
      rsmap evaluate UCMerced_LandUse --weights mine.safetensors
    """
    from rsmap.cli.terminal import progress_bar
    from rsmap.models.weights.registry import find_weights
    from rsmap.runtime import Network
    from rsmap.training import evaluate as work
    from rsmap.training.held_out import held_out

    files = [find_weights(name, model) for name in dict.fromkeys(weights)]
    if len({(w.info.model, *(land.name for land in w.info.classes)) for w in files}) > 1:
        raise WeightsError(
            "Several --weights are repeats of one run: one network, the same classes."
        )
    if files[0].info.from_labels:
        raise WeightsError(
            f"{weights[0]} was trained on a scene. Score its map with `rsmap assess`."
        )
    folder = output or Path(f"{files[0].path.stem}_evaluation")
    with publishing(folder, work.FILES, overwrite) as staging, progress_bar() as show:
        chosen = [held_out(data, file, split, options.given(shared)) for file in files]
        runs = [
            work.evaluate(Network(file, device, precision), images, show)
            for file, images in zip(files, chosen, strict=True)
        ]
        summary = work.summarise(runs)
        work.write_evaluation(runs, summary, staging)
    if as_json:
        print(json.dumps(summary | {"files": [str(folder / name) for name in work.FILES]}))
    else:
        _show(summary, folder)


def _show(summary: dict[str, Any], folder: Path) -> None:
    from rsmap.cli.terminal import print_table

    def per_cent(figures: dict[str, Any], name: str) -> str:
        parts = figures[name], figures.get(f"{name}_std")
        return " +- ".join(f"{100 * part:.2f}" for part in parts if part is not None)

    macro = {"name": "(macro)", "images": summary["images"], **summary["macro"]}
    rows = [
        (row["name"], str(row["images"]), *(per_cent(row, name) for name in FIGURES))
        for row in (*summary["classes"], macro)
    ]
    print_table([("class", "images", *FIGURES), *rows], "<>>>>>")
    print()
    for run in summary["runs"]:
        print("{weights}: {overall_accuracy:.2%} of {images:,} in {split}".format(**run))
    print(f"Overall accuracy: {per_cent(summary, 'overall_accuracy')}%")
    print(f"Wrote {folder}")
