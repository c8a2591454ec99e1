"""Temporary files that hold what a result has computed, so that nothing is computed twice."""

import pickle
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import FileLock

from rsmap.core.errors import OutputError
from rsmap.io.scratch import temporary_folder

RECENT = 40
"""Entries kept in memory: a tile's neighbours are read again soon after it."""
RECENT_BYTES = 256 << 20
"""Fewer are kept if they are large, as blocks with each class's probabilities are."""


def _bytes_in(value: Any) -> int:
    return sum(map(_bytes_in, value)) if isinstance(value, tuple) else getattr(value, "nbytes", 0)


class Store:
    """A private folder, removed when the store is. Copies in other processes share its files."""

    def __init__(self, folder: Path | None = None) -> None:
        self._recent: OrderedDict[str, Any] = OrderedDict()
        self._sizes: dict[str, int] = {}
        self._lock = threading.Lock()
        self._remove = weakref.finalize(self, (held := ExitStack()).close)
        if folder is None:
            folder = held.enter_context(temporary_folder())
        self.folder = folder

    def close(self) -> None:
        self._remove()
        with self._lock:
            self._recent.clear()
            self._sizes.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.folder,)

    def get[T](self, key: str, compute: Callable[[], T]) -> T:
        """The stored value, computed first if no thread or process has done so. Never change it."""
        with self._lock:
            if key in self._recent:
                self._recent.move_to_end(key)
                return self._recent[key]
        value = self.from_disk(key, compute)
        with self._lock:
            self._recent[key] = value
            self._sizes[key] = _bytes_in(value)
            while len(self._recent) > RECENT or sum(self._sizes.values()) > RECENT_BYTES:
                del self._sizes[self._recent.popitem(last=False)[0]]
        return value

    def forget(self, key: str) -> None:
        """Of those from `from_disk`."""
        with self._own_files():
            for name in (key, f"{key}.lock"):
                (self.folder / name).unlink(missing_ok=True)

    def from_disk[T](self, key: str, compute: Callable[[], T]) -> T:
        """As `get`, for a value that is not needed again soon."""
        path = self.folder / key
        if not path.exists():
            with self._own_files():
                lock = FileLock(self.folder / f"{key}.lock").acquire(poll_interval=0.005)
            with lock:
                if not path.exists():
                    value = compute()
                    with self._own_files():
                        with pa.output_stream(f"{path}.part", "lz4") as stream:
                            pickle.dump(value, stream, pickle.HIGHEST_PROTOCOL)
                        Path(f"{path}.part").replace(path)
                    return value
        with self._own_files(), pa.input_stream(path, "lz4") as stream:
            return pickle.load(stream)

    @contextmanager
    def _own_files(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OutputError(
                f"Cannot keep temporary files in {self.folder.parent} ({error.strerror or error}). "
                "Free some space there, or set TMPDIR to another folder."
            ) from error


class MemoryStore(Store):
    """For a map so small that its files would cost more than they save. It writes none."""

    def get[T](self, key: str, compute: Callable[[], T]) -> T:
        if key not in self._recent:
            self._recent[key] = compute()
        return self._recent[key]
