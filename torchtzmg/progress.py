"""Saying what long work is doing. Work that takes only moments says nothing."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torchtzmg import workers

_QUIET_SECONDS = 4.0
_began = ContextVar[float | None]("began", default=None)


@contextmanager
def showing(wanted: bool) -> Iterator[None]:
    token = _began.set((_began.get() or time.monotonic()) if wanted and workers.rank() == 0 else None)
    try:
        yield
    finally:
        _began.reset(token)


def announce(step: str) -> None:
    if (began := _began.get()) is not None and (elapsed := time.monotonic() - began) > _QUIET_SECONDS:
        print(f"progress: {step} ({elapsed:.0f} s so far)", file=sys.stderr, flush=True)
