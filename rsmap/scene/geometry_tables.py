"""A table as a layer: two columns of coordinates, or one of geometries."""

import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyproj
import shapely

from rsmap.core.errors import LabelError
from rsmap.core.grid import Grid
from rsmap.io.tables import Table, column_key, parse_number, read_table
from rsmap.scene.vector_layers import Layer, bare_crs, beyond_degrees, transformer

LONGITUDES, LATITUDES = ("longitude", "lon", "long", "lng"), ("latitude", "lat")
UNITS = "", "dd", "deg", "wgs84"
COLUMNS = {
    "x": (
        "x",
        *(name + unit for name in LONGITUDES for unit in UNITS),
        *("decimallongitude", "easting", "east", "xcoord", "pointx", "utmx", "utme"),
    ),
    "y": (
        "y",
        *(name + unit for name in LATITUDES for unit in UNITS),
        *("decimallatitude", "northing", "north", "ycoord", "pointy", "utmy", "utmn"),
    ),
}
NUMBER, DECIMAL = r"[-+\N{MINUS SIGN}]?\d+(?:[.,]\d+)*°?", r"[-+\N{MINUS SIGN}]?\d+\.\d+°?"
# Two numbers, and then any height and accuracy. A bare comma parts them only between decimals.
PAIR = re.compile(
    rf"[(\[]?\s*(?:({DECIMAL}),({DECIMAL})|({NUMBER})(?:\s*;\s*|\s*,\s+|\s+)({NUMBER}))"
    r"(?:[\s,;]+[-\d.]+){0,2}\s*[)\]]?$"
)
WKT = r"(SRID=\d+;)?(MULTI)?(POINT|LINESTRING|POLYGON|GEOMETRYCOLLECTION)\s*(Z?M?\s*\(|EMPTY)"
WKB = r"(?:0x|\\x)?(0[01][0-9a-f]{40,})$"
CONTENTS = {
    "geometry": re.compile(rf'{WKT}|{WKB}|\{{.*"(coordinates|geometries)"', re.I | re.S),
    "pair": PAIR,
}
X_FIRST = re.compile(r"(lon|lng).*lat|(?<![a-z])x\W?y|east.*north")
Y_FIRST = re.compile(r"lat.*(lon|lng)|(?<![a-z])y\W?x|north.*east")


def table_layer(url: str, grid: Grid, crs: pyproj.CRS | None, areas: bool) -> Layer:
    """Of a table that has both, the geometries are taken for `areas`, and else the coordinates."""
    table = read_table(url, COLUMNS, ["x", "y"], CONTENTS)
    has_xy = table.places.keys() >= {"x", "y"}
    if "geometry" in table.places and (areas or not has_xy):
        roles = ["geometry"]
        geometries, stated = _geometries(table)
    else:
        roles = ["x", "y"] if has_xy else ["pair"]
        geometries, stated = _points(table, roles, grid, crs)
    used = {table.places[role] for role in roles}
    columns = {
        name: [row[place] for row in table.rows]
        for place, name in enumerate(table.header)
        if name and place not in used
    }
    return Layer(table.name, geometries, stated or crs or bare_crs(geometries, grid), columns)


def _geometries(table: Table) -> tuple[np.ndarray, pyproj.CRS | None]:
    """None for each that cannot be read, and the CRS that PostGIS's forms of them state."""
    geometries = np.array(
        [_geometry(" ".join(text.split())) for text in table.column("geometry")], object
    )
    codes = sorted(set(shapely.get_srid(geometries).tolist()) - {0, -1})
    if len(codes) > 1:
        raise LabelError(f"{table.name} mixes SRID {codes[0]} and {codes[1]}. Export it in one.")
    try:
        return geometries, pyproj.CRS(codes[0]) if codes else None
    except pyproj.exceptions.CRSError as error:
        raise LabelError(f"{table.name} has SRID {codes[0]}, which is no EPSG code.") from error


def _geometry(text: str) -> shapely.Geometry | None:
    with suppress(shapely.errors.GEOSException, NotImplementedError):  # the latter for curves
        if text.startswith("{"):
            return shapely.from_geojson(text)
        if binary := re.match(WKB, text, re.I):
            return shapely.from_wkb(binary[1], on_invalid="fix")
        srid = re.match(r"SRID=(\d{1,9});|", text, re.I)
        shape = shapely.from_wkt(text.removeprefix(srid[0] if srid else ""), on_invalid="fix")
        return shapely.set_srid(shape, int((srid and srid[1]) or 0))
    return None


def _points(
    table: Table, roles: list[str], grid: Grid, crs: pyproj.CRS | None
) -> tuple[np.ndarray, pyproj.CRS | None]:
    """Where the cells can be read in more than one way, in the way that lies nearest the grid."""
    title = " ".join(table.header[table.places[role]] for role in roles)
    says_degrees = column_key(title).removeprefix("decimal").startswith(LONGITUDES + LATITUDES)
    readings = []
    for is_swapped, x, y in _readings(table, roles, title.casefold()):
        points = shapely.points(x, y)
        system = crs or (pyproj.CRS(4326) if says_degrees else bare_crs(points, grid))
        readings.append((_pixels_off(table.name, x, y, system, grid), is_swapped, points, system))
    _, _, points, system = min(readings, key=lambda reading: reading[0])
    on_grid = {is_swapped for (median, _), is_swapped, *_ in readings if median == 0}
    if len(on_grid) > 1:
        raise LabelError(
            f"The column '{title}' of {table.name} fits with either coordinate first. Name it "
            "'lat lon' or 'lon lat'."
        )
    if system.is_geographic and (beyond := beyond_degrees(points)).any():
        first = int(beyond.argmax())
        raise LabelError(
            f"Line {table.lines[first]} of {table.name} has {points[first].x:.10g}, "
            f"{points[first].y:.10g}, which is no longitude and latitude. Mend it, or pass --crs."
        )
    return points, None if crs else system


def _readings(
    table: Table, roles: list[str], title: str
) -> Iterator[tuple[bool, np.ndarray, np.ndarray]]:
    """Whether y came first, x and y. 440,100 may have a decimal comma or a thousands separator."""
    if roles == ["pair"]:
        matches = map(PAIR.match, table.column("pair"))
        cells = [list(filter(None, match.groups())) if match else ["", ""] for match in matches]
        orders = [False] if X_FIRST.search(title) else [True] if Y_FIRST.search(title) else []
    else:
        cells = [list(row) for row in zip(*map(table.column, roles), strict=True)]
        orders = [False]
    for thousands in (False, True):
        numbers = np.array([[parse_number(cell, thousands) for cell in row] for row in cells])
        if not np.isfinite(numbers).all():
            row, column = np.argwhere(~np.isfinite(numbers))[0]
            raise table.no_number(row, roles[min(column, len(roles) - 1)])
        for is_swapped in orders or [True, False]:
            yield is_swapped, numbers[:, int(is_swapped)], numbers[:, int(not is_swapped)]


def _pixels_off(
    name: str, x: np.ndarray, y: np.ndarray, crs: pyproj.CRS, grid: Grid
) -> tuple[float, int]:
    """How far the median point is from the grid, and how many are off it."""
    with np.errstate(invalid="ignore"):
        columns, rows = grid.to_pixels(*transformer(name, crs, grid.crs).transform(x, y))
        off = np.hypot(columns - columns.clip(0, grid.width), rows - rows.clip(0, grid.height))
    return float(np.median(np.where(np.isnan(off), np.inf, off))), int(np.count_nonzero(off))
