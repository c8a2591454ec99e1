"""A stratified random sample of a map's pixels, as check points to fill in in QGIS."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely

from rsmap.analysis.sample_design import DRAWN_AT, STRATUM, STRATUM_HECTARES, drawn_at
from rsmap.core.errors import LabelError, OptionError
from rsmap.io.publish import check_free, input_files, replacing
from rsmap.io.signatures import has_only_layer
from rsmap.labels.class_raster import ClassRaster, open_classes
from rsmap.products.layer_file import write_layer
from rsmap.products.styles import check_point_style
from rsmap.scene.vector_files import read_layer

MAX_POINTS = 100_000
REFERENCE = "reference"


def sample(
    land_map: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    count: int = 500,
    min_per_class: int = 30,
    seed: int = 0,
    overwrite: bool = False,
) -> tuple[Path, dict[str, int]]:
    """Write check points as a GeoPackage. Returns its path, and how many each class got."""
    if not 1 <= count <= MAX_POINTS or min_per_class < 2 or seed < 0:
        raise OptionError(
            f"--count must be from 1 to {MAX_POINTS:,}, --min-per-class 2 or more, and "
            "--seed 0 or more."
        )
    mapped = open_classes(land_map)
    path = Path(output or f"{mapped.stem}_sample.gpkg")
    if path.suffix.lower() != ".gpkg":
        raise OptionError(
            f"-o must end in .gpkg, which holds the form to fill in, not {path.name}."
        )
    is_taken = path.is_file() and path.stat().st_size
    if is_taken and (not _is_sample(path) or _is_filled_in(path, mapped)):
        raise OptionError(
            f"{path} has been filled in or is not a sample, so --overwrite leaves it. Change -o."
        )
    check_free(path, _is_sample, overwrite, input_files(land_map))
    if not mapped.hectares.any():
        raise LabelError(f"{mapped.name} has no classified pixel.")
    rng = np.random.default_rng(seed)
    codes, rows, columns = _draw(rng, mapped, allocate(mapped.hectares, count, min_per_class))
    names = np.array([land.name for land in mapped.classes], object)
    blank = pa.nulls(len(codes), pa.string())
    x, y = mapped.grid.to_xy(columns + 0.5, rows + 0.5)
    points = {
        "point_id": np.arange(1, len(codes) + 1),
        REFERENCE: blank,
        "note": blank,
        STRATUM: names[codes - 1],
        STRATUM_HECTARES: mapped.hectares[codes - 1],
        DRAWN_AT: drawn_at(x, y, mapped.grid),
        "geometry": shapely.to_wkb(shapely.points(x, y)),
    }
    # Whoever fills in the form should not see what the map says.
    style = check_point_style(names, REFERENCE, hidden=(STRATUM, STRATUM_HECTARES, DRAWN_AT))
    with replacing(path) as temporary:
        write_layer(temporary, "sample", pa.table(points), "Point", mapped.grid.wkt, style)
    return path, dict(
        zip(names, np.bincount(codes - 1, minlength=len(names)).tolist(), strict=True)
    )


_is_sample = has_only_layer(
    "sample", rf"fid,geom,point_id,{REFERENCE},note,{STRATUM},{STRATUM_HECTARES}(,{DRAWN_AT})?"
)


def _is_filled_in(path: Path, mapped: ClassRaster) -> bool:
    columns = read_layer("-o", path, mapped.grid).columns
    return any(columns[REFERENCE] + columns["note"])


def allocate(hectares: np.ndarray, count: int, least: int) -> np.ndarray:
    """In proportion to area, except that no class that occurs gets under `least`, if all can."""
    occurs = hectares > 0
    if count < 2 * occurs.sum():
        raise OptionError(f"--count must be {2 * occurs.sum()} or more: two points for each class.")
    least, raised = min(least, count // int(occurs.sum())), np.zeros_like(occurs)
    while True:
        rest = hectares * ~raised
        shares = np.where(
            raised, least, (count - least * raised.sum()) * rest / max(rest.sum(), 1e-30)
        )
        if not (short := occurs & (shares < least - 1e-9)).any():
            return np.diff(np.cumsum(shares).round(), prepend=0).astype(int)
        raised |= short


def _draw(rng: np.random.Generator, mapped: ClassRaster, quotas: np.ndarray) -> np.ndarray:
    """Codes, rows and columns, in random order. Every hectare of a class has the same chance.

    Each pixel draws an exponential wait, shorter for more ground, and the earliest of a class win.
    """
    kept = np.empty((0, 4))
    cutoffs = np.append(0, np.where(quotas > 0, np.inf, 0))
    for box in mapped.tiles():
        codes = mapped.read(box)
        if not codes.any():
            continue
        down = np.arange(box.top, box.bottom) + 0.5
        sizes = mapped.grid.pixel_hectares(down, np.full(len(down), (box.left + box.right) / 2))
        waits = rng.standard_exponential(box.shape) / sizes[:, None]
        rows, columns = np.nonzero(waits < cutoffs[codes])
        early = waits[rows, columns], codes[rows, columns], rows + box.top, columns + box.left
        kept = np.concatenate([kept, np.column_stack(early)])
        kept = kept[np.argsort(kept[:, 0])]
        by_class = [kept[kept[:, 1] == code][:quota] for code, quota in enumerate(quotas, 1)]
        for code, (own, quota) in enumerate(zip(by_class, quotas, strict=True), 1):
            if 0 < quota == len(own):
                cutoffs[code] = own[-1, 0]
        kept = np.concatenate(by_class)
    return rng.permutation(kept)[:, 1:].astype(int).T
