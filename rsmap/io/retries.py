"""Trying a remote read again, and saying so while the user waits."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rsmap.core.secrets import hide_in_error

log = logging.getLogger(__name__)

RETRIES = 4
RETRIES_OF_A_STALL = 1
RETRY_SECONDS = 0.5
TIMEOUT_SECONDS = 60
NOTICE_SECONDS = 10


class ReadError(OSError):
    """A failed read, and the `retries` that it is worth. `status` and `wait` are the server's."""

    def __init__(self, cause: str, status: int = 0, retries: int = 0, wait: float = 0):
        super().__init__(cause.rstrip("."))
        self.status, self.retries, self.wait = status, retries, wait
        hide_in_error(self)


def with_retries[T](url: str, read: Callable[[], T]) -> T:
    attempt = 0
    while True:
        try:
            with notice_if_slow(url):
                return read()
        except ReadError as error:
            if attempt >= error.retries:
                raise
            log.warning("Trying %s again: %s.", url, error)
            time.sleep(min(max(error.wait, RETRY_SECONDS * 2**attempt), TIMEOUT_SECONDS))
        attempt += 1


@contextmanager
def notice_if_slow(url: str) -> Iterator[None]:
    notice = threading.Timer(NOTICE_SECONDS, _notice, [url])
    notice.daemon = True
    notice.start()
    try:
        yield
    finally:
        notice.cancel()


_noticing, _noticed_at = threading.Lock(), float("-inf")


def _notice(url: str) -> None:
    """One line for all the threads that wait together."""
    global _noticed_at
    with _noticing:
        if time.monotonic() - _noticed_at >= NOTICE_SECONDS:
            _noticed_at = time.monotonic()
            log.warning("Still waiting for %s after %g s.", url, NOTICE_SECONDS)
