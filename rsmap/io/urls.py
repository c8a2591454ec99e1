"""Paths and addresses: local, inside a zip or tar, https:// and s3://."""

import glob
import os
import re
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from rsmap.core.errors import SceneError

SMALL_BYTES = 2 << 20
RETRIES = 4
RETRY_SECONDS = 0.5
TIMEOUT_SECONDS = 60
PASSING_FAULTS = 429, 500, 502, 503, 504
ARCHIVES = {".zip": "zip", ".tar": "tar", ".tar.gz": "tar", ".tgz": "tar"}
MEMBER = re.compile(r"/vsi(zip|tar)/\{(.+)\}/(.+)")


def is_remote(address: str) -> bool:
    return address.lower().startswith(("http://", "https://", "s3://"))


def is_local(address: str) -> bool:
    return not (is_remote(address) or address.startswith("/vsi"))


def address_of(given: str | os.PathLike[str]) -> str:
    """GDAL's spellings of an address become the plain one, whose secrets rsmap knows to hide."""
    address = re.sub(r"^/vsicurl(_streaming)?/", "", os.fspath(given))
    return re.sub(r"^/vsis3(_streaming)?/", "s3://", address)


def shown(text: str) -> str:
    """An address, or a message that may hold one, without its password and signature."""
    if member := MEMBER.fullmatch(text):
        return f"{member[2]}/{member[3]}"
    text = re.sub(r"(?<=://)[^/\s]*@|\?[^\s'\"]*=[^\s'\"]*", "", text)
    return re.sub(r"(https?://[^\s?]*)\?[^\s'\"]*", r"\1", text)


def file_name(address: str) -> str:
    path = (
        unquote(urlsplit(address).path)
        if address.lower().startswith(("http:", "https:"))
        else shown(address)
    )
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]


def gdal_path(address: str) -> str:
    if address.lower().startswith("s3://"):
        return f"/vsis3/{address[5:]}"
    return f"/vsicurl/{address}" if is_remote(address) else address


def gdal_settings(address: str) -> dict[str, Any]:
    """GDAL's settings for a file. Those that the user has set in the environment win."""
    settings: dict[str, Any] = {
        "GDAL_NUM_THREADS": "1" if _is_small_tiff(address) else "ALL_CPUS",
        "CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO",
    }
    if is_remote(address):
        settings |= {
            "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
            "GDAL_HTTP_MAX_RETRY": RETRIES,
            "GDAL_HTTP_RETRY_DELAY": str(RETRY_SECONDS),
            "GDAL_HTTP_CONNECTTIMEOUT": TIMEOUT_SECONDS,
            "GDAL_HTTP_LOW_SPEED_TIME": TIMEOUT_SECONDS,
            "GDAL_HTTP_LOW_SPEED_LIMIT": 1,
            # Else GDAL remembers a failed request, and an expired or replaced file, for good.
            "CPL_VSIL_CURL_NON_CACHED": gdal_path(address).partition("://")[0],
        }
    if endpoint := _s3_endpoint():
        settings |= {
            "AWS_S3_ENDPOINT": urlsplit(endpoint).netloc,
            "AWS_HTTPS": "NO" if endpoint.startswith("http://") else "YES",
            "AWS_VIRTUAL_HOSTING": "FALSE",
        }
    return {name: value for name, value in settings.items() if name not in os.environ}


def _is_small_tiff(address: str) -> bool:
    """Threads cost such a file more than they save."""
    with suppress(OSError):
        return address.lower().endswith(".tif") and Path(address).stat().st_size < SMALL_BYTES
    return False


def list_files(address: str) -> list[str] | None:
    """The files in a folder, archive, S3 prefix or glob; none if `address` is one file."""
    if address.lower().startswith("s3://"):
        return list(list_s3(address)) if is_s3_folder(address) else None
    if not is_local(address):
        return None
    path = Path(address).absolute()
    if path.is_dir():
        return sorted(str(file) for file in path.rglob("*") if file.is_file())
    if not path.exists() and glob.has_magic(address):
        matches = sorted(glob.glob(address, recursive=True))  # noqa: PTH207 (a whole pattern)
        if not matches:
            raise SceneError(f"No file matches {address}.")
        return [file for match in matches for file in list_files(match) or [absolute(match)]]
    kind = next((kind for end, kind in ARCHIVES.items() if address.lower().endswith(end)), None)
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
        raise SceneError(f"{address} is damaged or cut short. Download it again.") from error
    return [f"/vsi{kind}/{{{path}}}/{name}" for name in sorted(names)]


def absolute(address: str) -> str:
    """The same file, whatever the working folder is when it is read."""
    return str(Path(address).absolute()) if Path(address).exists() else address


def read_bytes(address: str) -> bytes:
    """A small file, such as a product's metadata."""
    with _reading(address):
        if member := MEMBER.fullmatch(address):
            return _read_member(*member.groups())
        if address.lower().startswith("s3://"):
            return s3_files().cat_file(address)
        return _request(address).data if is_remote(address) else Path(address).read_bytes()


def remote_version(address: str) -> str:
    """Something that changes when a remote file does. A signed address may refuse a HEAD."""
    with _reading(address):
        if address.lower().startswith("s3://"):
            return s3_version(s3_files().info(address))
        with _request(address, Range="bytes=0-0", stream=True) as response:
            tags = [response.headers.get(name) for name in ("ETag", "Last-Modified")]
            size = response.headers.get("Content-Range") or response.headers.get("Content-Length")
            return f"{size} {tags[0] or tags[1]}"


def s3_version(about: dict[str, Any]) -> str:
    return f"{about['size']} {about.get('ETag')}"


def s3_faults() -> tuple[type[Exception], ...]:
    """s3fs lets some of botocore's errors through, such as that for missing credentials."""
    botocore = sys.modules.get("botocore.exceptions")
    return (OSError, botocore.BotoCoreError, botocore.ClientError) if botocore else (OSError,)


@contextmanager
def _reading(address: str, verb: str = "read") -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, tarfile.TarError) as error:
        raise SceneError(f"Cannot {verb} {shown(address)}: {error}.") from None
    except s3_faults() as error:
        cause = getattr(error, "strerror", None) or error
        raise SceneError(f"Cannot {verb} {shown(address)}: {shown(str(cause))}.") from None


def _read_member(kind: str, archive: str, name: str) -> bytes:
    if kind == "zip":
        return zipfile.Path(archive, name).read_bytes()
    with tarfile.open(archive) as tar:
        member = next(member for member in tar if member.name.removeprefix("./") == name)
        return tar.extractfile(member).read()  # type: ignore[union-attr]


def retries() -> Any:
    """For any method, since a STAC search is a POST that changes nothing."""
    from urllib3 import Retry

    return Retry(
        RETRIES, backoff_factor=RETRY_SECONDS, status_forcelist=PASSING_FAULTS, allowed_methods=None
    )


def _request(address: str, stream: bool = False, **headers: str) -> Any:
    import urllib3

    if login := urllib3.util.parse_url(address).auth:
        headers |= urllib3.make_headers(basic_auth=unquote(login))
    try:
        response = urllib3.request(
            "GET",
            address,
            headers=headers,
            preload_content=not stream,
            retries=retries(),
            timeout=TIMEOUT_SECONDS,
        )
    except urllib3.exceptions.HTTPError as error:
        raise OSError(f"no answer after {RETRIES} retries") from error
    if response.status not in (200, 206):
        raise OSError(f"the server answered {response.status}")
    return response


def is_s3_folder(address: str) -> bool:
    """A bucket, prefix or glob, and not one file."""
    is_prefix = "/" not in address[5:] or address.endswith(("/", ".SAFE"))
    return is_prefix or glob.has_magic(address) or "." not in file_name(address)


def list_s3(address: str) -> dict[str, str]:
    """The files under a prefix or glob, and their versions."""
    is_glob = glob.has_magic(address)
    with _reading(address, "list"):
        keys = (s3_files().glob if is_glob else s3_files().find)(address, detail=True)
    return {f"s3://{key}": s3_version(keys[key]) for key in sorted(keys)}


def s3_files() -> Any:
    """An S3 file system with the settings that GDAL reads from the environment."""
    try:
        import s3fs
    except ImportError as error:
        raise SceneError(
            "Folders, batches and STAC Items on S3 need the package s3fs: pip install s3fs."
        ) from error
    return s3fs.S3FileSystem(
        anon=os.environ.get("AWS_NO_SIGN_REQUEST", "").upper() in ("YES", "TRUE", "ON", "1"),
        requester_pays=os.environ.get("AWS_REQUEST_PAYER") == "requester",
        endpoint_url=_s3_endpoint(),
        use_listings_cache=False,
        skip_instance_cache=True,
    )


def _s3_endpoint() -> str | None:
    """The endpoint as an address, from GDAL's setting or the AWS tools' own."""
    names = "AWS_S3_ENDPOINT", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"
    endpoint = next(filter(None, map(os.environ.get, names)), None)
    if endpoint is None or "://" in endpoint:
        return endpoint
    return ("http://" if os.environ.get("AWS_HTTPS", "").upper() == "NO" else "https://") + endpoint
