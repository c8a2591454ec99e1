"""Tables for spreadsheets."""

import csv
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any


def write_table(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    """A CSV file in which users' text stays text, and a figure that is not defined is blank."""
    cells = [[_cell(value) for value in row] for row in rows]
    # Excel reads UTF-8 only after a byte-order mark, which other programs would rather not see.
    is_ascii = all(cell.isascii() for row in cells for cell in row if isinstance(cell, str))
    with path.open("w", encoding="ascii" if is_ascii else "utf-8-sig", newline="") as file:
        csv.writer(file).writerows(cells)


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # a spreadsheet would run it as a formula
    return None if isinstance(value, float) and math.isnan(value) else value
