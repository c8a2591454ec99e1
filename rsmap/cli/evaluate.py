"""`rsmap evaluate`"""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rsmap.cli import options
from rsmap.cli.option_groups import takes, training_images
from rsmap.core.errors import OptionError, WeightsError
from rsmap.io.publish import publishing

FIGURES = "precision", "recall", "specificity", "f1", "iou"


@takes(training_images)
def evaluate(
    data: Annotated[Path, Argument(help="A folder of images/ and masks/, or of class folders.")],
    weights: Annotated[
        list[str], Option(help="sentinel2, or a file. Give it once for each repeat of a run.")
    ],
    model: options.Model = None,
    split: options.Split = "test",
    legend: options.Legend = None,
    ignore: options.Ignore = None,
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
    """Score weights on images that they were not trained on: with masks, or in class folders.

    \b
    Examples:
      rsmap evaluate tiles --weights mine.safetensors
      rsmap evaluate UCMerced_LandUse --weights mine.safetensors
    """
    from rsmap.cli.terminal import progress_bar
    from rsmap.models.weights.registry import find_weights
    from rsmap.runtime import Network
    from rsmap.training import evaluate as work
    from rsmap.training.held_out import held_out
    from rsmap.training.pixels.evaluate import evaluate_tiles, held_out_tiles
    from rsmap.training.pixels.pairs import holds_pairs

    has_masks = holds_pairs(data)
    if (legend or ignore) and not has_masks:
        raise OptionError(f"--legend and --ignore are for masks, and {data} has no masks/.")
    given = options.given(shared | {"legend": legend and str(legend), "ignore": ignore})
    choose: Any = held_out_tiles if has_masks else held_out
    score: Any = evaluate_tiles if has_masks else work.evaluate
    files = [find_weights(name, model) for name in dict.fromkeys(weights)]
    if len({(w.info.model, *(land.name for land in w.info.classes)) for w in files}) > 1:
        raise WeightsError(
            "Several --weights are repeats of one run: one network, the same classes."
        )
    if files[0].info.from_labels and files[0].info.head != "pixel":
        raise WeightsError(
            f"{weights[0]} was trained on a scene. Score its map with `rsmap assess`."
        )
    folder = output or Path(f"{files[0].path.stem}_evaluation")
    with publishing(folder, work.FILES, overwrite) as staging, progress_bar() as show:
        chosen = [choose(data, file, split, given) for file in files]
        runs = [
            score(Network(file, device, precision), images, show)
            for file, images in zip(files, chosen, strict=True)
        ]
        summary = work.summarise(runs)
        written = work.write_evaluation(runs, summary, staging)
    if as_json:
        print(json.dumps(summary | {"files": [str(folder / name) for name in written]}))
    else:
        _show(summary, folder)


def _show(summary: dict[str, Any], folder: Path) -> None:
    from rsmap.cli.terminal import print_table

    def per_cent(figures: dict[str, Any], name: str) -> str:
        parts = figures[name], figures.get(f"{name}_std")
        return " +- ".join(f"{100 * part:.2f}" for part in parts if part is not None)

    unit = "pixels" if "pixels" in summary else "images"
    macro = {"name": "(macro)", unit: summary[unit], **summary["macro"]}
    rows = [
        (row["name"], f"{row[unit]:,}", *(per_cent(row, name) for name in FIGURES))
        for row in (*summary["classes"], macro)
    ]
    print_table([("class", unit, *FIGURES), *rows], "<>>>>>>")
    print()
    for run in summary["runs"]:
        of = "the pixels of {images:,} images" if unit == "pixels" else "{images:,}"
        print(("{weights}: {overall_accuracy:.2%} of " + of + " in {split}").format(**run))
    print(f"Overall accuracy: {per_cent(summary, 'overall_accuracy')}%")
    if unit == "pixels":
        print(f"Mean IoU: {per_cent(summary, 'mean_iou')}%")
    print(f"Wrote {folder}")
