"""Publishing files: all of them or none, and never over an input or a file of the user's."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from rsmap.core.errors import OutputError
from rsmap.io.scratch import staging_folder
from rsmap.io.signatures import Signature

ASIDE = "edited"
"""The folder to which a result that the user has changed is moved."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` in one step, if the block ends well."""
    with staging_folder(path.parent) as staging:
        yield staging / path.name
        (staging / path.name).replace(path)


@contextmanager
def publishing(
    folder: Path,
    outputs: Mapping[str, Signature],
    overwrite: bool,
    inputs: Collection[Path] = (),
) -> Iterator[Path]:
    """A folder to write the named files in, from which they move to `folder` if all ends well.

    An earlier file that is not written again is removed.
    """

    def check() -> None:
        for name, is_own in outputs.items():
            check_replaceable(folder / name, is_own, overwrite, inputs)

    with removed_if_left_empty(folder), staging_folder(folder) as staging:
        check()
        yield staging
        check()  # a long run gives others time to write here
        overviews = (folder / f"{name}.ovr" for name in outputs if name.endswith(".tif"))
        move_aside([path for path in overviews if path.exists()], "overviews")
        written = {staging / name: folder / name for name in outputs if (staging / name).exists()}
        move_into_place(staging, written, [folder / name for name in outputs])


def move_into_place(
    staging: Path, staged: Mapping[Path, Path], stale: Collection[Path] = ()
) -> None:
    """Rename files or folders in order. What they replace goes first, in reverse, into `staging`.

    If a step fails, those before it are undone.
    """
    final = list(staged.values())
    old = [*reversed(final), *(path for path in stale if path not in final)]
    moves = [(path, staging / f".old-{n}") for n, path in enumerate(old) if os.path.lexists(path)]
    _rename_all([*moves, *staged.items()])


def aside_name(what: str) -> str:
    return f"{ASIDE}/{what}-{datetime.now():%Y%m%d-%H%M%S-%f}"


def move_aside(paths: Sequence[Path], what: str) -> Path | None:
    """Keep some files of one folder under `edited/` in it. Returns where they went."""
    if not paths:
        return None
    aside = paths[0].parent / aside_name(what)
    aside.mkdir(parents=True)
    _rename_all([(path, aside / path.name) for path in paths])
    return aside


def _rename_all(moves: Sequence[tuple[Path, Path]]) -> None:
    done = []
    try:
        for source, target in moves:
            source.rename(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.rename(source)
        raise


def check_free(
    path: Path, is_own: Signature, overwrite: bool, inputs: Collection[Path] = ()
) -> None:
    """Refuse, before any work, a file name that is taken or in a folder that cannot be written."""
    with staging_folder(path.parent):
        check_replaceable(path, is_own, overwrite, inputs)


def check_replaceable(
    path: Path, is_own: Signature, overwrite: bool, inputs: Collection[Path]
) -> None:
    if path.is_dir():
        raise OutputError(f"{path} is a folder. Give -o a file name.")
    if not os.path.lexists(path):
        return
    check_not_input(path, inputs)
    if not (path.is_file() and (path.stat().st_size == 0 or is_own(path))):
        raise OutputError(
            f"{path} exists, and is not from this rsmap command or has been changed since, so even "
            "--overwrite leaves it. Move it, or change -o."
        )
    if not overwrite:
        raise OutputError(f"{path} exists. Pass --overwrite to replace it, or change -o.")
    check_closed(path)


def check_not_input(path: Path, inputs: Collection[Path]) -> None:
    for source in inputs:
        with suppress(OSError):
            if path.samefile(source):
                raise OutputError(f"{path} is an input of this command. Copy it, or change -o.")


def check_closed(path: Path) -> None:
    """Windows cannot replace an open file, and a GeoPackage that is being edited has a journal."""
    try:
        path.rename(path)
        in_use = Path(f"{path}-wal").exists()
    except PermissionError:
        in_use = True
    if in_use:
        raise OutputError(
            f"{path} is read-only or is open in QGIS or another program. Close it, or change -o."
        )


def input_files(*sources: Any) -> tuple[Path, ...]:
    """The local files behind some arguments, however GDAL, QGIS or a link spells them."""
    files: list[Path] = []
    for source in sources:
        if isinstance(source, list | tuple):
            files += input_files(*source)
        elif isinstance(source, str | os.PathLike):
            files += _files_of(os.fspath(source))
    return tuple(files)


def _files_of(source: str) -> list[Path]:
    spellings = {source, source.partition("|")[0], *re.split(r'["?]|:(?![\\])', source)}
    if source.lower().startswith("file:"):
        with suppress(ValueError):
            spellings.add(str(Path.from_uri(source.partition("|")[0])))
    files = [Path(name).resolve() for name in spellings if os.path.isfile(name)]  # noqa: PTH113
    for virtual in [path for path in files if path.suffix.lower() == ".vrt"]:
        import rasterio

        with suppress(OSError), rasterio.open(virtual) as raster:
            files += map(Path, raster.files)
    return files


@contextmanager
def removed_if_left_empty(folder: Path) -> Iterator[None]:
    new = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        yield
    finally:
        for path in new:
            with suppress(OSError):
                path.rmdir()
