"""Listing files and reading small ones, wherever they lie: on disk, in an archive, or remote."""

import glob
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from rsmap.core.errors import SceneError
from rsmap.io import s3
from rsmap.io.planetary_computer import with_token
from rsmap.io.retries import notice_if_slow
from rsmap.io.urls import ARCHIVES, MEMBER, absolute, is_http, is_local, is_s3, shown


def list_files(source: str) -> list[str] | None:
    """The files in a folder, archive, S3 prefix or glob; none if `source` is one file."""
    if is_s3(source):
        return list(list_s3(source)) if s3.is_s3_folder(source) else None
    if not is_local(source):
        return None
    path = Path(source).absolute()
    if path.is_dir():
        return sorted(str(file) for file in path.rglob("*") if file.is_file())
    if not path.exists() and glob.has_magic(source):
        matches = sorted(glob.glob(source, recursive=True))  # noqa: PTH207 (a whole pattern)
        if not matches:
            raise SceneError(f"No file matches {source}.")
        return [file for match in matches for file in list_files(match) or [absolute(match)]]
    kind = next((kind for end, kind in ARCHIVES.items() if source.lower().endswith(end)), None)
    if kind is None or not path.exists():
        return None
    try:
        if kind == "zip":
            with zipfile.ZipFile(path) as zipped:
                names = [member.filename for member in zipped.infolist() if not member.is_dir()]
        else:
            with tarfile.open(path) as tar:
                names = [member.name.removeprefix("./") for member in tar if member.isfile()]
    except (OSError, EOFError, zipfile.BadZipFile, tarfile.TarError) as error:
        raise SceneError(f"{source} is damaged or cut short. Download it again.") from error
    return [f"/vsi{kind}/{{{path}}}/{name}" for name in sorted(names)]


def list_s3(url: str) -> dict[str, str]:
    """The files under a prefix or glob, and their versions."""
    with reading(url, "list"):
        files = s3.s3_files()
        keys = (files.glob if glob.has_magic(url) else files.find)(url, detail=True)
    return {f"s3://{key}": s3.s3_version(keys[key]) for key in sorted(keys)}


def read_bytes(source: str) -> bytes:
    """A small file, such as a product's metadata."""
    with reading(source):
        if member := MEMBER.fullmatch(source):
            return _read_member(*member.groups())
        if is_s3(source):
            return s3.s3_files().cat_file(source)
        if not is_http(source):
            return Path(source).read_bytes()
        from rsmap.io.web import request

        return with_token(source, request).content


def remote_version(url: str) -> str:
    """Something that changes when a remote file does. A signed URL may refuse a HEAD."""
    with reading(url):
        if is_s3(url):
            return s3.s3_version(s3.s3_files().info(url))
        from rsmap.io.web import request

        asked = {"Range": "bytes=0-0", "Accept-Encoding": "identity"}
        with with_token(url, lambda signed: request(signed, headers=asked, stream=True)) as answer:
            size = answer.headers.get("Content-Range") or answer.headers.get("Content-Length")
            return f"{size} {answer.headers.get('ETag') or answer.headers.get('Last-Modified')}"


@contextmanager
def reading(source: str, verb: str = "read") -> Iterator[None]:
    """Turns a failure into an error for the user."""
    try:
        with notice_if_slow(source) if is_s3(source) else nullcontext():
            yield
    except (zipfile.BadZipFile, tarfile.TarError) as error:
        raise SceneError(f"Cannot {verb} {shown(source)}: {error}.") from None
    except s3.s3_errors() as error:
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise SceneError(f"Cannot {verb} {shown(source)}: {cause}.{s3.advice(source)}") from None


def _read_member(kind: str, archive: str, name: str) -> bytes:
    if kind == "zip":
        return zipfile.Path(archive, name).read_bytes()
    with tarfile.open(archive) as tar:
        member = next(member for member in tar if member.name.removeprefix("./") == name)
        return tar.extractfile(member).read()  # type: ignore[union-attr]
