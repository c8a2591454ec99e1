"""Land-cover maps from satellite and aerial scenes."""

from importlib import import_module

from rsmap.core.version import VERSION

TYPE_CHECKING = False  # the command cannot yet take Ctrl-C quietly, so this file imports little
if TYPE_CHECKING:
    from typing import Any

    from rsmap.analysis.assessment import assess
    from rsmap.analysis.sampling import sample
    from rsmap.analysis.transitions import change
    from rsmap.analysis.zonal_statistics import zone_areas
    from rsmap.api import classify, inspect
    from rsmap.archive.batch import batch
    from rsmap.core.errors import RsmapError
    from rsmap.models.factory import create_model
    from rsmap.products.result import Result
    from rsmap.training.api import train
    from rsmap.training.from_labels.train import teach

__version__ = VERSION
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
    "train",
    "zone_areas",
]

# Loaded on first use: torch takes seconds to import, and the networks need no GDAL.
_HOMES = {
    "Result": "products.result",
    "RsmapError": "core.errors",
    "assess": "analysis.assessment",
    "batch": "archive.batch",
    "change": "analysis.transitions",
    "classify": "api",
    "create_model": "models.factory",
    "inspect": "api",
    "sample": "analysis.sampling",
    "teach": "training.from_labels.train",
    "train": "training.api",
    "zone_areas": "analysis.zonal_statistics",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rsmap' has no attribute '{name}'")
    return getattr(import_module(f"rsmap.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
