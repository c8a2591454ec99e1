"""Polygons as GeoPackage, GeoJSON, FlatGeobuf or GeoParquet, written a tile at a time."""

import json
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely

from rsmap.choices import PolygonFormat
from rsmap.export.folder import LAYER
from rsmap.export.styles import polygon_style
from rsmap.pipeline import Pipeline

GEOMETRY = "geom"
SCHEMA = pa.schema(
    {
        "class_id": pa.int32(),
        "class_name": pa.string(),
        "area_ha": pa.float64(),
        "confidence": pa.float64(),
        "region_id": pa.int64(),
        "geometry": pa.binary(),
    }
)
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


def polygon_batches(pipeline: Pipeline) -> pa.RecordBatchReader:
    names = np.array(["", *(land.name for land in pipeline.job.info.classes)], object)

    def batches() -> Iterator[pa.RecordBatch]:
        for features in pipeline.features():
            columns = features._asdict() | {"class_name": names[features.class_id]}
            columns["geometry"] = shapely.to_wkb(features.geometry)
            yield pa.RecordBatch.from_pydict(columns, SCHEMA)

    return pa.RecordBatchReader.from_batches(SCHEMA, batches())


def write_polygons(pipeline: Pipeline, path: Path, polygon_format: PolygonFormat) -> None:
    style = polygon_style(pipeline.job.info.classes)
    # Made among the temporary files: pyogrio takes a "!" in a path for the end of an archive's
    # name, and SQLite is unsafe on network drives.
    with tempfile.TemporaryDirectory(dir=pipeline.store.folder) as folder:
        draft = Path(folder, f"polygons.{polygon_format}")
        if polygon_format == "parquet":
            _write_parquet(pipeline, draft)
        else:
            _write_with_gdal(pipeline, draft, *DRIVERS[polygon_format])
        if polygon_format == "gpkg":
            _embed_style(draft, style)
        else:
            path.with_suffix(".qml").write_text(style, "utf-8")
        shutil.move(draft, path)


def _write_with_gdal(pipeline: Pipeline, path: Path, driver: str, options: dict[str, str]) -> None:
    import pyogrio

    try:
        pyogrio.write_arrow(
            polygon_batches(pipeline),
            path,
            layer=LAYER,
            driver=driver,
            geometry_name="geometry",
            geometry_type="Polygon",
            crs=pipeline.job.grid.wkt,
            layer_options=options,
        )
    except RuntimeError as error:
        raise OSError(f"{path.name} failed, perhaps on a full disk ({error})") from error
    # GDAL does not report a write that fails while it closes a file. One more would fail too.
    with path.open("ab") as file:
        size = file.tell()
        file.write(bytes(1 << 16))
        file.truncate(size)


def _write_parquet(pipeline: Pipeline, path: Path) -> None:
    from pyarrow.parquet import ParquetWriter

    crs = pipeline.job.grid.crs.to_json_dict()
    column = {"encoding": "WKB", "geometry_types": ["Polygon"], "crs": crs}
    geo = {"version": "1.0.0", "primary_column": "geometry", "columns": {"geometry": column}}
    with ParquetWriter(
        path, SCHEMA.with_metadata({"geo": json.dumps(geo)}), compression="zstd"
    ) as file:
        for batch in polygon_batches(pipeline):
            file.write_batch(batch)


def _embed_style(path: Path, style: str) -> None:
    try:
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(f"SELECT 1 FROM rtree_{LAYER}_{GEOMETRY} LIMIT 0")  # written last
            database.executescript(STYLE_TABLE)
            database.execute(
                "INSERT INTO layer_styles (f_table_catalog, f_table_schema, f_table_name, "
                "f_geometry_column, styleName, styleQML, useAsDefault) "
                "VALUES ('', '', ?, ?, ?, ?, 1)",
                (LAYER, GEOMETRY, LAYER, style),
            )
    except sqlite3.Error as error:
        raise OSError(f"{path.name} failed ({error})") from error
