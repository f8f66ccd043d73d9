"""Size limits, checked before anything of that size is built."""

from torchtzmg.errors import InputError

MAX_ACTIONS = 256
MAX_CATEGORIES = 4096
MAX_COLUMNS = 65_536
MAX_UNPACKED_BYTES = 2_000_000_000  # from one compressed file
MAX_CELLS = 30_000_000  # distinct states times pairs of actions, in memory at once
MOST_HELD_ROWS = 1_000_000  # of streamed logs, for a method that needs its rows all at once
MOST_LONE_STATES = 1000  # for a table of states that do not recur


def check_limit(count: int, limit: int, what: str, remedy: str = "") -> None:
    if count > limit:
        raise InputError(f"{count:,} {what} is past the limit of {limit:,}. {remedy}".strip())
