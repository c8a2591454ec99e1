"""A confusion matrix, the figures that come from it, and its table and chart."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from rsmap.io.signatures import FIGURE_DPI
from rsmap.io.tables import write_table

MOST_CELLS_WRITTEN = 45
"""Past this many classes the chart has no room for counts."""


@dataclass(frozen=True)
class Confusion:
    names: tuple[str, ...]
    counts: np.ndarray
    """A row for each true class, and a column for each that was found."""

    @classmethod
    def of(cls, names: tuple[str, ...], true: ArrayLike, found: ArrayLike) -> Self:
        """The labels count from 0."""
        pairs = np.asarray(true, np.int64) * len(names) + np.asarray(found, np.int64)
        return cls(names, np.bincount(pairs, minlength=len(names) ** 2).reshape(len(names), -1))

    @property
    def overall(self) -> float:
        return float(self.counts.trace() / self.counts.sum())

    def by_class(self) -> dict[str, np.ndarray]:
        """NaN where nothing shows a figure, as for the recall of a class that never occurs."""
        right, true, found = self.counts.diagonal(), self.counts.sum(1), self.counts.sum(0)
        others = self.counts.sum() - true
        with np.errstate(invalid="ignore"):
            return {
                "precision": right / found,
                "recall": right / true,
                "specificity": (others - (found - right)) / others,
                "f1": 2 * right / (true + found),
                "iou": right / (true + found - right),
            }

    def macro(self) -> dict[str, float]:
        """Means over the classes that occur. One that is never found has a precision of 0."""
        occurs = self.counts.sum(1) > 0
        return {name: float(np.nan_to_num(x[occurs]).mean()) for name, x in self.by_class().items()}

    def write(self, path: Path, true: str = "true", found: str = "predicted") -> None:
        rows = zip(self.names, self.counts.tolist(), strict=True)
        write_table(path, [(f"{true} \\ {found}", *self.names), *((n, *row) for n, row in rows)])

    def draw(
        self, path: Path, true: str = "true", found: str = "predicted", title: str = ""
    ) -> None:
        from matplotlib.figure import Figure

        count = len(self.names)
        side = 3.5 + 0.36 * min(count, MOST_CELLS_WRITTEN)
        figure = Figure((side + 0.8, side), layout="constrained")
        axes = figure.subplots()
        shares = self.counts / np.maximum(self.counts.sum(1, keepdims=True), 1)
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        figure.colorbar(image, shrink=0.6, label="share of the row's count")
        text: dict[str, Any] = {
            "parse_math": False,
            "fontsize": 9 * min(1, MOST_CELLS_WRITTEN / count),
        }
        axes.set_xticks(
            range(count), self.names, rotation=60, ha="right", rotation_mode="anchor", **text
        )
        axes.set_yticks(range(count), self.names, **text)
        axes.set(
            xlabel=found,
            ylabel=true,
            title=title or f"{self.overall:.2%} of {self.counts.sum():,} agree",
        )
        for row, column in np.argwhere(self.counts) if count <= MOST_CELLS_WRITTEN else ():
            colour = "white" if shares[row, column] > 0.5 else "black"
            number = str(self.counts[row, column])
            size = min(8, 34 / len(number))
            axes.text(column, row, number, ha="center", va="center", color=colour, size=size)
        figure.savefig(path, dpi=FIGURE_DPI)
