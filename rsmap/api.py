"""`rsmap.classify` and `rsmap.inspect`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rsmap.core.choices import Progress, catalogue_named
from rsmap.core.options import Options
from rsmap.inference.composite_job import plan_dates
from rsmap.inference.job import Job, open_for_mapping, plan_job
from rsmap.io.publish import input_files
from rsmap.scene.dates import separate_dates
from rsmap.scene.product import Finding

if TYPE_CHECKING:
    from rsmap.products.result import Result

SEARCH = "dates", "max_cloud", "collections", "clear_dates"


def classify(scene: Any, *, progress: Progress | None = None, **options: Any) -> Result:
    """Check a scene and plan its map. Nothing is classified until the result is used.

    `scene` is a path or URL, a list of them, a STAC Item or a rioxarray DataArray. Several dates
    of one place, in a list or along a time axis, give one map, and `dates` chooses among them.
    So does a STAC catalogue, such as "earth-search", with `aoi` and `dates`; `max_cloud`,
    `collections` and `clear_dates` guide its search. The other options are those of
    `rsmap classify`, such as `model="fg_swin_kan"` or `min_area=1`; `Options` lists them.
    `progress(stage, done, total)` is called as work goes on.
    """
    from rsmap.products.result import Result

    scene = list(scene) if isinstance(scene, Iterator) else scene
    inputs = input_files(scene, *map(options.get, ("aoi", "mask", "weights", "reclass")))
    return Result(_plan(scene, options, progress), progress, inputs)


def inspect(scene: Any, **options: Any) -> list[Finding]:
    """What `classify` would decide about a scene, and on what evidence."""
    return _plan(list(scene) if isinstance(scene, Iterator) else scene, options).findings()


def _plan(source: Any, given: dict[str, Any], progress: Progress | None = None) -> Job:
    search = {name: value for name in SEARCH if (value := given.pop(name, None)) is not None}
    options = Options(**given)
    only = source[0] if isinstance(source, list | tuple) and len(source) == 1 else source
    if search or (catalogue_named(only) and not Path(only).exists()):
        from rsmap.archive.place_and_dates import catalogues_in, plan_search

        if catalogues_in(source) or search.keys() != {"dates"}:
            return plan_search(source, options, progress, **search)
    first, *others = dates = separate_dates(source, options.mosaic, search.get("dates"))
    if others:
        return plan_dates(dates, options)
    return plan_job(*open_for_mapping(first, options), options)
