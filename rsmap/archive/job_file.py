"""A batch as a TOML file, whose keys are the command's options."""

import difflib
import re
from datetime import date
from pathlib import Path
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from rsmap.core.choices import PolygonFormat, catalogue_named
from rsmap.core.errors import OptionError, first_problem
from rsmap.core.options import Options
from rsmap.io.files import read_toml
from rsmap.labels.reclass import LEGENDS
from rsmap.models.weights.registry import NAMES

KEYS: dict[str, Any] = get_type_hints(Options) | {
    "sources": list[str],
    "output": str,
    "dates": str,
    "max_cloud": float,
    "collections": list[str],
    "polygons": bool,
    "polygon_format": PolygonFormat,
    "merge": bool,
}
SPELLINGS = {"source": "sources", "collection": "collections"}
CHOICES = ("model", "sensor", "clouds", "device", "precision", "polygon_format")


def with_job_file(given: dict[str, Any]) -> dict[str, Any]:
    """What was given, over what its job file says if its one source is that."""
    given = {name: value for name, value in given.items() if value is not None}
    files = [source for source in given["sources"] if source.lower().endswith(".toml")]
    if not files:
        return given
    if len(given.pop("sources")) > 1:
        raise OptionError(f"The job file {files[0]} names its own sources. Give it alone.")
    return _read(Path(files[0])) | given


def _read(path: Path) -> dict[str, Any]:
    job: dict[str, Any] = {}
    for typed, value in read_toml(path, "job file", OptionError).items():
        key = re.sub(r"[\s-]", "_", typed.strip().lower())
        key = SPELLINGS.get(key, key)
        if key in ("no_polygons", "no_merge") and isinstance(value, bool):
            key, value = key.removeprefix("no_"), not value
        if key not in KEYS or key in job:
            near = "".join(f" Is it {name}?" for name in difflib.get_close_matches(key, KEYS, 1))
            cause = "twice" if key in job else f"which is no option.{near}"
            raise OptionError(f"The job file {path} has {typed}, {cause}")
        try:
            job[key] = TypeAdapter(KEYS[key]).validate_python(_usual_form(key, value))
        except ValidationError as error:
            problem = first_problem(error)
        else:
            continue
        # Out here, since pydantic's error would quote the value as this one's cause.
        raise OptionError(f"The job file {path} is invalid at {typed}: {problem}.")
    if not job.get("sources"):
        raise OptionError(f'The job file {path} needs a line such as sources = ["scenes/"].')

    def beside(name: str) -> str:
        is_url = "://" in name or name.startswith("/vsi")
        return name if is_url else str(path.parent / Path(name).expanduser())

    job["sources"] = [own if catalogue_named(own) else beside(own) for own in job["sources"]]
    for key in job.keys() & {"output", "weights", "aoi", "mask", "reclass"}:
        is_name = str(job[key]).lower() in {"weights": NAMES, "reclass": LEGENDS}.get(key, ())
        is_box = key in ("aoi", "mask") and not re.search(r"\.[a-zA-Z]", str(job[key]))
        if isinstance(job[key], str) and not (is_name or is_box):
            job[key] = beside(job[key])
    return job


def _usual_form(key: str, value: Any) -> Any:
    if key in ("sources", "collections") and isinstance(value, str):
        return [value]
    if key == "dates" and isinstance(value, list | date | int):
        return "/".join(map(str, value)) if isinstance(value, list) else str(value)
    return value.lower() if key in CHOICES and isinstance(value, str) else value
