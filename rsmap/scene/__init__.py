"""What a file means: its products, bands, scaling and masks, and reading its pixels."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rsmap.core.choices import NODATA, RGB
from rsmap.core.errors import SceneError
from rsmap.core.grid import Box, Grid
from rsmap.core.options import Options
from rsmap.core.scaling import Scaling, Units, holds_zero
from rsmap.io.urls import printable
from rsmap.scene.bands import BandChoice, choose_bands
from rsmap.scene.find import find_products
from rsmap.scene.numbers import check_like_training, choose_numbered_bands, read_as_numbers
from rsmap.scene.optional_bands import Usable, covers, usable_bands
from rsmap.scene.piece import VALID, Piece, Pixels
from rsmap.scene.product import Finding, Product
from rsmap.scene.quality import codes_of
from rsmap.scene.radiometry import choose_radiometry
from rsmap.scene.raster import Header, check_size
from rsmap.scene.sensors import band_key, sensor_named_in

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
    def is_picture(self) -> bool:
        return self.units == "picture"

    @cached_property
    def _boxes(self) -> np.ndarray:
        return np.array([piece.box for piece in self.pieces])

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
        pieces = [self.pieces[index] for index in np.flatnonzero(meets)]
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


class Needs(NamedTuple):
    """What some weights ask of a scene. The default is what every shipped one does."""

    bands: tuple[str, ...] = RGB
    raw: bool = False
    scaling: Scaling | None = None
    """Of the values that they learned from."""
    optional: tuple[str, ...] = ("nir",)
    """Of `OPTIONAL_BANDS`. Those that the scene has are among its roles."""
    snow_is_ground: bool = False
    """Pixels that a product's mask flags as snow are valid."""


def open_scene(source: Any, options: Options, coarsest: float, needs: Needs) -> Scene:
    """Work out what a scene is, or refuse it. `coarsest` is the largest pixel, in metres."""
    needed, raw, scaling = needs.bands, needs.raw, needs.scaling
    products, stem = find_products(source, options.mosaic)
    alike: dict[Any, list[Product]] = defaultdict(list)
    for product in products:
        if options.nodata is not None:
            product.bands = [replace(band, given_nodata=options.nodata) for band in product.bands]
        alike[_signature(product)].append(product)
    choose = choose_numbered_bands if raw else choose_bands
    groups = [(tiles, choose(tiles, options, needed)) for tiles in alike.values()]
    headers = [_finest(tile, choice) for tiles, choice in groups for tile in tiles]
    name = printable(products[0].name) if len(products) == 1 else f"the mosaic {stem}"
    grid = _common_grid(name, [header.grid for header in headers], coarsest)

    pieces: list[Piece] = []
    findings = [_describe_grid(grid, headers)]
    kinds = set()
    for tiles, choice in groups:
        for tile in tiles:
            _check_bands_meet(tile, choice)
        findings += choice.findings
        radiometries = (read_as_numbers if raw else choose_radiometry)(tiles, choice, options)
        if scaling and scaling.ranges:
            check_like_training(tiles, choice, radiometries[0], options, needed, scaling)
        for tile, radiometry in zip(tiles, radiometries, strict=True):
            kinds.add(radiometry.units)
            quality = [
                (tile.bands[place], codes)
                for place, kind in choice.quality.items()
                if (codes := codes_of(tile, tile.bands[place], kind, options.clouds != "off"))
            ]
            own = _finest(tile, choice).grid
            wanted = (*RGB, *needed, *needs.optional)
            bands = {role: tile.bands[at] for role, at in choice.roles.items() if role in wanted}
            asked = {role: tile.bands[at] for role, at in choice.others.items() if role in wanted}
            extra = Usable()
            if asked:
                extra = usable_bands(asked, bands["red"], radiometry.calibrations["red"], own)
            piece = Piece(
                own.footprint_in(grid).clip(grid.box),
                bands | extra.bands,
                radiometry.calibrations | extra.calibrations,
                (*quality, *((band, band_key(band.name)) for band in tile.flags)),
                mask_clouds=options.clouds != "off",
                needed=tuple(role for role in needed if role in choice.roles),
                black_is_data=scaling is not None and raw and holds_zero(scaling),
                mask_snow=not needs.snow_is_ground,
                is_reflectance=radiometry.units == "reflectance",
            )
            pieces.append(piece)
            findings += [*_describe_extra(tile, choice, extra), *extra.left_out]
            findings += [radiometry.finding, _describe_masks(piece)]
    if len(kinds) > 1:
        raise SceneError(f"{name} mixes 8-bit pictures with reflectance. Map each kind apart.")
    return Scene(
        name,
        stem,
        grid,
        tuple(pieces),
        units=kinds.pop(),
        striped=len(pieces) == 1 and headers[0].striped,
        acquired=products[0].acquired,
        findings=tuple(dict.fromkeys(findings)),
    )


def _pool(combine: np.ufunc, pixels: np.ndarray, factor: int) -> np.ndarray:
    """Combine each square of pixels, in an order that does not depend on the array's size."""
    for _ in range(2):
        pooled = pixels[..., ::factor, :].copy()
        for start in range(1, factor):
            combine(pooled, pixels[..., start::factor, :], out=pooled)
        pixels = pooled.swapaxes(-1, -2)
    return pixels


def _signature(product: Product) -> Any:
    """Products with one signature have the same bands."""
    headers = product.main_band.raster.header.bands
    names = tuple(band.name for band in product.bands)
    return names, tuple((h.dtype, h.colour) for h in headers), sensor_named_in(product.clues)


def _finest(product: Product, choice: BandChoice) -> Header:
    roles = RGB if set(RGB) <= set(choice.roles) else choice.roles
    headers = [product.bands[choice.roles[role]].raster.header for role in roles]
    return max(headers, key=lambda header: header.grid.width)


def _common_grid(name: str, grids: list[Grid], coarsest: float) -> Grid:
    """The first of the finest grids, grown to hold them all."""
    kinds = {(g.wkt, round(abs(g.transform.determinant) ** 0.5, 9)): g for g in reversed(grids)}
    if not all(
        math.isfinite(sum(g.ground_size)) and min(g.ground_size) > 0 for g in kinds.values()
    ):
        raise SceneError(
            f"{name} lies off the Earth in the CRS that it states. Assign the right one."
        )
    finest = min(max(g.ground_size) for g in kinds.values())
    base = next(g for g in grids if max(g.ground_size) < finest * 1.05)
    if max(base.ground_size) > coarsest:
        raise SceneError(
            f"{name} has pixels of {max(base.ground_size):,.0f} m, too coarse for the weights, "
            f"which take up to {coarsest:.0f} m. Use a finer scene, or other --weights."
        )
    grid = base.part(Box.around([grid.footprint_in(base) for grid in grids]))
    check_size(name, grid)
    return grid


def _check_bands_meet(product: Product, choice: BandChoice) -> None:
    grid = _finest(product, choice).grid
    for band in (product.bands[place] for place in (*choice.roles.values(), *choice.quality)):
        if not covers(band, grid):
            raise SceneError(
                f"{band.raster.name} covers other ground than the other bands of {product.name}. "
                "Give the files of one scene."
            )


def _describe_grid(grid: Grid, headers: list[Header]) -> Finding:
    height, width = grid.ground_size
    reason = f"measured on the ellipsoid, in {grid.crs_title}"
    if headers[0].warped:
        reason += ", warped by its control points or RPCs"
    if len(headers) > 1:
        reason += f", over {len(headers)} tiles"
    value = f"{grid.width:,} x {grid.height:,} pixels of {width:.3g} x {height:.3g} m"
    return Finding("grid", value, reason)


def _describe_extra(product: Product, choice: BandChoice, extra: Usable) -> list[Finding]:
    places = {role: choice.others[role] for role in extra.bands}
    used = ", ".join(f"{role}={product.names[at] or at + 1}" for role, at in places.items())
    return [Finding("more bands", used, choice.findings[-1].reason)] if used else []


def _describe_masks(piece: Piece) -> Finding:
    first = piece.bands[piece.needed[0]]
    marks = [f"nodata {first.nodata:g}"] if first.nodata is not None else []
    marks += ["the file's own mask"] * first.raster.header.has_mask
    marks += [
        band.name or "alpha" for band, kind in piece.quality if piece.mask_clouds or kind == "alpha"
    ]
    reason = "the scene's bands and tags" if marks else "the scene declares no mask"
    return Finding("masks", ", ".join(dict.fromkeys(marks)) or "black pixels", reason)
