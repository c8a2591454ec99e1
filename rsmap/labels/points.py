"""A CSV file of coordinates as a layer of points."""

from pathlib import Path

import numpy as np
import pyproj
import shapely

from rsmap.core.errors import LabelError
from rsmap.core.grid import Grid
from rsmap.io.tables import column_key, read_table
from rsmap.scene.vector_layers import Layer

LONGITUDES, LATITUDES = ("longitude", "lon", "long", "lng"), ("latitude", "lat")
COLUMNS = {
    "x": ("x", *LONGITUDES, "easting", "east", "xcoord", "pointx"),
    "y": ("y", *LATITUDES, "northing", "north", "ycoord", "pointy"),
}
SUFFIXES = ".csv", ".tsv", ".txt"


def read_points(path: Path, crs: str | None, grid: Grid) -> Layer:
    """Without a `crs`, coordinates are degrees if they can be, and else the grid's own."""
    table = read_table(path, COLUMNS, ["x", "y"])
    x, y = np.array(table.numbers("x")), np.array(table.numbers("y"))
    beyond = (np.abs(x) > 360) | (np.abs(y) > 90)
    says_degrees = column_key(table.header[table.places["x"]]) in LONGITUDES
    try:
        system = pyproj.CRS(crs or (grid.crs if beyond.all() and not says_degrees else "EPSG:4326"))
    except pyproj.exceptions.CRSError as error:
        raise LabelError(f"--crs {crs} is not known. Give one such as EPSG:32633.") from error
    if system.is_geographic and beyond.any():
        first = int(beyond.argmax())
        raise LabelError(
            f"Line {table.lines[first]} of {path} has {x[first]:.10g}, {y[first]:.10g}, which is "
            "no longitude and latitude. Mend it, or pass --crs."
        )
    columns = {
        name: [row[place] for row in table.rows]
        for place, name in enumerate(table.header)
        if name and place not in table.places.values()
    }
    return Layer(str(path), shapely.points(x, y), system, columns)
