"""A scene as an xarray DataArray or Dataset: from Python, or from a NetCDF file or Zarr store."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from rsmap.core.choices import MAX_DATES
from rsmap.core.errors import SceneError
from rsmap.core.grid import Box, Grid
from rsmap.io.urls import printable
from rsmap.scene.array_grid import Array, Axes, axes_of, grid_of
from rsmap.scene.raster import BandHeader, Calibration, Header, Raster, check_size, number_in
from rsmap.scene.sensors import sentinel2_calibration

NAME_COORDINATES = ("band_name", "band_names", "common_name", "long_name")


class ArrayRaster(Raster):
    def __init__(
        self, array: Array, url: str = "", step: str = "", acquired: datetime | None = None
    ) -> None:
        self.url, self.step, self.acquired = url, step, acquired
        self.name = f"{printable(url) or 'the array'} {step}".rstrip()
        axes = axes_of(array, self.name)
        grid = grid_of(array, axes, self.name)
        # stackstac keeps an Item's properties as coordinates.
        tags = {str(k): str(c.to_numpy().item()) for k, c in array.coords.items() if c.size == 1}
        tags |= {key: str(value) for key, value in array.attrs.items()}
        if baseline := tags.get("s2:processing_baseline"):
            tags["PROCESSING_BASELINE"] = baseline
        layers = array.data_vars.items() if isinstance(array, xr.Dataset) else [("", array)]
        headers: list[BandHeader] = []
        self._planes: list[xr.Variable] = []
        for name, layer in layers:
            if set(axes) <= set(layer.dims):
                for header, plane in _planes(str(name), layer, axes, tags, self.name):
                    headers.append(header)
                    self._planes.append(plane.transpose(*axes))
        if not headers:
            raise SceneError(f"There is no variable on the x and y axes of {self.name}.")
        check_size(self.name, grid)
        self._header = Header(grid, tuple(headers), tags)

    @property
    def header(self) -> Header:
        return self._header

    def read(self, indexes: Sequence[int], grid: Grid, box: Box, step: int = 1) -> np.ndarray:
        offset = self._header.grid.offset_in(grid)
        if offset is None:
            raise SceneError(f"{self.name} is on another grid than the rest. Map it apart.")
        box = box.shift(-offset[0], -offset[1])
        cut = np.s_[box.top : box.bottom : step, box.left : box.right : step]
        with _reading(self.url):
            # This runs inside a Dask task, which must not wait for other workers.
            planes = [self._planes[at][cut].compute(scheduler="synchronous") for at in indexes]
        pixels = np.stack([plane.to_numpy() for plane in planes])
        return pixels.astype(self._header.bands[indexes[0]].dtype, copy=False)


def time_steps(array: Array, url: str = "") -> list[ArrayRaster]:
    """A raster for each step of its time axis, or one if it has none."""
    axis = next((d for d, size in array.sizes.items() if size != 1 and _is_time(array[d])), None)
    if axis is None:
        lone = (own for own in array.coords.values() if own.size == 1 and _is_time(own))
        return [ArrayRaster(array, url, "", next((_times(own)[0] for own in lone), None))]
    name, count = printable(url) or "the array", array.sizes[axis]
    if not 0 < count <= MAX_DATES:
        raise SceneError(f"There are {count:,} dates in {name}; a map takes 1 to {MAX_DATES:,}.")
    return [
        ArrayRaster(array.isel({axis: at}), url, f"at {axis} {at}", time)
        for at, time in enumerate(_times(array[axis]))
    ]


def _times(axis: xr.DataArray) -> list[datetime | None]:
    """None for those that are only numbered."""
    with suppress(ValueError, OverflowError):
        decoded = xr.decode_cf(xr.Dataset({"when": axis.variable.to_base_variable()}))["when"]
        if decoded.dtype.kind == "M":
            stated = decoded.to_numpy().astype("M8[s]").ravel().tolist()
            return [time and time.replace(tzinfo=UTC) for time in stated]
    return [None] * axis.size


def open_store(url: str) -> list[ArrayRaster]:
    """A local NetCDF file or Zarr store. Its pixels stay on disk until they are read."""
    with _reading(url):
        store: Any = url
        if url.lower().endswith(".zip"):
            from zarr.storage import ZipStore

            store = ZipStore(url)
        is_zarr = store is not url or Path(url).is_dir()
        settings: dict[str, Any] = {"engine": "zarr", "consolidated": False} if is_zarr else {}
        dataset = xr.open_dataset(
            store, mask_and_scale=False, decode_times=False, cache=False, **settings
        )
    return time_steps(dataset, url)


@contextmanager
def _reading(url: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each format and codec has errors of its own
        if not url:
            raise
        raise SceneError(
            f"{printable(url)} is damaged, or is neither NetCDF nor a Zarr group "
            f"({str(error).partition('. ')[0]}). Copy it again."
        ) from error


def _planes(
    name: str, layer: xr.DataArray, axes: Axes, tags: Mapping[str, str], title: str
) -> Iterator[tuple[BandHeader, xr.Variable]]:
    others = [dim for dim in layer.dims if dim not in axes]
    stacked = [dim for dim in others if layer.sizes[dim] > 1]
    if len(stacked) > 1 or any(_is_time(layer[dim]) for dim in stacked):
        raise SceneError(
            f"The dimensions of {title} are {', '.join(map(str, layer.dims))}. Select along them, "
            "so that only time, bands, y and x are left."
        )
    cube = layer.variable.squeeze([dim for dim in others if dim not in stacked])
    if not stacked:
        # rioxarray and GDAL number the variables, and keep their names in long_name.
        counted = re.fullmatch(r"(?i)band_?(\d+)", name)
        wavelength = layer.attrs.get("wavelength")
        yield _band_header(layer, int(counted[1]) if counted else name, wavelength, tags), cube
        return
    along = {key: c.to_numpy() for key, c in layer.coords.items() if c.dims == tuple(stacked)}
    count = layer.sizes[stacked[0]]
    named = (along[key] for key in (stacked[0], *NAME_COORDINATES) if key in along)
    labels = next((c for c in named if c.dtype.kind in "USOT"), along.get(stacked[0]))
    wavelengths = along.get("wavelength", along.get("center_wavelength", [None] * count))
    for band, label in enumerate([None] * count if labels is None else labels.tolist()):
        label = label.decode() if isinstance(label, bytes) else label
        yield _band_header(layer, label, wavelengths[band], tags), cube.isel({stacked[0]: band})


def _is_time(axis: xr.DataArray) -> bool:
    is_dated = axis.dtype.kind == "M" or " since " in axis.attrs.get("units", "")
    return is_dated or str(axis.name).lower() in ("time", "t", "date")


def _band_header(
    layer: xr.DataArray, label: Any, wavelength: Any, tags: Mapping[str, str]
) -> BandHeader:
    """`label` is the band's name, or its number in the file that it came from."""

    def attribute(key: str, default: Any) -> Any:
        """Attributes list every band of the file, even after some were selected or reordered."""
        values = layer.attrs.get(key, default)
        if np.ndim(values) == 0 or len(values) == 1:
            return values[0] if np.ndim(values) else values
        return values[label - 1] if isinstance(label, int) and 0 < label <= len(values) else default

    declared = Calibration(
        _as_typed(attribute("scales", attribute("scale_factor", 1.0))),
        _as_typed(attribute("offsets", attribute("add_offset", 0.0))),
    )
    tags = {**tags, **{key: str(value) for key, value in layer.attrs.items()}}
    is_decoded = layer.encoding.get("scale_factor", 1) != 1 and layer.dtype.kind == "f"
    name = label if isinstance(label, str) else attribute("long_name", "")
    dtype, nodata = layer.dtype, layer.rio.nodata
    if dtype.kind == "i" and tags.get("_Unsigned") == "true":  # classic NetCDF has no such types
        dtype = np.dtype(f"u{dtype.itemsize}")
        nodata = nodata and int(nodata) % (1 << 8 * dtype.itemsize)
    return BandHeader(
        dtype.name,
        re.sub(r"^GDAL Band Number \d+$", "", name or ""),
        nodata=nodata,
        calibration=declared if is_decoded or declared != (1, 0) else sentinel2_calibration(tags),
        wavelength=number_in(wavelength),
    )


def _as_typed(number: Any) -> float:
    """0.0001, and not the nearest 32-bit float to it."""
    return float(str(number))
