import math
from pathlib import Path

import pytest

from rsmap.core.errors import LabelError
from rsmap.io.tables import parse_number, read_table


@pytest.mark.parametrize(
    "text", ["4175900.5", "4,175,900.5", "4.175.900,5", "4 175 900,5", "4'175'900.5", "41,75,900.5"]
)
def test_numbers_in_any_locale(text):
    assert parse_number(text) == parse_number(text, thousands=True) == 4175900.5


def test_one_mark_before_three_digits_is_the_callers_to_settle():
    assert (parse_number("440,100"), parse_number("440,100", thousands=True)) == (440.1, 440100)
    assert parse_number("0.125", thousands=True) == 0.125


@pytest.mark.parametrize("text", ["9°5'", "49 39", "1.2.2020", ""])
def test_digits_are_not_run_together_into_a_number(text):
    assert math.isnan(parse_number(text))


def test_a_stray_quote_does_not_swallow_the_rows_after_it():
    Path("t.csv").write_text('name,note\na,"two\nlines"\nb,"left open\nc,fine\n')
    with pytest.raises(LabelError, match=r"Line 4 .* never closed"):
        read_table("t.csv", {"name": ["name"]}, ["name"])
