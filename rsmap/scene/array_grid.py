"""Where an xarray object lies, however its loader names the axes and states the CRS."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pyproj
import rioxarray
import xarray as xr
from affine import Affine

from rsmap.core.errors import SceneError
from rsmap.core.grid import Grid

Array = xr.DataArray | xr.Dataset
Axes = tuple[Hashable, Hashable]

Y_NAMES = ("y", "lat", "latitude", "northing")
X_NAMES = ("x", "lon", "long", "longitude", "easting")
CRS_NAMES = ("crs", "spatial_ref", "epsg", "proj:epsg", "proj:code")


def axes_of(array: Array, name: str) -> Axes:
    """The dimensions that run down and across."""
    try:
        return array.rio.y_dim, array.rio.x_dim
    except rioxarray.exceptions.MissingSpatialDimensionError:
        dims = {str(dim).lower(): dim for dim in array.dims}
    down, across = ([dims[n] for n in names if n in dims] for names in (Y_NAMES, X_NAMES))
    if not (down and across):
        raise SceneError(
            f"Cannot tell the x and y axes of {name} among its dimensions "
            f"({', '.join(map(str, array.dims))}). Rename them to x and y."
        )
    return down[0], across[0]


def grid_of(array: Array, axes: Axes, name: str) -> Grid:
    placed = array.copy(deep=False).rio.set_spatial_dims(x_dim=axes[1], y_dim=axes[0])
    try:
        stored = placed.rio.transform()
        transform = stored if stored.b or stored.d else placed.rio.transform(recalc=True)
        crs = placed.rio.crs or _crs_beside(array, axes)
    except (rioxarray.exceptions.RioXarrayError, ValueError, pyproj.exceptions.CRSError) as error:
        raise SceneError(f"In {name}, no pixels lie on x and y axes: {error}") from error
    shape = array.sizes[axes[0]], array.sizes[axes[1]]
    grid = crs and Grid(crs.to_wkt(version="WKT2_2019"), transform, *shape)
    if not grid or transform.is_identity or not grid.is_on_earth:
        raise SceneError(
            f"There is no CRS or there are no coordinates in {name}. Set them with rioxarray's "
            ".rio.write_crs and .rio.write_transform."
        )
    _check_spacing(array, axes, grid, name)
    return Grid(grid.wkt, _corner_shift(array, transform) @ transform, *shape)


def _crs_beside(array: Array, axes: Axes) -> Any:
    """From a variable that no band points to, or else from axes that are in degrees."""
    variables = array.variables if isinstance(array, xr.Dataset) else array.coords
    for key, variable in variables.items():
        if {"crs_wkt", "spatial_ref", "grid_mapping_name"} & set(variable.attrs):
            return pyproj.CRS.from_cf(variable.attrs)
        if key in CRS_NAMES and variable.size == 1 and variable.to_numpy().item():
            return pyproj.CRS.from_user_input(variable.to_numpy().item())
    latitudes = array[axes[0]]
    says_degrees = "lat" in str(axes[0]).lower() or "degree" in latitudes.attrs.get("units", "")
    return pyproj.CRS(4326) if says_degrees and abs(latitudes).max() <= 90 else None


def _check_spacing(array: Array, axes: Axes, grid: Grid, name: str) -> None:
    """Coordinates are the truth; a transform may be left from before pixels were dropped."""
    names = ("xc", "yc") if grid.transform.b or grid.transform.d else axes[::-1]
    if not set(names) <= set(array.coords):
        return
    for axis, places in enumerate((np.s_[:, 0], np.s_[0, :])):
        edge = array.isel(dict(zip(axes, places, strict=True)))
        found = grid.to_pixels(*(edge[key].to_numpy() for key in names))[::-1]
        steps = np.arange(grid.box.shape[axis]) + 0.5
        if max(np.abs(found[axis] - steps).max(), np.abs(found[1 - axis] - 0.5).max()) > 0.25:
            raise SceneError(
                f"The coordinates of {name} are not evenly spaced on its transform. Give the "
                "whole array, and choose the ground with aoi= or mask=."
            )


def _corner_shift(array: Array, transform: Affine) -> Affine:
    """Half a pixel, if the coordinates are pixels' corners, as stackstac's are by default.

    `transform` takes them for centres.
    """
    stated, is_stackstac = array.attrs.get("transform"), "epsg" in array.coords
    if isinstance(stated, Affine | tuple | list | np.ndarray) and len(stated) in (6, 9):
        own = Affine(*tuple(stated)[:6])
    elif is_stackstac:  # without its attributes; it snaps its grid to whole pixels
        own = Affine.scale(abs(transform.a), -abs(transform.e))
    else:
        return Affine.identity()
    if own.is_degenerate or own.b or own.d:
        return Affine.identity()
    first = np.array(~own @ (transform @ (0.5, 0.5)))
    steps = np.abs([transform.a / own.a, transform.e / own.e])
    # The middle of an even number of centres is a corner too, so there only the default can tell.
    if is_stackstac and np.allclose(steps / 2, (steps / 2).round()):
        first *= 2
    elif not np.allclose(steps % 2, 1):
        return Affine.identity()
    are_corners = np.abs(first - first.round()).max() < 0.01
    return Affine.translation(own.a / 2, own.e / 2) if are_corners else Affine.identity()
