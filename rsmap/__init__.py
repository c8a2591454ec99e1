"""Land-cover maps from satellite and aerial scenes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rsmap.errors import RsmapError

if TYPE_CHECKING:
    from rsmap.accuracy.assessment import assess
    from rsmap.accuracy.sampling import sample
    from rsmap.api import classify, inspect
    from rsmap.archive.run import batch
    from rsmap.measure.transitions import change
    from rsmap.measure.zones import zone_areas
    from rsmap.models import create_model
    from rsmap.result import Result
    from rsmap.teaching.teach import teach

__version__ = "0.1.0"
__all__ = [
    "Result",
    "RsmapError",
    "assess",
    "batch",
    "change",
    "classify",
    "create_model",
    "inspect",
    "sample",
    "teach",
    "zone_areas",
]

# Loaded on first use: torch takes seconds to import, and the networks need no GDAL.
_HOMES = {
    "Result": "result",
    "assess": "accuracy.assessment",
    "batch": "archive.run",
    "change": "measure.transitions",
    "classify": "api",
    "create_model": "models",
    "inspect": "api",
    "sample": "accuracy.sampling",
    "teach": "teaching.teach",
    "zone_areas": "measure.zones",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rsmap' has no attribute '{name}'")
    return getattr(import_module(f"rsmap.{_HOMES[name]}"), name)
