"""Errors that a user can fix."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A mistake in what the user gave. The command line prints it and exits with 2."""


class RowError(InputError):
    """A mistake in one cell. Readers turn the row index into a place in the user's file."""

    def __init__(self, row: int, column: str, problem: str) -> None:
        super().__init__(f"row {row + 1}, column {column}: {problem}")
        self.row, self.column, self.problem = row, column, problem


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence naming the nearest known name, or nothing."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
