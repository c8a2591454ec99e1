"""What the commands show while they work."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TimeRemainingColumn


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """Yield `show(stage, done, total)`: a bar on a terminal, and a line each tenth in a log."""
    console = Console(stderr=True)
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "left"
    step = 1 if os.environ.get("RSMAP_FINE_PROGRESS") else 10
    bars: dict[str, TaskID] = {}
    logged: dict[str, int] = {}

    def show(stage: str, done: int, total: int) -> None:
        if stage not in bars:
            bars[stage] = progress.add_task(stage, total=total, completed=done)
        progress.update(bars[stage], completed=done)
        percent = done * 100 // max(total, 1) // step * step
        if not console.is_terminal and percent > logged.get(stage, 0):
            logged[stage] = percent
            left = progress.tasks[bars[stage]].time_remaining
            console.print(f"{stage}: {percent}%" + (f", {left:.0f} s left" if left else ""))

    with Progress(
        *columns,
        console=console,
        transient=True,
        speed_estimate_period=300,
        disable=not console.is_terminal,
    ) as progress:
        yield show


def table_lines(rows: Sequence[Sequence[str]], align: str) -> Iterator[str]:
    """Plain columns, each aligned `<` or `>`, that never wrap: paths stay whole for copying."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, align, widths, strict=True)
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip()


def print_table(rows: Sequence[Sequence[str]], align: str, file: TextIO | None = None) -> None:
    print(*table_lines(rows, align), sep="\n", file=file)


def print_areas(areas: Sequence[tuple[int, str, float, float | None]]) -> None:
    rows = [
        (name, f"{hectares:,.2f}", "" if share is None else f"{share:.1%}")
        for _, name, hectares, share in areas
        if hectares or share is not None
    ]
    print()
    print_table([("class", "hectares", "share"), *rows], "<>>")


def print_findings(findings: Sequence[tuple[str, str, str]], file: TextIO | None = None) -> None:
    print_table([(topic, f"{value}  ({reason})") for topic, value, reason in findings], "<<", file)
