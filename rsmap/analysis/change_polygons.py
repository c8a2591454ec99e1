"""A polygon for each patch of change, with its classes from and to."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rsmap.analysis.change_map import ChangeMap, Patches
from rsmap.core.chips import Index
from rsmap.core.legend import Legend
from rsmap.products.layer_file import write_layer
from rsmap.products.styles import polygon_style
from rsmap.products.tracing import joined_features, trace_tile

LAYER = "change"
SCHEMA = pa.schema(
    {
        "code": pa.int32(),
        "from_class": pa.string(),
        "to_class": pa.string(),
        "area_ha": pa.float64(),
        "confidence": pa.float64(),
        "region_id": pa.int64(),
        "geometry": pa.binary(),
    }
)
LARGEST = 10


def write_change_polygons(changes: ChangeMap, legend: Legend, path: Path) -> list[dict[str, Any]]:
    """Returns the rows of the largest."""
    largest = SCHEMA.empty_table()
    names = np.array(changes.names, object)

    def batches() -> Iterator[pa.RecordBatch]:
        nonlocal largest
        first_id = last_id = 0
        for patches in changes.changes:
            for _ in changes.pool.map(partial(_trace, patches), patches.tiles):
                pass
            for features in joined_features(patches):
                before, after = np.divmod(patches.pairs[features.class_id], 256)
                own = {"from_class": names[before], "to_class": names[after]}
                own |= {
                    "code": changes.code(before, after),
                    "region_id": first_id + features.region_id,
                }
                batch = pa.RecordBatch.from_pydict(features._asdict() | own, SCHEMA)
                last_id = max(last_id, own["region_id"].max(initial=0))
                both = pa.concat_tables([largest, pa.table(batch)])
                largest = both.take(np.argsort(-both["area_ha"].to_numpy(), stable=True)[:LARGEST])
                yield batch
            first_id = last_id

    rows = pa.RecordBatchReader.from_batches(SCHEMA, batches())
    write_layer(path, LAYER, rows, "Polygon", changes.grid.wkt, polygon_style(legend, "code"))
    return largest.to_pylist()


def _trace(patches: Patches, index: Index) -> None:
    trace_tile(patches, index)
