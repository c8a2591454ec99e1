"""Writing files so that a failure leaves nothing under a final name."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rsmap.errors import OutputError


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
