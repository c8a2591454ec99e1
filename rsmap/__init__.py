"""Land-cover maps from satellite and aerial scenes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rsmap.errors import RsmapError

if TYPE_CHECKING:
    from rsmap.api import classify, inspect
    from rsmap.models import create_model
    from rsmap.result import Result

__version__ = "0.1.0"
__all__ = ["Result", "RsmapError", "classify", "create_model", "inspect"]

# Loaded on first use: torch takes seconds to import, and the networks need no GDAL.
_HOMES = {"classify": "api", "inspect": "api", "Result": "result", "create_model": "models"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rsmap' has no attribute '{name}'")
    return getattr(import_module(f"rsmap.{_HOMES[name]}"), name)
