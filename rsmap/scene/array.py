"""A scene that is already in Python, as a rioxarray DataArray or Dataset."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import rioxarray
import xarray as xr

from rsmap.errors import SceneError
from rsmap.grid import Box, Grid
from rsmap.scene.raster import BandHeader, Calibration, Header, Raster, check_size


class ArrayRaster(Raster):
    def __init__(self, array: xr.DataArray | xr.Dataset) -> None:
        self.name = "the array"
        try:
            axes, crs, placed = (
                (array.rio.y_dim, array.rio.x_dim),
                array.rio.crs,
                array.rio.transform,
            )
        except rioxarray.exceptions.RioXarrayError as error:
            raise SceneError(f"The array has no x and y axes: {error}") from error
        if crs is None or placed(recalc=True).is_identity:
            raise SceneError(
                "The array has no CRS or no coordinates. Open it with rioxarray.open_rasterio, or "
                "set them with .rio.write_crs and .rio.write_transform."
            )
        layers = array.data_vars.items() if isinstance(array, xr.Dataset) else [("", array)]
        named = [
            plane
            for name, layer in layers
            if set(axes) <= set(layer.dims)
            for plane in _planes(str(name), layer, axes)
        ]
        self._planes = [plane for _, plane in named]
        grid = Grid(crs.to_wkt(version="WKT2_2019"), placed(recalc=True), *self._planes[0].shape)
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
    labels = layer[stacked[0]].to_numpy().tolist() if stacked else [name]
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
