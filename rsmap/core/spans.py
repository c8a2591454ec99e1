"""A span of days, as people type it or as Python holds it."""

import calendar
import re
import unicodedata
from collections.abc import Sequence
from datetime import date
from typing import Any

from rsmap.core.errors import OptionError

MIXED_MARKS = r"\d+(?:[-.]\d+/|/\d+[-.])\d\d?\b"  # 2024-05/09 may mean May to September
TIME = r"[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[-+]\d\d:\d\d)?"
DAY = rf"(?!{MIXED_MARKS})(\d{{4}})(?:[-./](\d\d?)(?:[-./](\d\d?))?)?(?:{TIME})?"
SPAN = re.compile(
    rf"(?:{DAY}|\.\.|)\s*(?:/|\.\.|,|;|to|\s|-\s|[-:_](?=\d{{4}}))\s*(?:{DAY}|\.\.|)", re.I
)
QUOTES = "'\"\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}"


def parse_dates(given: Any) -> tuple[date, date]:
    """The first and last day of a year, month or day, or of a span between two.

    From Python it may be a pair or a slice, with None for an open end.
    """
    if isinstance(given, slice):
        given = given.start, given.stop
    ends = given if isinstance(given, list | tuple) else [given]
    text = "/".join(".." if end is None else str(end) for end in ends).strip()
    plain = "".join("-" if unicodedata.category(mark) == "Pd" else mark for mark in text)
    plain = re.sub(r"(?<![\d.])(\d{4})(\d\d)(\d\d)(?!\d)", r"\1-\2-\3", plain.strip(QUOTES))
    if one := re.fullmatch(DAY, plain):
        parts = one.groups() * 2
    elif (span := SPAN.fullmatch(plain)) and any(span.groups()):
        parts = span.groups()
    else:
        raise OptionError(
            f"--dates {text} is not a first and last date with the year first. Write it as "
            "2024-05-01/2024-09-30, 2024-06, 2024 or 2024-05-01/.."
        )
    try:
        first = _day(parts[:3], last=False) if parts[0] else date.min
        last = _day(parts[3:], last=True) if parts[3] else date.max
    except ValueError:
        raise OptionError(
            f"--dates {text} has a month or day that does not exist. The order is year, month, day."
        ) from None
    if first > last:
        raise OptionError(f"--dates {text} ends before it starts.")
    return first, last


def span_stem(span: tuple[date, date], days: Sequence[date]) -> str:
    """Such as 20240501_20240930, so that two seasons of one place do not share a folder."""
    first = min(days) if span[0] == date.min else span[0]
    last = max(days) if span[1] == date.max else span[1]
    return f"{first:%Y%m%d}_{last:%Y%m%d}"


def _day(parts: Sequence[str | None], last: bool) -> date:
    year, month = int(parts[0] or 0), int(parts[1] or (12 if last else 1))
    return date(year, month, int(parts[2] or (calendar.monthrange(year, month)[1] if last else 1)))
