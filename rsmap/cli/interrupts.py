"""Ctrl-C, and an order to stop: the command tidies up and ends soon, with no traceback."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

SIGNALS = signal.SIGINT, signal.SIGTERM
STATUS = 130
SECONDS_TO_TIDY = 5
SHOW_CURSOR = b"\x1b[?25h\n"


@contextmanager
def ending_quietly() -> Iterator[None]:
    """For the rest of the process, since Python's own exit can be interrupted too."""
    interrupted = threading.Event()

    def interrupt(*_: object) -> None:
        if not interrupted.is_set():  # a second one would cut the tidying short
            interrupted.set()
            _silence()
            raise KeyboardInterrupt

    try:
        for number in SIGNALS:
            signal.signal(number, interrupt)
        _end_soon_after_a_signal()
        yield
    except BaseException:  # an import that is interrupted may raise any error
        if not interrupted.is_set():
            raise
    if interrupted.is_set():
        sys.exit(STATUS)


def _silence() -> None:
    """Any thread, finaliser or library may now print a traceback, and none has news."""
    with suppress(OSError):
        if os.isatty(2):
            os.write(2, SHOW_CURSOR)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _end_soon_after_a_signal() -> None:
    """Even if a thread waits on a server inside GDAL, where Python cannot reach it."""
    heard, told = os.pipe()
    os.set_blocking(told, False)
    signal.set_wakeup_fd(told, warn_on_full_buffer=False)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_forget_signals)

    def watch() -> None:
        while os.read(heard, 1)[0] not in SIGNALS:
            pass
        time.sleep(SECONDS_TO_TIDY)
        _silence()
        os._exit(STATUS)

    threading.Thread(target=watch, daemon=True).start()


def _forget_signals() -> None:
    signal.set_wakeup_fd(-1)
    for number in SIGNALS:
        signal.signal(number, signal.SIG_DFL)
