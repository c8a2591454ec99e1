"""Accuracy on class folders through the back ends that make maps, and an evaluation's files."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rsmap.analysis.confusion import Confusion
from rsmap.core.choices import Progress
from rsmap.io.signatures import is_confusion_table, is_figure, starts_with
from rsmap.io.tables import write_records, write_table
from rsmap.models.weights.integrity import check_scores
from rsmap.runtime import Network
from rsmap.training.held_out import HeldOut, recipe_of
from rsmap.training.pixels.evaluate import MaskEvaluation
from rsmap.training.reader import middle_chip

IMAGES_AT_ONCE = 64
FILES = {
    "metrics.csv": starts_with(r"name,(images|pixels),precision,.*,overall_accuracy(_std)?\n"),
    "confusion.csv": is_confusion_table,
    "confusion.png": is_figure,
    "predictions.csv": starts_with(r"weights,image,true,predicted,confidence\n"),
}


@dataclass(frozen=True)
class Evaluation:
    network: Network
    held_out: HeldOut
    probabilities: np.ndarray
    """(images, classes)."""
    chips_a_second: float
    """Of the network alone."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(land.name for land in self.network.weights.info.classes)

    @property
    def confusion(self) -> Confusion:
        true = [image.label for image in self.held_out.images]
        return Confusion.of(self.names, true, self.probabilities.argmax(1))


def evaluate(
    network: Network, held_out: HeldOut, progress: Progress = lambda *_: None
) -> Evaluation:
    backend, paths = network.load(), [image.path for image in held_out.images]
    recipe, classes = recipe_of(network.weights), len(network.weights.info.classes)
    narrow = [code for code, land in enumerate(recipe.classes if recipe else ()) if land.narrow]
    scores, seconds = [], 0.0
    with ThreadPoolExecutor() as pool:
        for first in range(0, len(paths), IMAGES_AT_ONCE):
            images = pool.map(held_out.reader.read, paths[first : first + IMAGES_AT_ONCE])
            chips = np.stack([middle_chip(image) for image in images])
            started = time.perf_counter()
            cells = backend.score(chips)
            check_scores(network.weights.path, cells)
            seconds += time.perf_counter() - started
            scores.append(_one_label(cells[..., :classes].reshape(len(chips), -1, classes), narrow))
            progress(f"Scoring {network.weights.path.name}", first + len(chips), len(paths))
    return Evaluation(network, held_out, np.concatenate(scores), len(paths) / seconds)


def _one_label(cells: np.ndarray, narrow: list[int]) -> np.ndarray:
    """The mean of an image's cells. As in training, a road or river need only fill an eighth."""
    scores = cells.mean(1)
    best = np.sort(cells[..., narrow], axis=1)[:, -max(1, cells.shape[1] // 8) :].mean(1)
    scores[:, narrow] = 0
    scores *= (1 - best.sum(1, keepdims=True)).clip(0) / scores.sum(1, keepdims=True).clip(1e-9)
    scores[:, narrow] = best
    return scores / scores.sum(1, keepdims=True)


def summarise(runs: Sequence[Evaluation | MaskEvaluation]) -> dict[str, Any]:
    """Each figure's mean over the runs and, where there are several, its standard deviation."""
    confusions = [run.confusion for run in runs]
    unit = "images" if isinstance(runs[0], Evaluation) else "pixels"

    def spread(name: str, values: Sequence[float]) -> dict[str, float | None]:
        known = [value for value in values if not np.isnan(value)]
        figures = {name: float(np.mean(known)) if known else None}
        if len(runs) > 1:
            figures[f"{name}_std"] = float(np.std(known, ddof=1)) if len(known) > 1 else None
        return figures

    def spreads(figures: Sequence[dict[str, Any]]) -> dict[str, float | None]:
        each = (spread(name, [run[name] for run in figures]) for name in figures[0])
        return {name: value for pair in each for name, value in pair.items()}

    by_class = [confusion.by_class() for confusion in confusions]
    return {
        "images": sum(len(run.held_out.images) for run in runs),
        **spread("overall_accuracy", [confusion.overall for confusion in confusions]),
        unit: sum(int(confusion.counts.sum()) for confusion in confusions),
        **spread("mean_iou", [confusion.macro()["iou"] for confusion in confusions]),
        "macro": spreads([confusion.macro() for confusion in confusions]),
        "classes": [
            {
                "name": name,
                unit: sum(int(confusion.counts[code].sum()) for confusion in confusions),
                **spreads([{key: x[code] for key, x in figures.items()} for figures in by_class]),
            }
            for code, name in enumerate(confusions[0].names)
        ],
        "runs": [
            {
                "weights": str(run.network.weights.path),
                "split": run.held_out.description,
                "images": len(run.held_out.images),
                "overall_accuracy": confusion.overall,
                "mean_iou": confusion.macro()["iou"],
            }
            for run, confusion in zip(runs, confusions, strict=True)
        ],
        "confusion": np.sum([confusion.counts for confusion in confusions], axis=0).tolist(),
    }


def write_evaluation(
    runs: Sequence[Evaluation | MaskEvaluation], summary: dict[str, Any], folder: Path
) -> list[str]:
    """Returns the names of the files. Masks have no table of predictions."""
    unit = "pixels" if "pixels" in summary else "images"
    metrics, table, chart, predictions = (folder / name for name in FILES)
    overall = {key: value for key, value in summary.items() if key.startswith("overall")}
    rows = [
        *summary["classes"],
        {"name": "(macro)", unit: summary[unit], **summary["macro"], **overall},
    ]
    write_records(metrics, list(rows[-1]), rows)
    names = runs[0].confusion.names
    confusion = Confusion(names, np.array(summary["confusion"]))
    confusion.write(table)
    confusion.draw(chart)
    found = [
        (
            str(run.network.weights.path),
            str(image.path),
            names[image.label],
            names[p.argmax()],
            p.max().round(4),
        )
        for run in runs
        if isinstance(run, Evaluation)
        for image, p in zip(run.held_out.images, run.probabilities, strict=True)
    ]
    if found:
        write_table(predictions, [("weights", "image", "true", "predicted", "confidence"), *found])
    return [name for name in FILES if (folder / name).exists()]
