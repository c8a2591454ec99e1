"""HTTP requests for all but pixels, which GDAL reads."""

import os
import ssl
from collections.abc import Mapping
from functools import cache
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from rsmap.io.retries import RETRIES, RETRIES_OF_A_STALL, TIMEOUT_SECONDS, ReadError, with_retries

PASSING_STATUSES = 429, 500, 502, 503, 504
CONNECTIONS = 32
# The libraries' own messages are long, and hold parts of the URL and of the proxy's.
CAUSES = {
    requests.exceptions.ProxyError: ("the proxy does not answer, or refuses", RETRIES),
    requests.exceptions.SSLError: ("TLS failed, or its certificate is not trusted", RETRIES),
    requests.Timeout: ("the server does not answer", RETRIES_OF_A_STALL),
    requests.ConnectionError: ("the connection failed", RETRIES),
    requests.exceptions.ChunkedEncodingError: ("the connection broke", RETRIES),
    requests.TooManyRedirects: ("it redirects without end", 0),
    ValueError: ("that URL, or the proxy's, is not valid", 0),
    OSError: ("the answer cannot be read", 0),
}


def request(
    url: str,
    method: str = "GET",
    body: Any = None,
    headers: Mapping[str, str] | None = None,
    stream: bool = False,
) -> requests.Response:
    """Any method is tried again, since a STAC search is a POST that changes nothing."""

    def attempt() -> requests.Response:
        settings: dict[str, Any] = {"json": body, "headers": headers, "stream": stream}
        try:
            response = _session(os.getpid()).request(
                method, url, timeout=TIMEOUT_SECONDS, **settings
            )
        except (OSError, ValueError) as error:
            cause, retries = next(why for kind, why in CAUSES.items() if isinstance(error, kind))
        else:
            return _checked(response)
        raise ReadError(cause, retries=retries)  # out here, so that it has no cause to show

    return with_retries(url, attempt)


def _checked(response: requests.Response) -> requests.Response:
    if (status := response.status_code) in (200, 206):
        return response
    response.close()
    asked = response.headers.get("Retry-After", "")
    wait = int(asked) if asked.isdecimal() else 0
    retries = RETRIES if status in PASSING_STATUSES else 0
    raise ReadError(f"the server answered {status}", status, retries, wait)


class _SystemTrust(HTTPAdapter):
    """Also trusts the system's certificates, among which an office's proxy has its own."""

    def __init__(self) -> None:
        super().__init__(pool_maxsize=CONNECTIONS)
        self._context = ssl.create_default_context()

    def build_connection_pool_key_attributes(self, *arguments: Any, **keywords: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*arguments, **keywords)
        return host, {**pool, "ssl_context": self._context}


@cache
def _session(_process: int) -> requests.Session:
    session = requests.Session()
    session.mount("https://", _SystemTrust())
    session.mount("http://", HTTPAdapter(pool_maxsize=CONNECTIONS))
    return session
