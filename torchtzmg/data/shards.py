"""Logs in pieces of whole episodes, of which only one need be in memory at a time."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from torchtzmg.data.logs import Logs, join_logs
from torchtzmg.data.provenance import id_keys
from torchtzmg.data.reading import Ends, episode_ids, infer_schema, load_logs, logs_from_sheet
from torchtzmg.data.schema import Feature, Label, Schema, sorted_labels
from torchtzmg.data.sheet import Sheet
from torchtzmg.data.sources import parquet_files, reading
from torchtzmg.data.states import States
from torchtzmg.errors import InputError

SHARD_ROWS = 50_000
BLOCK_SHARDS = 10  # as many as are ever joined in memory
_STREAM_ABOVE = 40_000_000  # cells in a Parquet source
_CELLS_AT_ONCE = 5_000_000
_FILE, _ROW = "(file)", "(row)"


@dataclass(frozen=True, repr=False)
class Shards:
    """Episodes go to shards by a hash of their id, so each shard is a fair sample of the whole."""

    schema: Schema
    loaders: Sequence[Callable[[], Logs]]

    def __len__(self) -> int:
        return len(self.loaders)

    def __getitem__(self, index: int) -> Logs:
        return self.loaders[index]()

    def __iter__(self) -> Iterator[Logs]:
        return (load() for load in self.loaders)

    def __repr__(self) -> str:
        return f"Shards({len(self)})"

    def mapped(self, change: Callable[[Logs], Logs]) -> "Shards":
        return Shards(self.schema, [partial(lambda load: change(load()), load) for load in self.loaders])

    def split(self, fraction: float, seed: int = 0) -> tuple["Shards", "Shards"]:
        return self.mapped(lambda logs: logs.split(fraction, seed)[0]), self.mapped(
            lambda logs: logs.split(fraction, seed)[1]
        )

    def blocks(self, size: int = BLOCK_SHARDS) -> "Shards":
        """Fewer, larger pieces."""
        groups = np.array_split(np.arange(len(self)), -(-len(self) // size))
        return Shards(
            self.schema, [partial(lambda group: join_logs([self[i] for i in group]), group) for group in groups]
        )

    @classmethod
    def of(cls, logs: Logs, rows: int | None = None) -> "Shards":
        """Logs that are in memory already. Without `rows`, as a single shard."""
        count = 1 if rows is None else min(-(-len(logs) // rows), max(1, logs.n_episodes // 50))
        if count == 1:
            return cls(logs.schema, [lambda: logs])
        shard = id_keys(logs.ids) % count
        return cls(
            logs.schema, [partial(lambda index: logs.select(shard == index), index) for index in np.unique(shard)]
        )


def open_logs(source: Any, shard_rows: int | None = None, **options: Any) -> Logs | Shards:
    """`load_logs`, or `stream_logs` where that is asked for or the source is a large Parquet one."""
    if isinstance(source, Shards):
        return source
    if isinstance(source, str | os.PathLike) and (files := _files(Path(source).expanduser())):
        with reading(source):
            cells = sum(_rows_in(file) * len(pl.read_parquet_schema(file)) for file in files)
        if shard_rows or cells > _STREAM_ABOVE:
            return stream_logs(Path(source), shard_rows or SHARD_ROWS, **options)
    logs = load_logs(source, **options)
    return Shards.of(logs, shard_rows) if shard_rows else logs


def as_shards(source: Any) -> Shards:
    """Logs in memory are one shard, unless they are so long that arrays over all their states would be huge."""
    logs = open_logs(source)
    if isinstance(logs, Shards):
        return logs
    probe = States(logs.schema, logs.obs[: 4 * SHARD_ROWS])
    many_states = len(logs) > 4 * SHARD_ROWS and len(probe.distinct()[0]) > 2 * SHARD_ROWS
    return Shards.of(logs, SHARD_ROWS if many_states else None)


def stream_logs(
    source: str | Path,
    shard_rows: int = SHARD_ROWS,
    *,
    columns: Mapping[str, str] | None = None,
    categorical: Iterable[str] = (),
    ends: Ends | None = None,
    actions: Sequence[Sequence[Label] | None] = (),
) -> Shards:
    """Open Parquet logs that may not fit in memory. The options are those of `load_logs`.

    Rows may be in any file. One pass sorts them into shards in the temporary folder, which needs room for a copy.
    """
    files = _files(Path(source).expanduser())
    if not files or shard_rows < 1:
        raise InputError(
            f"Streaming needs Parquet files and a positive shard size; {source} has {len(files)} such files."
        )
    scratch, schema = Path(tempfile.mkdtemp(prefix="torchtzmg-")), None
    pieces: dict[int, list[int]] = {}  # each shard's file is a run of Arrow tables of these sizes

    def load(schema: Schema, index: int) -> Logs:
        with (scratch / str(index)).open("rb") as file:
            frame = pl.concat(
                [pl.read_ipc(file.read(size)) for size in pieces[index]], how="diagonal_relaxed"
            ).rechunk()
        sheet = Sheet(frame.drop(_FILE, _ROW), str(source), frame[_ROW].to_numpy(), files=frame[_FILE])
        return logs_from_sheet(sheet, schema, ends)

    weakref.finalize(load, shutil.rmtree, scratch, ignore_errors=True)
    with reading(source):
        count = max(1, -(-sum(map(_rows_in, files)) // shard_rows))
        for sheet in _sheets(files, columns):
            with sheet.locating():
                found = infer_schema(sheet, categorical, actions)
                shard = id_keys(episode_ids(sheet)) % count
            schema = found if schema is None else _merged(schema, found, sheet.source)
            places = pl.lit(sheet.source, pl.Categorical).alias(_FILE), pl.Series(_ROW, sheet.lines)
            located = sheet.frame.with_columns(*places)[np.argsort(shard, kind="stable")]
            indices, rows = np.unique(shard, return_counts=True)
            for index, end, length in zip(indices.tolist(), rows.cumsum().tolist(), rows.tolist(), strict=True):
                with (scratch / str(index)).open("ab") as file:
                    piece = located[end - length : end].write_ipc(None).getvalue()
                    pieces.setdefault(index, []).append(file.write(piece))
    if schema is None:
        raise InputError(f"{source} is empty.")
    return Shards(schema, [partial(load, schema, index) for index in sorted(pieces)])


def _files(path: Path) -> list[Path]:
    return (
        parquet_files(path) if path.is_dir() else [path] if path.suffix.lower() == ".parquet" and path.exists() else []
    )


def _rows_in(file: Path) -> int:
    return int(pl.scan_parquet(file, glob=False).select(pl.len()).collect().item())


def _sheets(files: list[Path], columns: Mapping[str, str] | None) -> Iterator[Sheet]:
    for file in files:
        size = max(1, _CELLS_AT_ONCE // len(pl.read_parquet_schema(file)))
        for start in range(0, _rows_in(file), size):
            frame = pl.scan_parquet(file, glob=False).slice(start, size).collect()
            yield Sheet(frame, str(file), np.arange(frame.height) + start + 1).renamed(columns)


def _merged(known: Schema, found: Schema, source: str) -> Schema:
    kinds = [{(item.name, item.categories is None) for item in schema.features} for schema in (known, found)]
    if kinds[0] != kinds[1] or (known.players, known.controls) != (found.players, found.controls):
        raise InputError(f"{source} has other observation or action columns, or types, than the files before it.")
    more = {item.name: item.categories or () for item in found.features}
    features = tuple(
        Feature(item.name, item.categories and tuple(sorted({*item.categories, *more[item.name]})))
        for item in known.features
    )
    first, second = (
        old if old == new else sorted_labels(old + new) for old, new in zip(known.actions, found.actions, strict=True)
    )
    return replace(known, features=features, actions=(first, second))
