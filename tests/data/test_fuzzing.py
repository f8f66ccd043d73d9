"""Whatever a parser is given, it gives a result or an InputError."""

import json
from contextlib import suppress
from pathlib import Path

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

import torchtzmg as tz

MUCH = settings(max_examples=150)
HEADER = ["episode", "step", "obs_x", "action_1", "action_2", "reward", "terminated", "prob_1", "legal_1", "note"]
ROWS = [["a", 0, 1.5, "l", 0, 0.25, 0, 0.5, "l r", "x"], ["a", 1, 2, "r", 2, -1, 1, 0.5, "l r", "y"]]
ROWS += [["b", 0, 2, "l", 2, 0, 1, 1, "l", "z"]]
ODD = [
    '"',
    ",",
    ";",
    "\n",
    "\r",
    "[",
    "[[0]]",
    "{}",
    "NaN",
    "1e999",
    "9" * 5000,
    "2024-02-30",
    "1/2/2024",
    "1:30",
    "1,5",
    "",
]
CELLS = st.one_of(
    st.sampled_from(ODD + HEADER), st.text(max_size=6), st.floats(), st.integers(), st.none(), st.booleans()
)
VALUES = st.recursive(
    CELLS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


def edits(values):
    return st.lists(
        st.tuples(st.sets(st.integers(0, len(ROWS)), min_size=1), st.integers(0, len(HEADER) - 1), values), max_size=3
    )


def edited(changes):
    table = [list(row) for row in (HEADER, *ROWS)]
    for rows, column, value in changes:
        for row in rows:
            table[row][column] = value
    return table


def reads_or_refuses(name, content):
    Path(name).write_bytes(content)
    for read in (tz.inspect_logs, tz.load_profile):
        with suppress(tz.InputError):
            assert read(name) is not None


@MUCH
@given(edits(CELLS), st.sampled_from(",;\t"))
def test_delimited_text(changes, separator):
    reads_or_refuses("logs.csv", "\n".join(separator.join(map(str, row)) for row in edited(changes)).encode())


@MUCH
@given(edits(VALUES), st.booleans())
def test_json(changes, lines):
    header, *rows = edited(changes)
    records = [dict(zip(map(str, header), row, strict=True)) for row in rows]
    text = "\n".join(map(json.dumps, records)) if lines else json.dumps(records)
    reads_or_refuses("logs.jsonl" if lines else "logs.json", text.encode())


@MUCH
@given(
    st.binary(max_size=40),
    st.sampled_from(["csv", "json", "jsonl", "csv.gz", "xlsx", "parquet", "arrow", "npz", "zip"]),
)
def test_any_bytes(content, suffix):
    reads_or_refuses(f"logs.{suffix}", content)


@MUCH
@given(st.lists(CELLS.map(str), min_size=4, max_size=4))
def test_profile_tables(cells):
    with suppress(tz.InputError):
        frame = pl.DataFrame({"obs_x": cells[:2], "step": [cells[2], "0"], f"p1_{cells[3]}": 1.0})
        assert tz.load_profile(frame).actions


@MUCH
@given(st.sampled_from(["soccer", "matrix", "rbrps2", "pursuit", ""]), st.text("()[],=-.012 rowscx'", max_size=10))
def test_game_names(name, rest):
    with suppress(tz.InputError):
        assert tz.make_game(f"{name}({rest})").schema
