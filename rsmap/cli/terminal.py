"""What the commands show while they work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TimeRemainingColumn


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """Yield `show(stage, done, total)`: a bar on a terminal, and a line each tenth in a log."""
    console = Console(stderr=True)
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "left"
    bars: dict[str, TaskID] = {}
    logged: dict[str, int] = {}

    def show(stage: str, done: int, total: int) -> None:
        if stage not in bars:
            bars[stage] = progress.add_task(stage, total=total, completed=done)
        progress.update(bars[stage], completed=done)
        tenths = done * 10 // max(total, 1)
        if not console.is_terminal and tenths > logged.get(stage, 0):
            logged[stage] = tenths
            left = progress.tasks[bars[stage]].time_remaining
            console.print(f"{stage}: {tenths * 10}%" + (f", {left:.0f} s left" if left else ""))

    with Progress(
        *columns,
        console=console,
        transient=True,
        speed_estimate_period=300,
        disable=not console.is_terminal,
    ) as progress:
        yield show
