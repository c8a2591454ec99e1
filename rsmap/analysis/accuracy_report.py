"""The figures of an assessment, and its files."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rsmap.analysis.confusion import Confusion
from rsmap.analysis.estimates import Sample
from rsmap.analysis.map_pages import MapPages
from rsmap.io.publish import publishing
from rsmap.io.signatures import is_confusion_table, is_figure, starts_with
from rsmap.io.tables import write_records

FILES = {
    "accuracy.csv": starts_with(r"class_name,\w+,users_accuracy,.*,overall_accuracy(_margin)?\n"),
    "confusion.csv": is_confusion_table,
    "confusion.png": is_figure,
}
TITLES = {
    "users_accuracy": "user's %",
    "producers_accuracy": "producer's %",
    "f1": "F1 %",
    "iou": "IoU %",
    "mapped_ha": "mapped ha",
    "estimated_ha": "estimated ha",
}


@dataclass(frozen=True)
class Assessment:
    """A figure that cannot be known is None. A `_margin` is half of a 95% interval."""

    stem: str
    confusion: Confusion
    """Counts, with a row for each reference class and a column for each map class."""
    unit: str
    """What is counted: points or pixels."""
    overall_accuracy: float
    overall_accuracy_margin: float | None
    """None unless the reference is a probability sample."""
    classes: list[dict[str, Any]]
    inputs: tuple[Path, ...] = ()
    reference: str = ""
    """The name of its file."""
    pages: MapPages | None = None

    @property
    def titles(self) -> dict[str, str]:
        """Of the figures that each class has, by their keys."""
        return {key: title for key, title in TITLES.items() if key in self.classes[0]}

    def as_dict(self) -> dict[str, Any]:
        return {
            "unit": self.unit,
            "count": int(self.confusion.counts.sum()),
            "overall_accuracy": self.overall_accuracy,
            "overall_accuracy_margin": self.overall_accuracy_margin,
            "classes": self.classes,
            "confusion": self.confusion.counts.tolist(),
        }

    def save(self, folder: str | Path | None = None, *, overwrite: bool = False) -> list[Path]:
        """Write the tables and the chart into `folder`, `<stem>_assessment` by default.

        The map's report gains them too.
        """
        folder = Path(folder or f"{self.stem}_assessment")
        whole = {key: value for key, value in self.as_dict().items() if key.startswith("overall")}
        rows = [*self.classes, {"class_name": "(all)", self.unit: self.as_dict()["count"], **whole}]
        columns = [*self.classes[0], *(key for key in whole if whole[key] is not None)]
        with publishing(folder, FILES, overwrite, self.inputs) as staging:
            write_records(staging / "accuracy.csv", columns, rows)
            self.confusion.write(staging / "confusion.csv", "reference", "map")
            weighted = f"Counts of points. Weighted by area, {self.overall_accuracy:.1%} agree"
            title = "" if self.overall_accuracy_margin is None else weighted
            self.confusion.draw(staging / "confusion.png", "reference", "map", title)
        if self.pages:
            counts = self.confusion.counts
            self.pages.add(
                "accuracy",
                whole=self.as_dict(),
                source=self.reference,
                columns=self.titles,
                shown=np.flatnonzero(counts.any(0) | counts.any(1)).tolist(),
            )
        return [folder / name for name in FILES]


def counted(stem: str, confusion: Confusion, unit: str, hectares: np.ndarray) -> Assessment:
    """Every point or pixel weighs the same."""
    figures = confusion.by_class()
    columns = {
        "users_accuracy": figures["precision"],
        "producers_accuracy": figures["recall"],
        "f1": figures["f1"],
        "mapped_ha": hectares,
    }
    return Assessment(
        stem, confusion, unit, confusion.overall, None, _rows(confusion, unit, columns)
    )


def estimated(
    stem: str,
    confusion: Confusion,
    unit: str,
    hectares: np.ndarray,
    sample: Sample,
    true: np.ndarray,
    found: np.ndarray,
) -> Assessment:
    """Each point weighs as much ground as it stands for. Its classes are codes from 1."""
    codes, right = range(1, len(confusion.names) + 1), true == found
    users = np.array([sample.ratio(right, found == code) for code in codes])
    producers = np.array([sample.ratio(right, (true == code) & (found > 0)) for code in codes])
    areas = np.array([sample.total(true == code) for code in codes])
    areas[np.isnan(users[:, 0]) & (hectares > 0)] = np.nan  # no point checks what is mapped as it
    with np.errstate(divide="ignore"):
        f1 = 2 / (1 / users[:, 0] + 1 / producers[:, 0])
    columns = {
        "users_accuracy": users[:, 0],
        "users_accuracy_margin": users[:, 1],
        "producers_accuracy": producers[:, 0],
        "producers_accuracy_margin": producers[:, 1],
        "f1": np.where((users[:, 0] == 0) | (producers[:, 0] == 0), 0, f1),
        "mapped_ha": hectares,
        "estimated_ha": areas[:, 0],
        "estimated_ha_margin": areas[:, 1],
    }
    overall = sample.ratio(right, found > 0)
    return Assessment(stem, confusion, unit, *overall, _rows(confusion, unit, columns))


def _rows(confusion: Confusion, unit: str, columns: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    columns = columns | {"iou": columns["f1"] / (2 - columns["f1"])}
    return [
        {"class_name": name, unit: int(confusion.counts[place].sum())}
        | {
            key: None if math.isnan(x[place]) else round(float(x[place]), 6)
            for key, x in columns.items()
        }
        for place, name in enumerate(confusion.names)
    ]
