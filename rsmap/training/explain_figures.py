"""The files of `rsmap explain`: a sheet of Grad-CAM heatmaps, and a plot of the features."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from rsmap.core.choices import Progress
from rsmap.core.legend import LandClass
from rsmap.io.signatures import FIGURE_DPI, figure_size, is_figure, starts_with
from rsmap.io.tables import write_table
from rsmap.models.scorer import ChipScorer
from rsmap.training.explain import embed, final_features, grad_cam
from rsmap.training.folders import Labelled
from rsmap.training.reader import Reader, middle_chip

MOST_IMAGES, MOST_POINTS, FEWEST_POINTS = 100, 3000, 5
BATCH = 16
MARKERS = "o^sDv"
SHEET_DPI, PAIR_PIXELS = 100, (440, 245)


def _is_sheet(path: Path) -> bool:
    size = figure_size(path, SHEET_DPI)
    return size is not None and bool(((np.add(size, 1) % PAIR_PIXELS) <= 1).all())


FILES = {
    "grad_cam.png": _is_sheet,
    "features.png": is_figure,
    "features.csv": starts_with(r"image,class,x,y\n"),
}


def evenly(images: Sequence[Labelled], most: int) -> list[Labelled]:
    """Up to `most` images, taking from each class in turn."""
    by_class = [list(own) for _, own in itertools.groupby(sorted(images, key=_label), _label)]
    turns = (image for turn in itertools.zip_longest(*by_class) for image in turn if image)
    return sorted(itertools.islice(turns, most), key=_label)


def _label(image: Labelled) -> int:
    return image.label


def draw_grad_cam(
    scorer: ChipScorer,
    classes: Sequence[LandClass],
    paths: Mapping[Path, Reader],
    label: int | None,
    output: Path,
    progress: Progress,
) -> list[dict[str, object]]:
    """Each image beside its heat map. Returns what each heat map is of."""
    columns = min(len(paths), math.ceil((len(paths) / 2) ** 0.5))
    rows = math.ceil(len(paths) / columns)
    figure = Figure(
        tuple(np.multiply(PAIR_PIXELS, (columns, rows)) / SHEET_DPI), layout="constrained"
    )
    grid = figure.subplots(rows, 2 * columns, squeeze=False).reshape(-1, 2)
    shown: list[dict[str, object]] = []
    for path, (left, right) in zip(paths, grid, strict=False):
        chip = middle_chip(paths[path].read(path))
        found = grad_cam(scorer, chip, len(classes), label)
        name = classes[found.label].name
        colour = np.resize(chip, (3, *chip.shape[1:])).transpose(1, 2, 0)
        left.imshow(colour)
        right.imshow(colour.mean(2), cmap="gray", vmin=0, vmax=255)
        right.imshow(found.heat, cmap="turbo", alpha=0.5, vmin=0, vmax=1)
        left.set_title(f"{path.parent.name}/{path.name}"[-34:], size=8, parse_math=False)
        right.set_title(f"{name}, {found.probability:.0%}", size=9, parse_math=False)
        shown.append({"image": str(path), "class": name, "probability": found.probability})
        progress("Grad-CAM", len(shown), len(paths))
    for axes in grid.flat:
        axes.set_axis_off()
    figure.savefig(output, dpi=SHEET_DPI)
    return shown


def draw_features(
    scorer: ChipScorer,
    classes: Sequence[LandClass],
    reader: Reader,
    images: Sequence[Labelled],
    output: Path,
    progress: Progress,
) -> None:
    """The plot, and its points as a table of the same name."""
    features = []
    for first in range(0, len(images), BATCH):
        chips = [middle_chip(reader.read(image.path)) for image in images[first : first + BATCH]]
        features.append(final_features(scorer, chips))
        progress("Features", first + len(chips), len(images))
    points, labels = embed(np.concatenate(features)), np.array([image.label for image in images])
    rows = [
        (str(image.path), classes[image.label].name, *point)
        for image, point in zip(images, points.round(3), strict=True)
    ]
    write_table(output.with_suffix(".csv"), [("image", "class", "x", "y"), *rows])

    figure = Figure((10, 7), layout="constrained")
    axes, present = figure.subplots(), np.unique(labels).tolist()
    marks = []
    for code in present:
        x, y = points[labels == code].T
        marker = MARKERS[code % len(MARKERS)]
        marks.append(axes.scatter(x, y, s=18, color=classes[code].colour, marker=marker))
    names = [classes[code].name for code in present]
    legend = figure.legend(
        marks, names, loc="outside right upper", ncols=math.ceil(len(names) / 30)
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    axes.set(xticks=[], yticks=[], title=f"t-SNE of the final features of {len(images):,} images")
    figure.savefig(output, dpi=FIGURE_DPI)
