"""From what the user gave to a scene, with every decision and its evidence."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from rsmap.core.choices import RGB
from rsmap.core.errors import SceneError
from rsmap.core.grid import Box, Grid
from rsmap.core.options import Options
from rsmap.core.scaling import Scaling, holds_zero
from rsmap.core.threads import for_each
from rsmap.io.urls import printable
from rsmap.scene.bands import BandChoice, choose_bands
from rsmap.scene.find import find_products
from rsmap.scene.numbers import check_like_training, choose_numbered_bands, read_as_numbers
from rsmap.scene.optional_bands import Usable, covers, usable_bands
from rsmap.scene.piece import Piece
from rsmap.scene.product import Finding, Product
from rsmap.scene.quality import codes_of
from rsmap.scene.radiometry import Radiometry, choose_radiometry
from rsmap.scene.raster import Header, are_remote, check_size
from rsmap.scene.scene import Scene
from rsmap.scene.sensors import band_key, sensor_named_in


class Needs(NamedTuple):
    """What some weights ask of a scene."""

    bands: tuple[str, ...] = RGB
    raw: bool = False
    scaling: Scaling | None = None
    """Of the values that they learned from."""
    optional: tuple[str, ...] = ("nir",)
    """Of `OPTIONAL_BANDS`. Those that the scene has are among its roles."""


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
    for tiles, choice in groups:
        _open_remote_bands(tiles, choice, needs)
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
            piece, found = _piece(tile, choice, radiometry, grid, options, needs)
            pieces.append(piece)
            findings += found
    if len(kinds) > 1:
        raise SceneError(f"{name} mixes 8-bit RGB images with reflectance. Map each kind apart.")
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


def _open_remote_bands(tiles: list[Product], choice: BandChoice, needs: Needs) -> None:
    """All at once, since one after another they would take longer than a small map."""
    optional = [at for role, at in choice.others.items() if role in needs.optional]
    places = *choice.roles.values(), *choice.quality, *optional

    def read_header(band: tuple[Product, int]) -> None:
        tile, place = band
        with suppress(*[SceneError] * (place in optional)):  # `usable_bands` tells of those
            _ = tile.bands[place].raster.header

    if are_remote(tiles[0].bands):
        apart = {tile.bands[at].raster: (tile, at) for tile in tiles for at in reversed(places)}
        for_each(read_header, list(apart.values()), at_once=True)


def _piece(
    tile: Product,
    choice: BandChoice,
    radiometry: Radiometry,
    grid: Grid,
    options: Options,
    needs: Needs,
) -> tuple[Piece, list[Finding]]:
    mask_clouds, own = options.clouds != "off", _finest(tile, choice).grid
    quality = [
        (tile.bands[place], codes)
        for place, kind in choice.quality.items()
        if (codes := codes_of(tile, tile.bands[place], kind, mask_clouds))
    ]
    wanted = (*RGB, *needs.bands, *needs.optional)
    bands = {role: tile.bands[at] for role, at in choice.roles.items() if role in wanted}
    extra = Usable()
    if asked := {role: tile.bands[at] for role, at in choice.others.items() if role in wanted}:
        extra = usable_bands(asked, bands["red"], radiometry.calibrations["red"], own)
    piece = Piece(
        own.footprint_in(grid).clip(grid.box),
        bands | extra.bands,
        radiometry.calibrations | extra.calibrations,
        (*quality, *((band, band_key(band.name)) for band in tile.flags)),
        mask_clouds,
        needed=tuple(role for role in needs.bands if role in choice.roles),
        black_is_data=needs.scaling is not None and needs.raw and holds_zero(needs.scaling),
        is_reflectance=radiometry.units == "reflectance",
    )
    about_bands = [*_describe_extra(tile, choice, extra), *extra.left_out]
    return piece, [*about_bands, radiometry.finding, _describe_masks(piece)]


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
    if not all(math.isfinite(sum(g.resolution)) and min(g.resolution) > 0 for g in kinds.values()):
        raise SceneError(
            f"{name} lies off the Earth in the CRS that it states. Assign the right one."
        )
    finest = min(max(g.resolution) for g in kinds.values())
    base = next(g for g in grids if max(g.resolution) < finest * 1.05)
    if max(base.resolution) > coarsest:
        raise SceneError(
            f"{name} has pixels of {max(base.resolution):,.0f} m, too coarse for the weights, "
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
    height, width = grid.resolution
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
