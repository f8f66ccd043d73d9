"""Markdown tables, for the papers' scripts."""

from collections.abc import Mapping, Sequence
from typing import Any


def table(title: str, columns: Sequence[str], rows: Mapping[Any, Sequence[str]]) -> None:
    lines = [("", *columns), ["---"] * (len(columns) + 1), *((name, *cells) for name, cells in rows.items())]
    print(f"\n{title}\n", *("| " + " | ".join(map(str, line)) + " |" for line in lines), sep="\n", flush=True)
