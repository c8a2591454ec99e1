"""Training chips made of many labelled patches, so that one pass sees dozens of labels."""

import cv2
import numpy as np
from numpy.random import Generator
from scipy import ndimage
from torch.utils.data import Dataset

from rsmap.choices import CELL, CELLS, CHIP
from rsmap.training.disturb import add_cloud, rough_water, smooth_noise, through_sensor
from rsmap.training.recipe import Recipe
from rsmap.training.sample import Sample

SQUARE = 64
"""Side of a patch that is pasted whole."""
SQUARE_CELLS = SQUARE // CELL
MAX_SQUARES = 4
DOMINATED_SHARE = 0.4
UNLABELLED = -1
THIN_CLOUD, THICK_CLOUD = 0.25, 0.55

Patches = list[list[np.ndarray]]
"""For each class, its images as (rows, columns, bands) grey levels."""


class Mosaics(Dataset[Sample]):
    """Mosaic number `index` is always the same one, so a run resumes exactly."""

    def __init__(self, patches: Patches, recipe: Recipe, count: int) -> None:
        self.patches = patches
        self.recipe = recipe
        self.count = count
        self.wide = [code for code, land in enumerate(recipe.classes) if not land.narrow]
        self.narrow = [code for code, land in enumerate(recipe.classes) if land.narrow]
        self.outputs = len(recipe.classes) + (recipe.disturbance.cloud > 0)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Sample:
        rng = np.random.default_rng([self.recipe.seed, index])
        disturbance = self.recipe.disturbance
        cloudy = rng.random() < disturbance.cloud
        image, labels = self._pieces(rng)
        narrow = self._paste_squares(rng, image, labels, allow_narrow=not cloudy)
        water = np.isin(labels, [c for c in self.wide if self.recipe.classes[c].water])
        if water.any() and rng.random() < disturbance.rough_water:
            image += rough_water(rng, image.shape) * water[..., None]
        if cloudy:
            image, opacity = add_cloud(rng, image)
            labels[opacity > THIN_CLOUD] = UNLABELLED
            labels[opacity > THICK_CLOUD] = self.outputs - 1
        one_hot = labels == np.arange(self.outputs)[:, None, None]
        shares = one_hot.reshape(-1, CELLS, CELL, CELLS, CELL).mean((2, 4), dtype=np.float32)
        image = through_sensor(rng, image, disturbance)
        return Sample(np.ascontiguousarray(image.transpose(2, 0, 1)), shares, narrow)

    def _pieces(self, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        """Fill irregular pieces from random patches."""
        image = np.empty((CHIP, CHIP, self.patches[0][0].shape[2]), np.float32)
        labels = np.empty((CHIP, CHIP), np.int16)
        dominant = rng.choice(self.wide)
        dominance = rng.uniform(0.6, 1.1) if rng.random() < DOMINATED_SHARE else 0.0
        # A real lake or forest looks the same all over, which no mix of patches does.
        alike = self._patch(rng, dominant) if rng.random() < 0.5 else None
        pieces = _voronoi(rng, int(rng.integers(4, 10)))
        for number, box in enumerate(ndimage.find_objects(pieces), 1):
            if box is None:
                continue
            dominated = rng.random() < dominance
            code = dominant if dominated else rng.choice(self.wide)
            patch = alike if dominated and alike is not None else self._patch(rng, code)
            inside = pieces[box] == number
            image[box][inside] = _crop(rng, patch, inside.shape)[inside]
            labels[box][inside] = code
        layout = self.recipe.mosaic
        if layout.small_pieces:
            self._paste_small_pieces(rng, image, labels, pieces)
        if layout.soft_edges and rng.random() < layout.soft_edges:
            cuts = ndimage.morphological_gradient(pieces, 3) > 0
            blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.5, 0.9))
            image[cuts] = blurred.reshape(image.shape)[cuts]
        return image, labels

    def _paste_small_pieces(
        self, rng: Generator, image: np.ndarray, labels: np.ndarray, pieces: np.ndarray
    ) -> None:
        layout = self.recipe.mosaic
        odds = np.array([layout.small_classes.get(land.name, 0) for land in self.recipe.classes])
        for _ in range(rng.integers(layout.small_pieces + 1)):
            corners = _plot_corners(rng)
            left, top, width, height = cv2.boundingRect(corners.clip(0, CHIP - 1))
            box = np.s_[top : top + height, left : left + width]
            outline = np.zeros((height, width), np.uint8)
            inside = cv2.fillPoly(outline, [corners], (1,), offset=(-left, -top)) > 0
            code = rng.choice(len(odds), p=odds / odds.sum())
            image[box][inside] = _crop(rng, self._patch(rng, code), inside.shape)[inside]
            labels[box][inside] = code
            pieces[box][inside] = pieces.max() + 1

    def _paste_squares(
        self, rng: Generator, image: np.ndarray, labels: np.ndarray, allow_narrow: bool
    ) -> np.ndarray:
        """Paste whole patches. Some are of wide classes, so that a square's edge is no clue."""
        narrow = np.full((MAX_SQUARES, 3), UNLABELLED)
        half = CELLS // 2
        for slot in range(MAX_SQUARES):
            if rng.random() < 0.45:
                continue
            is_narrow = allow_narrow and self.narrow and rng.random() < 0.65
            code = rng.choice(self.narrow if is_narrow else self.wide)
            row, column = np.array(divmod(slot, 2)) * half + rng.integers(
                0, half - SQUARE_CELLS + 1, 2
            )
            box = np.s_[row * CELL : row * CELL + SQUARE, column * CELL : column * CELL + SQUARE]
            image[box] = _crop(rng, self._patch(rng, code), (SQUARE, SQUARE))
            labels[box] = UNLABELLED if is_narrow else code
            if is_narrow:
                narrow[slot] = code, row, column
        return narrow

    def _patch(self, rng: Generator, code: int) -> np.ndarray:
        return self.patches[code][rng.integers(len(self.patches[code]))]


def _voronoi(rng: Generator, per_side: int) -> np.ndarray:
    """Number the pixels by the nearest of a jittered grid of points, with wobbled edges."""
    corners = np.indices((per_side, per_side)).reshape(2, -1)
    points = ((corners + rng.uniform(0.1, 0.9, corners.shape)) * CHIP / per_side).astype(int)
    background = np.ones((CHIP, CHIP), np.uint8)
    background[tuple(points)] = 0
    _, pieces = cv2.distanceTransformWithLabels(
        background, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    wobble = [rng.uniform(0, 4) * smooth_noise(rng, pieces.shape, 20) for _ in range(2)]
    return pieces[tuple(np.clip(np.indices(pieces.shape) + wobble, 0, CHIP - 1).astype(int))]


def _plot_corners(rng: Generator) -> np.ndarray:
    """A ragged rectangle at any place and angle: a wood, a field, a pond or a belt of trees."""
    width = CELL * 4 ** rng.random()
    length = min(width * 5 ** rng.random(), SQUARE)
    ring = np.array([-1 - 1j, -1j, 1 - 1j, 1, 1 + 1j, 1j, -1 + 1j, -1])
    ragged = rng.uniform(0, 0.25) * width * (rng.standard_normal(8) + 1j * rng.standard_normal(8))
    points = ring.real * length / 2 + 1j * ring.imag * width / 2 + ragged
    points = points * np.exp(2j * np.pi * rng.random()) + complex(*rng.uniform(0, CHIP, 2))
    return np.column_stack([points.real, points.imag]).round().astype(np.int32)


def _crop(rng: Generator, patch: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A random part of a patch, turned and flipped at random, and mirrored if it is too small."""
    patch = np.rot90(patch, int(rng.integers(4)))[:: rng.choice((1, -1))]
    short = np.maximum(np.subtract(shape, patch.shape[:2]), 0)
    if short.any():
        patch = np.pad(patch, [(0, short[0]), (0, short[1]), (0, 0)], "symmetric")
    top, left = rng.integers(0, np.subtract(patch.shape[:2], shape) + 1)
    return patch[top : top + shape[0], left : left + shape[1]]
