"""`rsmap train`"""

import json
import math
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

import rsmap
from rsmap.cli import options
from rsmap.cli.option_groups import takes, training_images
from rsmap.core.choices import IOU_OF, Head, ModelName, TrainingPrecision
from rsmap.core.errors import OptionError

FOR_LABELS = "field", "crs", "nodata", "mask", "mosaic"
FOR_FOLDERS = (
    "recipe",
    "head",
    "epochs",
    "train_share",
    "teacher",
    "precision",
    "workers",
    "ignore",
    "minutes",
)
FOR_BOTH = "legend", "model", "device", "steps", "seed", "overwrite"
FIGURES = {"users_accuracy": "precision", "producers_accuracy": "recall", "iou": "iou"}


@takes(training_images)
def train(
    context: Context,
    data: Annotated[
        list[str],
        Argument(
            help="Scenes with --labels; or a folder of images/ and masks/, or of class folders."
        ),
    ],
    output: Annotated[Path, Option("--output", "-o", help="The weights file to write.")],
    labels: Annotated[
        list[str] | None, Option(help="Polygons, points or a raster of your classes on the scenes.")
    ] = None,
    field: options.Field = None,
    legend: options.Legend = None,
    ignore: options.Ignore = None,
    crs: options.Crs = None,
    model: Annotated[
        ModelName | None, Option(case_sensitive=False, help="The network. [default: fg_swin_kan]")
    ] = None,
    start: Annotated[str | None, Option(help="Weights to go on from.")] = None,
    teacher: Annotated[
        str | None, Option(help="Weights that show where each road or river is in its image.")
    ] = None,
    steps: Annotated[
        int | None, Option(help="Steps of the optimiser. With --labels, fine-tune for this many.")
    ] = None,
    minutes: Annotated[
        float | None, Option(help="Train for this long, with the schedule fitted to it.")
    ] = None,
    *,
    seed: Annotated[int | None, Option(help="Of the split and of training. [default: 0]")] = None,
    nodata: options.Nodata = None,
    mask: options.Mask = None,
    mosaic: options.Mosaic = False,
    recipe: Annotated[
        Path | None, Option(help="A TOML recipe, such as those in workflows/. Options override it.")
    ] = None,
    head: Annotated[
        Head | None,
        Option(case_sensitive=False, help="One label a chip, or cells within it. [default: chip]"),
    ] = None,
    epochs: Annotated[float | None, Option(help="Passes over the training images.")] = None,
    train_share: Annotated[
        float | None,
        Option(help="The rest is kept for `rsmap evaluate`. [default: 0.8; 1 with masks]"),
    ] = None,
    device: options.Device = "auto",
    precision: Annotated[
        TrainingPrecision | None,
        Option(case_sensitive=False, help="[default: mixed where that is faster]"),
    ] = None,
    workers: Annotated[
        int | None, Option(min=1, help="GPUs or CPU processes that share each batch. [default: 1]")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
    **shared: Any,
) -> None:
    """Train your own classes, from labels on a scene, images and masks, or class folders.

    \b
    Examples:
      rsmap train scene.tif --labels labels.gpkg --field class -o mine.safetensors
      rsmap train tiles --legend legend.csv --minutes 5 -o mine.safetensors
      rsmap train UCMerced_LandUse --ground-size 0.3 -o mine.safetensors
    """
    given = {name: x for name, x in context.params.items() if x is not None and x is not False}
    if misplaced := [name for name in (FOR_FOLDERS if labels else FOR_LABELS) if name in given]:
        needs = "is for class folders or masks, not for --labels" if labels else "needs --labels"
        raise OptionError(f"--{misplaced[0].replace('_', '-')} {needs}.")
    if not labels and (len(data) > 1 or Path(data[0]).is_file()):
        raise OptionError("Give one folder of training data, or pass --labels to train on a scene.")
    report, lines = (_train_on_labels if labels else _train_on_folder)(
        options.given(shared), given, output
    )
    print(json.dumps({"weights": str(output), **report}) if as_json else "\n".join(lines))


def _pick(given: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: given[name] for name in names if name in given}


def _train_on_labels(
    images: dict[str, Any], given: dict[str, Any], output: Path
) -> tuple[dict[str, Any], list[str]]:
    from rsmap.cli.terminal import progress_bar, table_lines

    settings = images | _pick(given, *FOR_LABELS, *FOR_BOTH)
    settings["weights"] = given.get("start")
    with progress_bar() as show:
        confusion = rsmap.teach(given["data"], given["labels"], output, progress=show, **settings)
    figures, counts = confusion.by_class(), confusion.counts.sum(1).tolist()
    classes = [
        {"class_id": code + 1, "class_name": name, "pixels": counts[code]}
        | {
            label: figures[key][code]
            if counts[code] and not math.isnan(figures[key][code])
            else None
            for label, key in FIGURES.items()
        }
        for code, name in enumerate(confusion.names)
    ]
    rows: list[tuple[str, ...]] = [
        ("code", "class", "held-out pixels", "user's", "producer's", "IoU")
    ]
    for code, name, pixels, *shares in (row.values() for row in classes):
        rows.append((str(code), str(name), f"{pixels:,}", *map(_per_cent, shares)))
    lines = [*table_lines(rows, "><>>>>"), ""]
    scores = {"validation_accuracy": round(confusion.overall, 4)} if any(counts) else {}
    lines += [f"Accuracy on held-out labelled ground: {x:.1%}" for x in scores.values()]
    lines += ["To measure a class, label it in two or more places apart."] * (not all(counts))
    return {"scores": scores, "classes": classes}, [*lines, f"Wrote {output}"]


def _train_on_folder(
    images: dict[str, Any], given: dict[str, Any], output: Path
) -> tuple[dict[str, Any], list[str]]:
    from rsmap.cli.terminal import progress_bar, table_lines

    settings = images | _pick(given, *FOR_FOLDERS, *FOR_BOTH, "start")
    with progress_bar() as show:
        info = rsmap.train(given["data"][0], output, progress=show, **settings)
    scores = {name: score for name, score in info.scores.items() if not name.startswith(IOU_OF)}
    report: dict[str, Any] = {"ground_size": info.resolution, "scores": scores}
    lines = []
    if info.head == "pixel":
        report["mean_iou"] = scores["validation_mean_iou"]
        report["classes"] = [
            {"class_id": code, "class_name": land.name, "iou": info.scores.get(IOU_OF + land.name)}
            for code, land in info.legend.items()
        ]
        rows = [
            (str(code), name, _per_cent(iou))
            for code, name, iou in map(dict.values, report["classes"])
        ]
        lines = [*table_lines([("code", "class", "held-out IoU"), *rows], "><>"), ""]
    lines += [f"{name.replace('_', ' ')}: {score}" for name, score in scores.items()]
    return report, [*lines, f"Wrote {output}, which maps at {info.resolution:.3g} m a pixel."]


def _per_cent(share: float | None) -> str:
    return "not measured" if share is None else f"{share:.1%}"
