"""Reading through GDAL: its settings, and the retries and signing that it lacks."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import rasterio
from rasterio.env import get_gdal_config, set_gdal_config

from rsmap.io import retries, s3
from rsmap.io.planetary_computer import with_token
from rsmap.io.retries import ReadError, with_retries
from rsmap.io.urls import gdal_path, is_http, is_remote, is_s3

SMALL_BYTES = 2 << 20
STATUS = re.compile(r"HTTP (?:response|error) code\D{0,3}(\d{3})")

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


def gdal_settings(source: str) -> dict[str, Any]:
    """GDAL's settings for a file. Those that the user has set in the environment win."""
    settings: dict[str, Any] = {
        "GDAL_NUM_THREADS": "1" if _is_small_tiff(source) else "ALL_CPUS",
        "CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO",
    }
    if is_remote(source):
        settings |= {
            "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
            "GDAL_HTTP_MAX_RETRY": retries.RETRIES,
            "GDAL_HTTP_RETRY_DELAY": str(retries.RETRY_SECONDS),
            "GDAL_HTTP_CONNECTTIMEOUT": retries.TIMEOUT_SECONDS,
            "GDAL_HTTP_LOW_SPEED_TIME": retries.TIMEOUT_SECONDS,
            "GDAL_HTTP_LOW_SPEED_LIMIT": 1,
            # Else GDAL remembers a failed request, and an expired or replaced file, for good.
            "CPL_VSIL_CURL_NON_CACHED": gdal_path(source).partition("://")[0],
        }
        url = source if is_http(source) else s3.endpoint() or ""
        if url.lower().startswith("http://") and "http_proxy" not in os.environ:
            # curl, unlike the other libraries, reads this one variable in lower case only.
            settings |= {"GDAL_HTTP_PROXY": os.environ.get("HTTP_PROXY")}
    if is_s3(source) or "/vsis3" in source or source.lower().endswith(".vrt"):
        settings |= _s3_settings()
    return {
        name: value
        for name, value in settings.items()
        if value is not None and name not in os.environ
    }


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
