"""Trying a remote read again, and saying so while the user waits."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rsmap.core.secrets import hide_in_error

log = logging.getLogger(__name__)

RETRIES = 4
RETRY_SECONDS = 0.5
TIMEOUT_SECONDS = 60
NOTICE_SECONDS = 10


class ReadError(OSError):
    """A failed read. `status` is the server's, if it answered; `wait` is what it asked for."""

    def __init__(self, cause: str, status: int = 0, may_pass: bool = False, wait: float = 0):
        super().__init__(cause.rstrip("."))
        self.status, self.may_pass, self.wait = status, may_pass, wait
        hide_in_error(self)


def with_retries[T](url: str, read: Callable[[], T]) -> T:
    for attempt in range(RETRIES):
        try:
            with notice_if_slow(url):
                return read()
        except ReadError as error:
            if not error.may_pass:
                raise
            log.warning("Trying %s again (%d of %d): %s.", url, attempt + 1, RETRIES, error)
            time.sleep(min(max(error.wait, RETRY_SECONDS * 2**attempt), TIMEOUT_SECONDS))
    with notice_if_slow(url):
        return read()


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
