"""A scene that is already in Python, as a rioxarray DataArray or Dataset."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import rioxarray
import xarray as xr

from rsmap.core.errors import SceneError
from rsmap.core.grid import Box, Grid
from rsmap.scene.raster import BandHeader, Calibration, Header, Raster, check_size


class ArrayRaster(Raster):
    def __init__(self, array: xr.DataArray | xr.Dataset) -> None:
        self.name = "the array"
        try:
            axes = array.rio.y_dim, array.rio.x_dim
            grid = _grid_of(array, axes)
        except rioxarray.exceptions.RioXarrayError as error:
            raise SceneError(f"The array has no pixels on x and y axes: {error}") from error
        layers = array.data_vars.items() if isinstance(array, xr.Dataset) else [("", array)]
        named = [
            plane
            for name, layer in layers
            if set(axes) <= set(layer.dims)
            for plane in _planes(str(name), layer, axes)
        ]
        self._planes = [plane for _, plane in named]
        if not named:
            raise SceneError("The dataset has no variable on its x and y axes.")
        check_size(self.name, grid)
        tags = {key: str(value) for key, value in array.attrs.items()}
        self._header = Header(grid, tuple(header for header, _ in named), tags)

    @property
    def header(self) -> Header:
        return self._header

    def read(self, indexes: Sequence[int], grid: Grid, box: Box, step: int = 1) -> np.ndarray:
        cut = np.s_[box.top : box.bottom : step, box.left : box.right : step]
        # This runs inside a Dask task, which must not wait for other workers.
        planes = [self._planes[index][cut].compute(scheduler="synchronous") for index in indexes]
        return np.stack([plane.to_numpy() for plane in planes])


def _grid_of(array: xr.DataArray | xr.Dataset, axes: tuple[Any, Any]) -> Grid:
    stored = array.rio.transform()
    transform = stored if stored.b or stored.d else array.rio.transform(recalc=True)
    grid = array.rio.crs and Grid(
        array.rio.crs.to_wkt(version="WKT2_2019"), transform, *array.rio.shape
    )
    if not grid or transform.is_identity or not grid.is_on_earth:
        raise SceneError(
            "The array has no CRS or no coordinates. Open it with rioxarray.open_rasterio, or "
            "set them with .rio.write_crs and .rio.write_transform."
        )
    # Coordinates are the truth; a transform may be left from before pixels were dropped.
    names = ("xc", "yc") if stored.b or stored.d else axes[::-1]
    if set(names) <= set(array.coords):
        for axis, places in enumerate((np.s_[:, 0], np.s_[0, :])):
            edge = array.isel(dict(zip(axes, places, strict=True)))
            found = grid.to_pixels(*(edge[name].to_numpy() for name in names))[::-1]
            steps = np.arange(grid.box.shape[axis]) + 0.5
            if max(np.abs(found[axis] - steps).max(), np.abs(found[1 - axis] - 0.5).max()) > 0.25:
                raise SceneError(
                    "The array's coordinates are not evenly spaced on its transform. Give the "
                    "whole array, and choose the ground with aoi= or mask=."
                )
    return grid


def _planes(
    name: str, layer: xr.DataArray, axes: tuple[Any, Any]
) -> list[tuple[BandHeader, xr.Variable]]:
    others = [dim for dim in layer.dims if dim not in axes]
    stacked = [dim for dim in others if layer.sizes[dim] > 1]
    if len(stacked) > 1 or "time" in stacked:
        raise SceneError(
            f"The array has the dimensions {', '.join(map(str, layer.dims))}. Select one date, so "
            "that only bands, y and x are left."
        )
    count = layer.sizes[stacked[0]] if stacked else 1
    labels: list[Any] = [name] * count if not stacked else [None] * count
    if stacked and stacked[0] in layer.coords:
        labels = layer[stacked[0]].to_numpy().tolist()
    cube = layer.variable.squeeze([dim for dim in others if dim not in stacked])
    planes = [cube.isel({stacked[0]: band}) for band in range(count)] if stacked else [cube]

    def attribute(key: str, label: Any, default: Any) -> Any:
        """Attributes list every band of the file, even after some were selected or reordered."""
        values = layer.attrs.get(key, default)
        if not isinstance(values, tuple | list):
            return values
        return values[label - 1] if isinstance(label, int) and 0 < label <= len(values) else default

    headers = []
    for label in labels:
        calibration: Calibration | None = Calibration(
            attribute("scales", label, layer.attrs.get("scale_factor", 1.0)),
            attribute("offsets", label, layer.attrs.get("add_offset", 0.0)),
        )
        if calibration == (1, 0):
            already_scaled = layer.encoding.get("scale_factor", 1) != 1
            calibration = calibration if already_scaled else None
        title = label if isinstance(label, str) else attribute("long_name", label, "")
        headers.append(BandHeader(layer.dtype.name, title or "", "", layer.rio.nodata, calibration))
    return [(h, plane.transpose(*axes)) for h, plane in zip(headers, planes, strict=True)]
