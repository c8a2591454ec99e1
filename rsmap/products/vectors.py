"""Polygons as GeoPackage, GeoJSON, FlatGeobuf or GeoParquet, written a tile at a time."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from rsmap.core.choices import PolygonFormat
from rsmap.inference.tiles import TiledMap
from rsmap.products.folder import LAYER
from rsmap.products.layer_file import write_layer
from rsmap.products.styles import polygon_style
from rsmap.products.tracing import joined_features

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


def polygon_batches(tiled: TiledMap) -> pa.RecordBatchReader:
    names = np.full(max(tiled.legend) + 1, "", object)
    names[list(tiled.legend)] = [land.name for land in tiled.classes]

    def batches() -> Iterator[pa.RecordBatch]:
        for features in joined_features(tiled):
            columns = features._asdict() | {"class_name": names[features.class_id]}
            yield pa.RecordBatch.from_pydict(columns, SCHEMA)

    return pa.RecordBatchReader.from_batches(SCHEMA, batches())


def write_polygons(tiled: TiledMap, path: Path, polygon_format: PolygonFormat) -> None:
    style = polygon_style(tiled.legend)
    if polygon_format == "parquet":
        _write_parquet(tiled, path)
    else:
        write_layer(path, LAYER, polygon_batches(tiled), "Polygon", tiled.grid.wkt, style)
    if polygon_format != "gpkg":
        path.with_suffix(".qml").write_text(style, "utf-8")


def _write_parquet(tiled: TiledMap, path: Path) -> None:
    from pyarrow.parquet import ParquetWriter

    crs = tiled.grid.crs.to_json_dict()
    column = {"encoding": "WKB", "geometry_types": ["Polygon"], "crs": crs}
    geo = {"version": "1.0.0", "primary_column": "geometry", "columns": {"geometry": column}}
    with ParquetWriter(
        path, SCHEMA.with_metadata({"geo": json.dumps(geo)}), compression="zstd"
    ) as file:
        for batch in polygon_batches(tiled):
            file.write_batch(batch)
