"""Writing a vector layer through GDAL, and a GeoPackage's own style."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from rsmap.io.scratch import temporary_folder

GEOMETRY = "geom"
DRIVERS = {
    "gpkg": ("GPKG", {"GEOMETRY_NAME": GEOMETRY}),
    # RFC 7946 has GDAL turn it into longitude and latitude, and cut it at the antimeridian.
    "geojson": ("GeoJSON", {"RFC7946": "YES", "COORDINATE_PRECISION": "9"}),
    "fgb": ("FlatGeobuf", {}),
}
STYLE_TABLE = """
    CREATE TABLE layer_styles (
        id INTEGER PRIMARY KEY AUTOINCREMENT, f_table_catalog TEXT, f_table_schema TEXT,
        f_table_name TEXT, f_geometry_column TEXT, styleName TEXT, styleQML TEXT, styleSLD TEXT,
        useAsDefault BOOLEAN, description TEXT, owner TEXT, ui TEXT,
        update_time DATETIME DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ', 'now'))
    );
    INSERT INTO gpkg_contents (table_name, data_type, identifier, srs_id)
    VALUES ('layer_styles', 'attributes', 'layer_styles', 0);
"""


def write_layer(
    path: Path, layer: str, rows: Any, geometry_type: str, crs: str, style: str = ""
) -> None:
    """`rows` is Arrow data with a `geometry` column of WKB. Only a GeoPackage holds `style`."""
    import pyogrio

    driver, options = DRIVERS[path.suffix[1:].lower()]
    # Made among the temporary files: pyogrio takes a "!" in a path for the end of an archive's
    # name, and SQLite is unsafe on network drives.
    with temporary_folder() as folder:
        draft = Path(folder, f"layer{path.suffix.lower()}")
        try:
            pyogrio.write_arrow(
                rows,
                draft,
                layer=layer,
                driver=driver,
                geometry_name="geometry",
                geometry_type=geometry_type,
                crs=crs,
                layer_options=options,
            )
            # GDAL does not report a write that fails as it closes a file. One more would fail too.
            with draft.open("ab") as file:
                size = file.tell()
                file.write(bytes(1 << 16))
                file.truncate(size)
            if style and driver == "GPKG":
                _embed_style(draft, layer, style)
        except (RuntimeError, sqlite3.Error) as error:
            raise OSError(f"{path.name} failed, perhaps on a full disk ({error})") from error
        shutil.copyfile(draft, path)  # moved, it would keep the private folder's permissions


def _embed_style(path: Path, layer: str, style: str) -> None:
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"SELECT 1 FROM rtree_{layer}_{GEOMETRY} LIMIT 0")  # written last
        database.executescript(STYLE_TABLE)
        database.execute(
            "INSERT INTO layer_styles (f_table_catalog, f_table_schema, f_table_name, "
            "f_geometry_column, styleName, styleQML, useAsDefault) "
            "VALUES ('', '', ?, ?, ?, ?, 1)",
            (layer, GEOMETRY, layer, style),
        )
