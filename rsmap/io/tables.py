"""Tables from and for spreadsheets."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from rsmap.core.errors import LabelError

SEPARATORS = ",;\t|"
MOST_TITLE_ROWS = 30
MAX_BYTES = 200 << 20


class Table(NamedTuple):
    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    """Each row's line in the file."""
    places: dict[str, int]
    """Where the columns that were sought are."""

    def column(self, role: str) -> list[str]:
        """Empty cells, if the table has no such column."""
        return [row[self.places[role]] if role in self.places else "" for row in self.rows]

    def numbers(self, role: str) -> list[float]:
        numbers = list(map(parse_number, self.column(role)))
        for line, text, number in zip(self.lines, self.column(role), numbers, strict=True):
            if not math.isfinite(number):
                name = self.header[self.places[role]]
                raise LabelError(
                    f"Line {line} of {self.path} has '{text}' as its {name}, which is no number."
                )
        return numbers


def parse_number(text: str) -> float:
    """With a decimal point or comma, and thousands apart if that leaves no doubt. Else NaN."""
    plain = re.sub(r"[\s'\u2019°]", "", text).replace("\N{MINUS SIGN}", "-")
    if len(marks := re.findall("[.,]", plain)) > 1:
        plain = plain.replace(marks[0], "")
    try:
        return float(plain.replace(",", "."))
    except ValueError:
        return math.nan


def column_key(name: str) -> str:
    """`Class name`, `class_name` and `CLASS NAME (text)` are one column."""
    return re.sub(r"[(\[][^)\]]*[)\]]|[\W_]", "", name.casefold())


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise LabelError(f"{path} is over {MAX_BYTES >> 20} MB, the most that a table may be.")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise LabelError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise LabelError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error


def read_table(path: Path, columns: Mapping[str, Sequence[str]], needed: Sequence[str]) -> Table:
    """The rows under the line that names most of the columns, each by one of its spellings."""
    text = read_text(path)

    def reader_of(separator: str) -> Any:
        return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)

    try:
        headers = [
            (places, separator, number, header)
            for separator in SEPARATORS
            for number, header in enumerate(islice(reader_of(separator), MOST_TITLE_ROWS), 1)
            if (places := _places(header, columns)).keys() >= set(needed)
        ]
        if headers:
            places, separator, number, header = max(headers, key=lambda h: len(set(h[0].values())))
            list(islice(reader := reader_of(separator), number))
            return _rows_under(
                Table(path, [name.strip() for name in header], [], [], places), reader
            )
    except csv.Error as error:
        raise LabelError(f"{path} is not a CSV table: {error}.") from error
    wanted = " and ".join(f"'{columns[role][0]}'" for role in needed)
    raise LabelError(
        f"{path} needs a header row with the column{'s' * (len(needed) > 1)} {wanted}."
    )


def _places(header: list[str], columns: Mapping[str, Sequence[str]]) -> dict[str, int]:
    keys = list(map(column_key, header))
    found = {role: [key for key in names if key in keys] for role, names in columns.items()}
    return {role: keys.index(names[0]) for role, names in found.items() if names}


def _rows_under(table: Table, reader: Any) -> Table:
    width = max(place for place, name in enumerate(table.header) if name) + 1
    for cells in reader:
        row = [cell.strip() for cell in cells]
        if any(row[width:]):
            raise LabelError(
                f"Line {reader.line_num} of {table.path} has more cells than the header. Put "
                "quotes around a value that has the separator in it, such as a decimal comma."
            )
        if any(row) and row[:width] != table.header[:width]:
            table.rows.append(row + [""] * (len(table.header) - len(row)))
            table.lines.append(reader.line_num)
    if not table.rows:
        raise LabelError(f"{table.path} has no rows under its header.")
    return table


def write_table(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    """A CSV file in which users' text stays text, and a figure that is not defined is blank."""
    cells = [[_cell(value) for value in row] for row in rows]
    # Excel reads UTF-8 only after a byte-order mark, which other programs would rather not see.
    is_ascii = all(cell.isascii() for row in cells for cell in row if isinstance(cell, str))
    with path.open(
        "w", encoding="ascii" if is_ascii else "utf-8-sig", errors="backslashreplace", newline=""
    ) as file:
        csv.writer(file).writerows(cells)


def write_records(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """With a header. What a row lacks is blank."""
    write_table(path, [columns, *([row.get(column) for column in columns] for row in rows)])


def _cell(value: Any) -> Any:
    if (
        isinstance(value, str)
        and re.match(r"\s*[=+@-]", value)
        and not re.fullmatch(r"-[\d.]+", value)
    ):
        return f"'{value}"  # a spreadsheet would run it as a formula
    return None if isinstance(value, float) and math.isnan(value) else value
