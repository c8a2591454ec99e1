"""Compiled networks on disk, each made once however many processes want it."""

import logging
import zlib
from collections.abc import Buffer, Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from rsmap.core.errors import OutputError
from rsmap.io.files import cache_folder
from rsmap.io.publish import replacing

log = logging.getLogger(__name__)

MOST_KEPT = 12
CHECKSUM_BYTES = 4


def cached[T](
    name: str, make: Callable[[], tuple[T, Buffer]], load: Callable[[np.ndarray], T]
) -> T:
    """Load the bytes that are kept under a name.

    If they are missing or damaged, or if `load` refuses them with a RuntimeError, `make` gives the
    value and its bytes.
    """
    path = cache_folder() / name
    with ExitStack() as stack:
        with suppress(OSError):  # keeping them then fails too, and says why
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_name("lock"), is_singleton=True))
        with suppress(OSError, RuntimeError):
            content, checksum = np.split(np.fromfile(path, np.uint8), [-CHECKSUM_BYTES])
            if content.size and checksum.tobytes() == _checksum(content):
                return load(content)
        value, made = make()
        try:
            _keep(np.frombuffer(made, np.uint8), path)
        except (OSError, OutputError) as error:
            log.warning("Cannot keep the compiled network, so set RSMAP_CACHE. %s", error)
        return value


def _checksum(content: np.ndarray) -> bytes:
    return zlib.crc32(content.data).to_bytes(CHECKSUM_BYTES)


def _keep(content: np.ndarray, path: Path) -> None:
    """The oldest of its kind are dropped: each may be as large as its network."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.writelines([content.data, _checksum(content)])
    saved = path.parent.glob(f"*-{'[0-9a-f]' * 24}{path.suffix}")
    for old in sorted(saved, key=lambda file: file.stat().st_mtime)[:-MOST_KEPT]:
        old.unlink()
