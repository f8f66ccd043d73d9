"""The processes that `torchrun` started, or just this one."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

from torchtzmg import threads

_LONGEST_WAIT = timedelta(days=7)  # one process may work alone for hours, and torchrun ends all if one dies
_alone = ContextVar("alone", default=False)


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if count() > 1 else 0


def count() -> int:
    # A cluster may set WORLD_SIZE for a job that was not started by torchrun.
    return int(os.environ.get("WORLD_SIZE", 1)) if "TORCHELASTIC_RUN_ID" in os.environ and not _alone.get() else 1


@contextmanager
def alone() -> Iterator[None]:
    """For work that the other processes take no part in."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def my_share(items: int) -> range:
    """A stretch of them, so that a process keeps to the same shards however those are joined into pieces."""
    return range(-(-items * rank() // count()), -(-items * (rank() + 1) // count()))


def each[Result](task: Callable[[Any], Result], shards: Any) -> list[Result]:
    """Every shard's result. All processes must call this together, and each loads only its own share."""
    if len(shards) == 1:
        return [task(shards[0])]
    share = my_share(len(shards))
    return gathered(dict(zip(share, threads.each(lambda index: task(shards[index]), share), strict=True)))


def gathered(own: dict[int, Any]) -> list[Any]:
    """Every process's items, in the order of their numbers."""
    everyone: list[Any] = [own] * count()
    if count() > 1:
        _group().all_gather_object(everyone, own)
    return [item for _, item in sorted(pair for part in everyone for pair in part.items())]


def from_first(message: Any = None) -> Any:
    """What the first process passes, for all."""
    box = [message]
    if count() > 1:
        _group().broadcast_object_list(box)
    return box[0]


def _group() -> Any:
    from torch import distributed

    if not distributed.is_initialized():
        results = os.dup(1)
        os.dup2(2, 1)  # some releases of gloo announce themselves on stdout, which is for results
        try:
            distributed.init_process_group("gloo", timeout=_LONGEST_WAIT)
        finally:
            os.dup2(results, 1)
            os.close(results)
        atexit.register(distributed.destroy_process_group)
    return distributed
