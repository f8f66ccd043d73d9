"""Independent tasks side by side. NumPy, SciPy and torch let go of the interpreter while they compute."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

_MOST_THREADS = 4  # more would wait for the interpreter, and each holds its own task's arrays
_allowed = ContextVar("allowed", default=1)
Case = TypeVar("Case")
Result = TypeVar("Result")


@contextmanager
def allowed(count: int) -> Iterator[None]:
    token = _allowed.set(min(count, _MOST_THREADS))
    try:
        yield
    finally:
        _allowed.reset(token)


def each(task: Callable[[Case], Result], cases: Iterable[Case], worthwhile: bool = True) -> list[Result]:
    """In the order of the cases. A task must not draw from a shared generator, nor count on torch's gradient mode."""
    if _allowed.get() == 1 or not worthwhile:
        return list(map(task, cases))
    pool = ThreadPoolExecutor(_allowed.get())
    try:
        return list(pool.map(task, cases))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
