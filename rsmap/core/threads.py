"""Threads that scenes share: PROJ and GDAL take longer to set one up than a small map takes."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import Any

UNLIMITED = 10_000
MOST_AT_ONCE = 12


def open_pool() -> ThreadPoolExecutor:
    """It starts a thread only if none is idle, so its users set their own limits."""
    return ThreadPoolExecutor(UNLIMITED)


@contextmanager
def submitting(pool: ThreadPoolExecutor | None) -> Iterator[Callable[..., Future[Any]]]:
    """A `submit` of this pool or a new one. All that it started has ended when the block does."""
    futures: list[Future[Any]] = []
    with ExitStack() as stack:
        threads = pool or stack.enter_context(open_pool())
        stack.callback(wait, futures)

        def submit(task: Callable[..., Any], *arguments: Any) -> Future[Any]:
            futures.append(future := threads.submit(task, *arguments))
            return future

        yield submit


def for_each[T](task: Callable[[T], object], values: Sequence[T], at_once: bool) -> None:
    """In turn, or on threads of their own. Either way it raises the first value's error."""
    if at_once and len(values) > 1:
        with ThreadPoolExecutor(MOST_AT_ONCE) as pool:
            list(pool.map(task, values))
    else:
        for value in values:
            task(value)
