"""The STAC Item: where the map is, what its files are, and how it was made."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pystac
import shapely
from pyproj import Transformer

from rsmap.core.choices import NO_PROBABILITY
from rsmap.core.grid import Grid
from rsmap.core.legend import Legend
from rsmap.core.version import VERSION
from rsmap.inference.composite_job import CompositeJob
from rsmap.inference.job import Job
from rsmap.inference.pipeline import Summary
from rsmap.products.folder import VERSION_PROPERTY

EXTENSIONS = [
    f"https://stac-extensions.github.io/{name}/schema.json"
    for name in ("projection/v2.0.0", "raster/v1.1.0", "classification/v2.0.0")
]
BAND_NAMES = "https://stac-extensions.github.io/eo/v1.1.0/schema.json"
MEDIA_TYPES = {
    ".tif": pystac.MediaType.COG,
    ".gpkg": pystac.MediaType.GEOPACKAGE,
    ".geojson": pystac.MediaType.GEOJSON,
    ".fgb": pystac.MediaType.FLATGEOBUF,
    ".parquet": "application/vnd.apache.parquet",
    ".html": pystac.MediaType.HTML,
    ".png": pystac.MediaType.PNG,
    ".vrt": pystac.MediaType.XML,
    ".csv": "text/csv",
    ".xml": pystac.MediaType.XML,
    ".qml": pystac.MediaType.XML,
}


def write_scene_item(job: Job, summary: Summary, paths: dict[str, Path]) -> None:
    own = {
        "rsmap:scene": job.scene.name,
        "rsmap:model": job.info.model,
        "rsmap:weights": job.network.weights.path.name,
        "rsmap:weights_sha256": job.network.weights.sha256,
        "rsmap:settings": _settings(job),
        "rsmap:findings": [finding._asdict() for finding in job.findings()],
        "rsmap:warnings": summary.check.warnings(),
        "rsmap:unfamiliar_share": round(summary.check.outlier_share, 4),
        "rsmap:chips": summary.chips,
        "rsmap:backend": summary.backend,
    }
    acquired = job.scene.acquired
    if isinstance(job, CompositeJob):
        own["rsmap:dates"] = [date.scene.name for date in job.dates]
        if job.span:
            acquired, times = job.span[0], map(pystac.utils.datetime_to_str, job.span)
            own |= zip(("start_datetime", "end_datetime"), times, strict=True)
    write_item(job.scene.stem, job.upright.stored, job.legend, acquired, own, paths)


def write_item(
    name: str,
    grid: Grid,
    legend: Legend,
    acquired: datetime | None,
    own: dict[str, Any],
    paths: dict[str, Path],
) -> None:
    now, authority = datetime.now(UTC), grid.crs.to_authority()
    geometry, bbox = footprint(grid)
    properties = {
        "created": now.isoformat(timespec="seconds").replace("+00:00", "Z"),
        "proj:code": ":".join(authority) if authority else None,
        "proj:wkt2": grid.wkt,
        "proj:shape": [grid.height, grid.width],
        "proj:transform": list(grid.transform)[:6],
        VERSION_PROPERTY: VERSION,
        "rsmap:datetime_is": "acquisition" if acquired else "processing",
        **own,
    }
    when = acquired or now
    item = pystac.Item(name, geometry, bbox, when, properties, stac_extensions=EXTENSIONS)
    for role, path in paths.items():
        if role != "item":
            kind = "metadata" if path.suffix in (".xml", ".qml", ".html", ".png") else "data"
            asset = pystac.Asset(
                f"./{path.name}", media_type=MEDIA_TYPES[path.suffix], roles=[kind]
            )
            item.add_asset(role, asset)
    band = {"data_type": "uint8", "nodata": 0, "spatial_resolution": round(grid.pixel_area**0.5, 3)}
    classes = [
        {
            "value": code,
            "name": re.sub(r"[^0-9A-Za-z_-]", "_", land.name),  # all that the extension allows
            "title": land.name,
            "color_hint": land.colour[1:].upper(),
        }
        for code, land in legend.items()
    ]
    item.assets["landcover"].extra_fields["raster:bands"] = [
        band | {"classification:classes": classes}
    ]
    item.assets["confidence"].extra_fields["raster:bands"] = [band | {"unit": "percent"}]
    if "probabilities" in paths:
        own_band = band | {"nodata": NO_PROBABILITY, "unit": "percent"}
        item.stac_extensions = [*EXTENSIONS, BAND_NAMES]
        item.assets["probabilities"].extra_fields |= {
            "raster:bands": [own_band] * len(legend),
            "eo:bands": [{"name": land.name} for land in legend.values()],
        }
    paths["item"].write_text(
        json.dumps(item.to_dict(include_self_link=False), indent=2, default=np.generic.item),
        "utf-8",
    )


def footprint(grid: Grid) -> tuple[dict[str, Any], list[float]]:
    """The outline in longitude and latitude, cut at the antimeridian, and its bounding box."""
    outline = shapely.box(0, 0, grid.width, grid.height).segmentize(max(grid.box.shape) / 8)
    points = grid.to_xy(*shapely.get_coordinates(outline).T)
    longitudes, latitudes = Transformer.from_crs(grid.crs, 4326, always_xy=True).transform(*points)
    longitudes = np.unwrap(longitudes, period=360)
    if abs(longitudes[-1] - longitudes[0]) > 180:  # it goes round a pole
        longitudes = np.append(longitudes, longitudes[[-1, 0]])
        latitudes = np.append(latitudes, [np.copysign(90, latitudes[0])] * 2)
    turns = [np.column_stack([longitudes + turn, latitudes]).round(7) for turn in (-360, 0, 360)]
    parts = shapely.clip_by_rect(shapely.polygons(turns), -180, -90, 180, 90)
    whole = shapely.orient_polygons(shapely.union_all(parts))
    bounds = shapely.bounds(shapely.get_parts(whole))
    bbox = bounds[:, 0].max(), bounds[:, 1].min(), bounds[:, 2].min(), bounds[:, 3].max()
    return json.loads(shapely.to_geojson(whole)), [float(edge) for edge in bbox]


def _settings(job: Job) -> dict[str, Any]:
    options = job.options
    return {
        "bands": options.bands if isinstance(options.bands, str | None) else dict(options.bands),
        **{
            name: getattr(options, name)
            for name in ("sensor", "scale", "offset", "clouds", "mosaic")
        },
        "nodata": None if options.nodata is None else str(options.nodata),  # JSON has no NaN
        "aoi": job.aoi is not None,
        "mask": job.mask is not None,
        "overlap": job.plan.rows.overlap,
        "per_chip": job.per_chip,
        "reclass": job.grouping.places and job.grouping.described(job.info.classes),
        "near_infrared": job.uses_nir,
        "min_area": job.min_area,
        "simplify": round(job.simplify, 3),
        "precision": options.precision,
    }
