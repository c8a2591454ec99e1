"""Classes that someone has put on the ground: labels to teach from, references, and maps."""

import os
from pathlib import Path
from typing import Any

from rsmap.core.errors import OptionError
from rsmap.core.grid import Grid
from rsmap.io.urls import file_name, path_or_url
from rsmap.labels import points
from rsmap.labels.class_layer import ClassLayer, class_layer
from rsmap.labels.class_raster import ClassRaster, open_classes
from rsmap.labels.legend_file import read_legend
from rsmap.scene.find import RASTER_SUFFIXES
from rsmap.scene.vector_layers import read_layer


def read_labels(
    option: str,
    source: Any,
    grid: Grid,
    field: str | None = None,
    legend: str | Path | None = None,
    crs: str | None = None,
) -> ClassRaster | ClassLayer:
    """A raster, a CSV of coordinates, a vector file or a GeoDataFrame, for use on `grid`."""
    entries = read_legend(Path(legend)) if legend else []
    is_path = isinstance(source, str | os.PathLike)
    name = file_name(path_or_url(source)).lower() if is_path else ""
    if name.endswith(points.SUFFIXES):
        return class_layer(points.read_points(Path(source), crs, grid), field, entries)
    if crs:
        raise OptionError("--crs is for a CSV of coordinates. Other files state their own.")
    if name.endswith(RASTER_SUFFIXES) or (is_path and any(Path(source).glob("*_landcover.tif"))):
        return open_classes(source, grid, entries)
    return class_layer(read_layer(option, source), field, entries)
