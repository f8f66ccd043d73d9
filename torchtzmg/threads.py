"""Independent tasks side by side. NumPy, SciPy and torch let go of the interpreter while they compute."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

_MOST_THREADS = 4  # more would wait for the interpreter, and each holds its own task's arrays
_allowed = ContextVar("allowed", default=1)
_abandoned: ContextVar[Event | None] = ContextVar("abandoned", default=None)


@contextmanager
def allowed(count: int) -> Iterator[None]:
    token = _allowed.set(min(count, _MOST_THREADS))
    try:
        yield
    finally:
        _allowed.reset(token)


def each[Case, Result](task: Callable[[Case], Result], cases: Iterable[Case], worthwhile: bool = True) -> list[Result]:
    """In the order of the cases. A task must not draw from a shared generator, nor count on torch's gradient mode."""
    if _allowed.get() == 1 or not worthwhile:
        return list(map(task, cases))
    abandoned = Event()
    pool = ThreadPoolExecutor(_allowed.get(), initializer=_abandoned.set, initargs=(abandoned,))
    try:
        return list(pool.map(task, cases))
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def stop_if_abandoned() -> None:
    """A long task calls this now and then, so that it does not outlast an error or Ctrl-C."""
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise CancelledError
