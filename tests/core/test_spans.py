"""`--dates`."""

from datetime import UTC, date, datetime

import pytest

from rsmap.core.errors import OptionError
from rsmap.core.spans import parse_dates


@pytest.mark.parametrize(
    "given",
    [
        "2024-05-01/2024-09-30",
        "2024-05/2024-09",
        "2024/5/1 - 2024/9/30",
        "2024/05/01/2024/09/30",
        "20240501,20240930",
        "20240501-20240930",
        "20240501_20240930",
        " 2024.05.01 to 2024.09.30 ",
        "2024-05-01..2024-09",
        "2024-05:2024-09",
        "'2024-05/2024-09'",
        "2024\N{NON-BREAKING HYPHEN}05 \N{EN DASH} 2024\N{NON-BREAKING HYPHEN}09",
        "2024-05-01T00:00:00Z/2024-09-30T23:59:59Z",
        "2024-05-01T00:00-05:00/2024-09-30T23:59:59.9-05:00",
        (datetime(2024, 5, 1, tzinfo=UTC), date(2024, 9, 30)),
        slice("2024-05", "2024-09"),
    ],
)
def test_dates_as_people_type_them(given):
    assert parse_dates(given) == (date(2024, 5, 1), date(2024, 9, 30))


def test_open_and_single_dates():
    assert parse_dates("2024-02") == (date(2024, 2, 1), date(2024, 2, 29))
    for text in ("2023/2024", "2023-2024"):
        assert parse_dates(text) == (date(2023, 1, 1), date(2024, 12, 31))
    assert parse_dates("2024/..") == parse_dates((2024, None)) == (date(2024, 1, 1), date.max)


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["01/02/2024", "2024-05/09", "2024-", "..", "summer", ""], "year first"),
        (["2024-13", "2024-05-01/2024-09-31", "2024-31-05"], "does not exist"),
        (["2025/2024"], "ends before it starts"),
    ],
)
def test_dates_in_doubt_are_refused(texts, cause):
    for text in texts:
        with pytest.raises(OptionError, match=cause):
            parse_dates(text)
