"""A run's loss, learning rate and validation scores, as a table and a chart."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from rsmap.io.publish import check_free, replacing
from rsmap.io.signatures import FIGURE_DPI, is_figure, starts_with
from rsmap.io.tables import write_records

COLUMNS = "step", "loss", "learning_rate", "validation_loss", "validation_accuracy"


def curve_paths(weights: Path) -> tuple[Path, Path]:
    stem = weights.name.removesuffix(".safetensors")
    return weights.with_name(f"{stem}_curves.csv"), weights.with_name(f"{stem}_curves.png")


def check_curves_free(weights: Path, overwrite: bool) -> None:
    table, chart = curve_paths(weights)
    check_free(table, starts_with(",".join(COLUMNS) + "\n"), overwrite)
    check_free(chart, is_figure, overwrite)


def write_curves(history: list[dict[str, float]], weights: Path) -> None:
    table, chart = curve_paths(weights)
    rows = [{"step": step, **row} for step, row in enumerate(history, 1)]
    with replacing(table) as path:
        write_records(path, COLUMNS, rows)

    def curve(column: str) -> np.ndarray:
        return np.array([(row["step"], row[column]) for row in rows if column in row]).T

    figure = Figure((11, 3.4), layout="constrained")
    loss, accuracy, rate = figure.subplots(1, 3, sharex=True)
    spans = np.array_split(curve("loss"), min(len(rows), 100), axis=1)
    loss.plot(*np.array([span.mean(1) for span in spans]).T, label="training")
    loss.plot(*curve("validation_loss"), "o-", markersize=3, label="validation")
    loss.legend()
    accuracy.plot(*curve("validation_accuracy"), "o-", markersize=3, color="C1")
    rate.plot(*curve("learning_rate"))
    for axes, title in zip(
        figure.axes, ("Loss", "Validation accuracy", "Learning rate"), strict=True
    ):
        axes.set(title=title, xlabel="step")
    with replacing(chart) as path:
        figure.savefig(path, dpi=FIGURE_DPI)
