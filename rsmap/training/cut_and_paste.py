"""Training chips made of many labelled patches, so that one pass sees dozens of labels."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from scipy import ndimage
from torch.utils.data import Dataset

from rsmap.core.choices import CELL, CELLS, CHIP
from rsmap.training import augment_chips, shapes
from rsmap.training.labelled_chip import Sample
from rsmap.training.patches import UNLABELLED, Patch, crop, faded
from rsmap.training.recipe import Recipe

SQUARE = 64
"""Side of a patch that is pasted whole."""
SQUARE_CELLS = SQUARE // CELL
MAX_SQUARES = 4
DOMINATED_SHARE = 0.4
OPEN_WATER_SHARE = 0.6
THIN_CLOUD, THICK_CLOUD = 0.25, 0.55


class Canvas(NamedTuple):
    image: np.ndarray
    labels: np.ndarray
    pieces: np.ndarray
    """Numbers each piece, so that the cuts between them can be found."""


class PastedChips(Dataset[Sample]):
    """Chip number `index` is always the same one, so a run resumes exactly.

    A run that goes on from earlier ones takes another `series`, so that it sees new chips.
    """

    def __init__(
        self, patches: Sequence[Patch], recipe: Recipe, count: int, series: int = 0
    ) -> None:
        self.recipe, self.count, self.series = recipe, count, series
        classes = recipe.classes
        self.partial = [patch for patch in patches if patch.share < 1]
        self.known = [
            [patch for patch in patches if patch.code == code and patch.is_known]
            for code in range(len(classes))
        ]
        self.wide = [code for code, land in enumerate(classes) if not land.narrow]
        self.water = [code for code, land in enumerate(classes) if land.water]
        self.open_water = [p for code in self.water for p in self.known[code] if p.share == 1]
        self.bands = patches[0].image.shape[2]
        self.outputs = len(classes) + (recipe.disturbance.cloud > 0)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Sample:
        rng = np.random.default_rng([self.recipe.seed, index, self.series])
        augmentation = self.recipe.disturbance
        cloudy = rng.random() < augmentation.cloud
        if rng.random() < self.recipe.mosaic.whole:
            image, labels = self._whole(rng)
            squares = _no_squares()
        else:
            image, labels, _ = canvas = self._pieces(rng)
            squares = self._paste_squares(rng, canvas, allow_partial=not cloudy)
        water = np.isin(labels, self.water)[..., None]
        if water.any() and rng.random() < augmentation.rough_water:
            image += augment_chips.rough_water(rng, image.shape) * water
        if water.any() and rng.random() < augmentation.peat:
            image += augment_chips.peat(rng, image) * water
        if water.any() and rng.random() < augmentation.shallows:
            image += augment_chips.shallows(rng, image.shape) * water
        if rng.random() < augmentation.season:
            hazy = self.recipe.scaling is not None and self.recipe.scaling.white is not None
            image += augment_chips.withering(rng, image, hazy) * ~water
        for name, share in augmentation.leafless.items():
            if rng.random() < share:
                bare = augment_chips.leafless(rng, image)
                trees = augment_chips.garden_trees(rng, image) * self._among(
                    labels, augmentation.gardens
                )
                image += (bare - image) * np.maximum(trees, self._among(labels, [name]))[..., None]
        if rng.random() < augmentation.shadow:
            image *= augment_chips.shade(rng)
        if cloudy:
            image, opacity = augment_chips.add_cloud(rng, image)
            labels[opacity > THIN_CLOUD] = UNLABELLED
            labels[opacity > THICK_CLOUD] = self.outputs - 1
        one_hot = labels == np.arange(self.outputs)[:, None, None]
        shares = one_hot.reshape(-1, CELLS, CELL, CELLS, CELL).mean((2, 4), dtype=np.float32)
        image = augment_chips.through_sensor(rng, image, augmentation)
        return Sample(np.ascontiguousarray(image.transpose(2, 0, 1)), shares, squares)

    def _among(self, labels: np.ndarray, names: Sequence[str]) -> np.ndarray:
        codes = [code for code, land in enumerate(self.recipe.classes) if land.name in names]
        return np.isin(labels, codes)

    def _whole(self, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        is_water = self.open_water and rng.random() < OPEN_WATER_SHARE
        patch = _any(rng, self.open_water if is_water else self.known[self._wide_class(rng)])
        image, labels = crop(rng, patch, (CHIP, CHIP), self.recipe.mosaic.zoom)
        return image.astype(np.float32), labels.astype(np.int16)

    def _pieces(self, rng: Generator) -> Canvas:
        """Fill irregular pieces from random patches, and lay plots and ribbons over them."""
        layout = self.recipe.mosaic
        fields = shapes.voronoi(rng, int(rng.integers(4, 10)))
        image = np.empty((CHIP, CHIP, self.bands), np.float32)
        canvas = Canvas(image, np.empty((CHIP, CHIP), np.int16), np.zeros_like(fields))
        dominant = self._wide_class(rng)
        dominance = rng.uniform(0.6, 1.1) if rng.random() < DOMINATED_SHARE else 0.0
        # A real lake or forest looks the same all over, which no mix of patches does.
        alike = self._patch(rng, dominant) if rng.random() < 0.5 else None
        for number in np.unique(fields):
            dominated = rng.random() < dominance
            patch = self._patch(rng, dominant if dominated else self._wide_class(rng))
            self._paste(rng, canvas, fields == number, alike if dominated and alike else patch)

        odds = np.array([layout.small_classes.get(land.name, 0) for land in self.recipe.classes])
        for _ in range(rng.integers(layout.small_pieces + 1)):
            patch = self._patch(rng, rng.choice(len(odds), p=odds / odds.sum()))
            self._paste(rng, canvas, shapes.plot(rng), patch)
        for _ in range(rng.integers(layout.channels + 1) if dominant not in self.water else 0):
            river = max(self.water, key=lambda code: self.recipe.classes[code].narrow)
            patch = _any(rng, self.open_water)._replace(code=river)
            self._paste(rng, canvas, shapes.ribbon(rng), patch)
        for code, land in enumerate(self.recipe.classes):
            for _ in range(rng.integers(layout.roads.get(land.name, 0) + 1)):
                road = faded(_any(rng, self.known[code]), rng.uniform(0, 0.2))
                self._paste(rng, canvas, shapes.ribbon(rng), road)

        if rng.random() < layout.soft_edges:
            cuts = ndimage.morphological_gradient(canvas.pieces, 3) > 0
            blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.5, 0.9))
            image[cuts] = blurred.reshape(image.shape)[cuts]
        return canvas

    def _wide_class(self, rng: Generator) -> int:
        own = self.recipe.mosaic.large_classes
        odds = np.array([own.get(self.recipe.classes[code].name, 1.0) for code in self.wide])
        return int(rng.choice(self.wide, p=odds / odds.sum()))

    def _patch(self, rng: Generator, code: int) -> Patch:
        patch = _any(rng, self.known[code])
        if rng.random() < self.recipe.mosaic.plain.get(self.recipe.classes[code].name, 0):
            return faded(patch, 0.04 + 0.4 * rng.random() ** 1.5)
        return patch

    def _paste(self, rng: Generator, canvas: Canvas, outline: np.ndarray, patch: Patch) -> None:
        left, top, width, height = cv2.boundingRect(outline.view(np.uint8))
        if width:
            box = np.s_[top : top + height, left : left + width]
            inside = outline[box] > 0
            image, labels = crop(rng, patch, inside.shape, self.recipe.mosaic.zoom)
            canvas.image[box][inside] = image[inside]
            canvas.labels[box][inside] = labels[inside]
            canvas.pieces[box][inside] = canvas.pieces.max() + 1

    def _paste_squares(self, rng: Generator, canvas: Canvas, allow_partial: bool) -> np.ndarray:
        """Paste whole patches. Some are all one class, so that a square's edge is no clue."""
        squares, half = _no_squares(), CELLS // 2
        for slot in range(MAX_SQUARES):
            if rng.random() < 0.45:
                continue
            is_partial = allow_partial and self.partial and rng.random() < 0.65
            patch = _any(rng, self.partial if is_partial else self.known[self._wide_class(rng)])
            corner = np.array(divmod(slot, 2)) * half
            row, column = corner + rng.integers(0, half - SQUARE_CELLS + 1, 2)
            box = np.s_[row * CELL : row * CELL + SQUARE, column * CELL : column * CELL + SQUARE]
            canvas.image[box], canvas.labels[box] = crop(rng, patch, (SQUARE, SQUARE))
            if not patch.is_known:
                squares[slot] = patch.code, row, column, patch.share
        return squares


def _no_squares() -> np.ndarray:
    return np.full((MAX_SQUARES, 4), UNLABELLED, np.float32)


def _any(rng: Generator, patches: Sequence[Patch]) -> Patch:
    return patches[int(rng.integers(len(patches)))]
