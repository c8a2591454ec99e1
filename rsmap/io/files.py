"""The cache folder, and reading settings files."""

import os
import tomllib
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from rsmap.core.errors import RsmapError


def cache_folder() -> Path:
    return Path(os.environ.get("RSMAP_CACHE") or user_cache_path("rsmap"))


def read_toml(path: Path, what: str, kind: type[RsmapError]) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise kind(f"Cannot read the {what} {path}: {error.strerror}.") from error
    except ValueError as error:
        raise kind(f"The {what} {path} is not TOML in UTF-8: {error}.") from error
