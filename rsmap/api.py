"""`rsmap.classify` and `rsmap.inspect`."""

from typing import TYPE_CHECKING, Any

from rsmap.core.choices import Progress
from rsmap.core.options import Options
from rsmap.inference.composite_job import plan_dates
from rsmap.inference.job import Job, open_for_mapping, plan_job
from rsmap.io.publish import input_files
from rsmap.scene.dates import separate_dates
from rsmap.scene.product import Finding

if TYPE_CHECKING:
    from rsmap.products.result import Result


def classify(scene: Any, *, progress: Progress | None = None, **options: Any) -> Result:
    """Check a scene and plan its map. Nothing is classified until the result is used.

    `scene` is a path or URL, a list of them, a STAC Item or a rioxarray DataArray. Several
    dates of one place, in a list or along a time axis, give one map. The options
    are those of `rsmap classify`, such as `model="fg_swin_kan"` or `min_area=1`; `Options` lists
    them. `progress(stage, done, total)` is called as the work goes on.
    """
    from rsmap.products.result import Result

    checked = Options(**options)
    job = _plan(scene, checked)
    inputs = input_files(scene, checked.aoi, checked.mask, checked.weights, checked.reclass)
    return Result(job, progress, inputs)


def inspect(scene: Any, **options: Any) -> list[Finding]:
    """What `classify` would decide about a scene, and on what evidence."""
    return _plan(scene, Options(**options)).findings()


def _plan(source: Any, options: Options) -> Job:
    first, *others = dates = separate_dates(source, options.mosaic)
    if others:
        return plan_dates(dates, options)
    return plan_job(*open_for_mapping(first, options), options)
