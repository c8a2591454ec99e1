"""Classes that someone has put on the ground: labels to train on, references, and maps."""

import os
from pathlib import Path
from typing import Any

from rsmap.core.grid import Grid
from rsmap.labels.class_layer import ClassLayer, class_layer
from rsmap.labels.class_raster import ClassRaster, maps_in, open_classes
from rsmap.labels.legend_file import read_legend
from rsmap.scene.aoi import is_raster
from rsmap.scene.vector_files import LAYER_FIELD, read_layer


def read_labels(
    option: str,
    source: Any,
    grid: Grid,
    field: str | None = None,
    legend: str | Path | None = None,
    crs: str | None = None,
    zero_is_class: bool = False,
) -> ClassRaster | ClassLayer:
    """A raster, a table, a vector file or a GeoDataFrame, for use on `grid`.

    Labels burnt into a raster have 0 between them, so by default 0 is a class only if named.
    """
    entries = read_legend(Path(legend)) if legend else []
    if (isinstance(source, str | os.PathLike) and maps_in(Path(source))) or is_raster(source):
        return open_classes(source, grid, entries, zero_is_class)
    layer = read_layer(option, source, grid, crs, join_layers=field == LAYER_FIELD)
    return class_layer(layer, field, entries)
