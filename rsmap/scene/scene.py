"""An opened scene: its grid, its bands, and any box of its pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

import numpy as np

from rsmap.core.choices import NODATA
from rsmap.core.grid import Box, Grid
from rsmap.core.scaling import Units
from rsmap.scene.piece import VALID, Piece, Pixels
from rsmap.scene.product import Finding

STRIP_PIXELS = 1 << 21
"""Pixels read at once from a scene that is being averaged down."""


@dataclass(frozen=True)
class Scene:
    name: str
    stem: str
    grid: Grid
    pieces: tuple[Piece, ...]
    units: Units
    striped: bool
    acquired: datetime | None
    findings: tuple[Finding, ...]

    @property
    def roles(self) -> list[str]:
        return [role for role in self.pieces[0].bands if all(role in p.bands for p in self.pieces)]

    @property
    def names_bands(self) -> bool:
        return all(band.name for band in self.pieces[0].bands.values())

    @property
    def is_rgb_image(self) -> bool:
        return self.units == "8-bit"

    @cached_property
    def _boxes(self) -> np.ndarray:
        return np.array([piece.box for piece in self.pieces])

    def part(self, box: Box) -> Scene:
        pieces = (
            replace(piece, box=piece.box.clip(box).shift(-box.top, -box.left))
            for piece in self.pieces
        )
        return replace(self, grid=self.grid.part(box), pieces=tuple(pieces))

    def read(self, roles: Sequence[str], box: Box, factor: int = 1) -> Pixels:
        """A box of `grid.coarsened(factor)`, each pixel the mean of the valid ones in it."""
        if factor == 1:
            return self._read(roles, box)
        pixels = Pixels.empty(len(roles), box.shape)
        width = min(box.shape[1], max(1, STRIP_PIXELS // factor**2))
        for strip in box.split(max(1, STRIP_PIXELS // (factor**2 * width)), width):
            fine = self._read(roles, strip.times(factor))
            counts = _pool(np.add, (fine.state == VALID).astype(np.float32), factor)
            at = strip.within(box)
            pixels.values[:, *at] = _pool(np.add, fine.values, factor) / np.maximum(counts, 1)
            pixels.state[at] = np.where(counts > 0, VALID, _pool(np.maximum, fine.state, factor))
        return pixels

    def _read(self, roles: Sequence[str], box: Box) -> Pixels:
        """Where pieces overlap, the first with a clear view wins."""
        top, left, bottom, right = self._boxes.T
        meets = (top < box.bottom) & (left < box.right) & (bottom > box.top) & (right > box.left)
        pieces = [
            self.pieces[index] for index in np.flatnonzero(meets & (top < bottom) & (left < right))
        ]
        if len(pieces) == 1 and box.clip(pieces[0].box) == box:
            return pieces[0].read(roles, self.grid, box)
        pixels = Pixels.empty(len(roles), box.shape)
        for piece in pieces:
            part = box.clip(piece.box)
            new, at = piece.read(roles, self.grid, part), part.within(box)
            better = (pixels.state[at] != VALID) & (new.state != NODATA)
            np.copyto(pixels.values[:, *at], new.values, where=better)
            np.copyto(pixels.state[at], new.state, where=better)
        return pixels


def _pool(combine: np.ufunc, pixels: np.ndarray, factor: int) -> np.ndarray:
    """Combine each square of pixels, in an order that does not depend on the array's size."""
    for _ in range(2):
        pooled = pixels[..., ::factor, :].copy()
        for start in range(1, factor):
            combine(pooled, pixels[..., start::factor, :], out=pooled)
        pixels = pooled.swapaxes(-1, -2)
    return pixels
