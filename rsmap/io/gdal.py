"""Reading through GDAL: its settings, and the retries and signing that it lacks."""

import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import rasterio
from rasterio.env import get_gdal_config, set_gdal_config

from rsmap.io import retries, s3
from rsmap.io.planetary_computer import with_token
from rsmap.io.retries import ReadError, with_retries
from rsmap.io.urls import file_name, gdal_path, is_http, is_remote

SMALL_BYTES = 2 << 20
STATUS = re.compile(r"HTTP (?:response|error) code\D{0,3}(\d{3})")
NETWORK_PATH = re.compile(r"://|/vsi(curl|s3|gs|az|adls|oss|swift|webhdfs)")

_setting_up_vectors = threading.RLock()

# GDAL's own threads print past rasterio's log, with whole URLs. Their errors are raised as well.
if get_gdal_config("CPL_LOG") is None:
    set_gdal_config("CPL_LOG", os.devnull)


def read_with_gdal[T](source: str, read: Callable[[str], T]) -> T:
    """Call `read` with GDAL's name for a file, again if need be. It raises `gdal_error`s."""

    def attempt(signed: str) -> T:
        with rasterio.Env(**gdal_settings(signed)):
            return read(gdal_path(signed))

    if not is_remote(source):
        return attempt(source)
    return with_token(source, lambda signed: with_retries(signed, lambda: attempt(signed)))


def gdal_error(error: BaseException) -> ReadError:
    """GDAL itself retries a request that is refused or times out, but not one that breaks."""
    cause = str(error.__cause__ or error)
    status = int(found[1]) if (found := STATUS.search(cause)) else 0
    if status >= 400 or re.search("timed out|Access ?Denied|not exist|AWS_", cause):
        return ReadError(cause, status)
    if "too slow" in cause:
        return ReadError("the server does not answer", retries=retries.RETRIES_OF_A_STALL)
    return ReadError(cause, retries=retries.RETRIES)


@contextmanager
def reading_vectors(source: str) -> Iterator[None]:
    """pyogrio has a GDAL of its own, whose settings all threads share."""
    if not _uses_network(source):
        yield
        return
    import pyogrio

    # It passes on GDAL's remarks as warnings, which name the whole URL.
    warnings.filterwarnings("ignore", r"(?s).*/(vsi|/)", RuntimeWarning, "pyogrio")
    settings = _unless_set(_network_settings(source))
    with _setting_up_vectors, retries.notice_if_slow(source):
        before = {name: pyogrio.get_gdal_config_option(name) for name in settings}
        pyogrio.set_gdal_config_options({n: x for n, x in settings.items() if before[n] is None})
        try:
            yield
        finally:
            pyogrio.set_gdal_config_options({n: x for n, x in before.items() if x is None})


def gdal_settings(source: str) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "GDAL_NUM_THREADS": "1" if _is_small_tiff(source) else "ALL_CPUS",
        "CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO",
    }
    if not _uses_network(source):
        return _unless_set(settings)
    if is_remote(source):
        settings["GDAL_DISABLE_READDIR_ON_OPEN"] = "EMPTY_DIR"
    settings = _unless_set(settings | _network_settings(source))
    if not file_name(source).lower().endswith(".jp2"):
        # On several threads, GDAL takes a failed read of an uncompressed TIFF for zeros.
        settings["GDAL_NUM_THREADS"] = "1"
    return settings


def _unless_set(settings: dict[str, Any]) -> dict[str, Any]:
    """What the user has set in the environment wins."""
    return {name: value for name, value in settings.items() if name not in os.environ}


def _uses_network(source: str) -> bool:
    if is_remote(source) or NETWORK_PATH.search(source):
        return True
    with suppress(OSError):
        return source.lower().endswith(".vrt") and _lists_urls(source, Path(source).stat().st_mtime)
    return False


@lru_cache(256)
def _lists_urls(vrt: str, _version: float) -> bool:
    """Or another VRT, which may."""
    names = re.findall(r"<Source(?:Filename|Dataset)[^>]*>([^<]*)", Path(vrt).read_text("latin-1"))
    return any(NETWORK_PATH.search(name) or name.lower().endswith(".vrt") for name in names)


def _network_settings(source: str) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "GDAL_HTTP_MAX_RETRY": retries.RETRIES,
        "GDAL_HTTP_RETRY_DELAY": str(retries.RETRY_SECONDS),
        "GDAL_HTTP_CONNECTTIMEOUT": retries.TIMEOUT_SECONDS,
        "GDAL_HTTP_LOW_SPEED_TIME": retries.TIMEOUT_SECONDS,
        "GDAL_HTTP_LOW_SPEED_LIMIT": 1,
    }
    if is_remote(source):
        # Else GDAL remembers a failed request, and an expired or replaced file, for good.
        settings["CPL_VSIL_CURL_NON_CACHED"] = gdal_path(source).partition("://")[0]
    is_plain = (source if is_http(source) else s3.endpoint() or "").lower().startswith("http://")
    if is_plain and "http_proxy" not in os.environ and (proxy := os.environ.get("HTTP_PROXY")):
        settings["GDAL_HTTP_PROXY"] = proxy  # curl reads this one variable in lower case only
    if not is_http(source) or file_name(source).lower().endswith(".vrt"):
        settings |= _s3_settings()
    return settings


def _s3_settings() -> dict[str, str]:
    settings = {}
    if s3.is_anonymous() and not get_gdal_config("AWS_ACCESS_KEY_ID"):  # as by a rasterio.Env
        settings["AWS_NO_SIGN_REQUEST"] = "YES"
    if endpoint := s3.endpoint():
        settings |= {
            "AWS_S3_ENDPOINT": urlsplit(endpoint).netloc,
            "AWS_HTTPS": "NO" if endpoint.startswith("http://") else "YES",
            "AWS_VIRTUAL_HOSTING": "FALSE",
        }
    return settings


def _is_small_tiff(source: str) -> bool:
    """Threads cost such a file more than they save."""
    with suppress(OSError):
        return source.lower().endswith(".tif") and Path(source).stat().st_size < SMALL_BYTES
    return False
