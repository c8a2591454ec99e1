"""A scene's error as a row, and stopping a run when every scene would meet the same one."""

import logging
import re
import threading

from rsmap.archive.entry import Entry
from rsmap.archive.summary import Row
from rsmap.core.errors import OutputError, OutsideAreaError, RsmapError, UnsuitedError, WeightsError
from rsmap.io.urls import shown

log = logging.getLogger(__name__)

IN_A_ROW = 5
REFUSED = re.compile(
    r"(code:?|answered) 40[139]\b|Permission denied|Access ?Denied|Forbidden|Unauthori[sz]ed"
    r"|credentials|ExpiredToken|InvalidAccessKey|SignatureDoesNotMatch|AWS_SECRET",
    re.I,
)


class Failures:
    def __init__(self) -> None:
        self.stopped = ""
        """Why no more scenes should be tried."""
        self._in_a_row, self._counting = 0, threading.Lock()

    def passed(self) -> None:
        self._in_a_row = 0

    def row(self, entry: Entry, error: Exception) -> Row:
        if isinstance(error, OutsideAreaError):
            return Row(entry.name, "skipped", cause="It lies outside --aoi.")
        is_expected = isinstance(error, RsmapError)
        cause = shown(str(error) if is_expected else f"Unexpected error: {error!r}")
        log.warning("Failed: %s", cause if entry.name in cause else f"{entry.name}: {cause}")
        is_shared = isinstance(error, OutputError | WeightsError)
        is_refused = REFUSED.search(cause.replace(entry.name, ""))
        if (is_shared and not isinstance(error, UnsuitedError)) or is_refused:
            with self._counting:
                self._in_a_row += 1
                self.stopped = cause if self._in_a_row >= IN_A_ROW else self.stopped
        return Row(entry.name, "failed", cause=cause)
