"""Folders for unfinished work. One that a killed run leaves is cleared by the next run."""

import os
import re
import secrets
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rsmap.core.errors import OutputError

NAME = re.compile(r"\.?rsmap-[0-9a-f]{16}")
URL_AS_PATH = re.compile(r"[a-zA-Z][a-zA-Z0-9]+:[/\\]")
LOCK, HOST = ".rsmap-lock", ".rsmap-host"
"""The system frees the lock however a run ends. The host's name is written once it is held."""
IDLE_SECONDS = 24 * 3600

_own: set[str] = set()
"""The names of the folders that this process holds."""


@contextmanager
def staging_folder(folder: Path) -> Iterator[Path]:
    """A hidden folder inside `folder`, from which finished files are renamed into place."""
    if URL_AS_PATH.match(str(folder)):  # which would make folders named after its secrets
        raise OutputError(f"-o takes a local path, and {folder} is a URL.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Not private: on Windows its files would stay so after they are moved.
        with _held(folder, ".rsmap-", 0o777) as staging:
            yield staging
    except OSError as error:
        raise OutputError(f"Cannot write in {folder}: {error.strerror or error}.") from error


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A private folder among the system's temporary files."""
    with _held(Path(tempfile.gettempdir()), "rsmap-", 0o700) as folder:
        yield folder


@contextmanager
def _held(parent: Path, prefix: str, mode: int) -> Iterator[Path]:
    from filelock import FileLock  # slow to import

    _clear_abandoned(parent)
    folder = parent / f"{prefix}{secrets.token_hex(8)}"
    folder.mkdir(mode)
    with ExitStack() as stack:
        _own.add(folder.name)
        stack.callback(_own.discard, folder.name)
        stack.callback(shutil.rmtree, folder.absolute(), ignore_errors=True)
        with suppress(OSError, NotImplementedError):  # some network drives have no locks
            stack.enter_context(FileLock(folder / LOCK, timeout=1, thread_local=False))
            (folder / HOST).write_text(socket.gethostname(), "utf-8")
        yield folder


def _clear_abandoned(parent: Path) -> None:
    with suppress(OSError), os.scandir(parent) as entries:
        for entry in entries:
            with suppress(OSError, ValueError, NotImplementedError):
                is_ours = NAME.fullmatch(entry.name) and entry.is_dir(follow_symlinks=False)
                if is_ours and entry.name not in _own and _is_abandoned(Path(entry)):
                    shutil.rmtree(entry)


def _is_abandoned(folder: Path) -> bool:
    """Another host's lock may not show on a shared drive, so its folder must be long idle too."""
    from filelock import FileLock

    if hasattr(os, "geteuid") and folder.stat().st_uid != os.geteuid():
        return False
    host = folder / HOST
    if not (host.exists() and host.read_text("utf-8") == socket.gethostname()):
        written = max(path.lstat().st_mtime for path in (folder, *folder.iterdir()))
        if time.time() - written < IDLE_SECONDS:
            return False
    try:
        with FileLock(folder / LOCK, timeout=0):
            return True
    except TimeoutError:
        return False
