"""Files in general: above all, writing so that a failure leaves nothing under a final name."""

import os
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from rsmap.core.errors import OutputError, RsmapError


def cache_folder() -> Path:
    return Path(os.environ.get("RSMAP_CACHE") or user_cache_path("rsmap"))


def read_toml(path: Path, what: str, fault: type[RsmapError]) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise fault(f"Cannot read the {what} {path}: {error.strerror}.") from error
    except ValueError as error:
        raise fault(f"The {what} {path} is not TOML in UTF-8: {error}.") from error


@contextmanager
def staging_folder(folder: Path) -> Iterator[Path]:
    """A hidden folder inside `folder`, from which finished files are renamed into place."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".rsmap-", dir=folder) as staging:
            yield Path(staging)
    except OSError as error:
        raise OutputError(f"Cannot write in {folder}: {error.strerror or error}.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` if the block ends well."""
    with staging_folder(path.parent) as staging:
        yield staging / path.name
        (staging / path.name).replace(path)


def check_free(path: Path, overwrite: bool) -> None:
    """Refuse, before any work, a file name that is taken or in a folder that cannot be written."""
    if path.is_dir():
        raise OutputError(f"{path} is a folder. Give -o a file name.")
    if path.exists() and not overwrite:
        raise OutputError(f"{path} exists. Pass --overwrite to replace it, or change -o.")
    with staging_folder(path.parent):
        pass


@contextmanager
def publishing(folder: Path, names: Sequence[str], overwrite: bool) -> Iterator[Path]:
    """A folder to write the named files in, from which they move to `folder` if all ends well."""
    with removed_if_left_empty(folder):
        for name in names:
            check_free(folder / name, overwrite)
        with staging_folder(folder) as staging:
            yield staging
            for name in names:
                (staging / name).replace(folder / name)


@contextmanager
def removed_if_left_empty(folder: Path) -> Iterator[None]:
    new = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        yield
    finally:
        for path in new:
            with suppress(OSError):
                path.rmdir()
