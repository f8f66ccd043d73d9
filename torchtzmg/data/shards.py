"""Logs in pieces of whole episodes, of which only one need be in memory at a time."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any, cast

import numpy as np
import polars as pl

from torchtzmg.data.episodes import GROUP, identifiers
from torchtzmg.data.files import PARQUET, File, as_paths, list_files, name_of, read_file, reading
from torchtzmg.data.logs import Logs, join_logs
from torchtzmg.data.provenance import id_keys
from torchtzmg.data.reading import Options, infer_schema, load_logs, logs_from_sheet
from torchtzmg.data.schema import Feature, Schema, sorted_labels
from torchtzmg.data.sheet import Sheet
from torchtzmg.data.sources import concatenated, open_sheet
from torchtzmg.data.states import States
from torchtzmg.data.turns import has_chance
from torchtzmg.errors import InputError

SHARD_ROWS = 50_000
BLOCK_SHARDS = 10  # as many as are ever joined in memory
_STREAM_ABOVE = 40_000_000  # cells in a Parquet source
_CELLS_AT_ONCE = 5_000_000
_LEAST_GROUPS = 25  # or episodes, in a shard
_FILE, _ROW = "(file)", "(row)"
Place = tuple[int, int]  # where some bytes begin, and how many they are


@dataclass(frozen=True, repr=False)
class Shards:
    """Episodes go to shards by a hash of their id or group, so each shard is a fair sample of the whole."""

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

    def describe(self) -> str:
        return f"{len(self):,} shards, of which the first holds " * (len(self) > 1) + self[0].describe()

    def after_first(self) -> Shards:
        return replace(self, loaders=self.loaders[1:])

    def mapped(self, change: Callable[[Logs], Logs]) -> Shards:
        return Shards(self.schema, [partial(lambda load: change(load()), load) for load in self.loaders])

    def split(self, fraction: float, seed: int = 0) -> tuple[Shards, Shards]:
        return self.mapped(lambda logs: logs.split(fraction, seed)[0]), self.mapped(
            lambda logs: logs.split(fraction, seed)[1]
        )

    def blocks(self, size: int = BLOCK_SHARDS) -> Shards:
        """Fewer, larger pieces."""
        groups = np.array_split(np.arange(len(self)), -(-len(self) // size))
        return Shards(
            self.schema, [partial(lambda group: join_logs([self[i] for i in group]), group) for group in groups]
        )

    @classmethod
    def of(cls, logs: Logs, rows: int | None = None) -> Shards:
        """Logs that are in memory already. Without `rows`, as a single shard."""
        count = 1 if rows is None else min(-(-len(logs) // rows), max(1, (logs.group_index.max() + 1) // _LEAST_GROUPS))
        if count == 1:
            return cls(logs.schema, [lambda: logs])
        shard = id_keys(logs.ids if logs.group is None else logs.group) % count
        return cls(
            logs.schema, [partial(lambda index: logs.select(shard == index), index) for index in np.unique(shard)]
        )


def open_logs(source: Any, shard_rows: int | None = None, **options: Any) -> Logs | Shards:
    """`load_logs`, or `stream_logs` where that is asked for or the source is a large Parquet one."""
    if isinstance(source, Shards):
        return source
    if (shard_rows and _parquet_files(source)) or _is_large(source):
        with suppress(*[_NotStreamableError] * (not shard_rows)):
            return stream_logs(source, shard_rows or SHARD_ROWS, **options)
    logs = load_logs(source, **options)
    return Shards.of(logs, shard_rows) if shard_rows else logs


def _is_large(source: Any) -> bool:
    if not (files := _parquet_files(source)):
        return False
    with reading(source):
        return sum(_rows_in(file) * len(_scanned(file).collect_schema()) for file in files) > _STREAM_ABOVE


def sheets_of(source: Any, columns: Mapping[str, str], whole: bool = False) -> Iterator[Sheet]:
    """A table's rows in order: in parts if it is a large Parquet one, and need not be `whole`."""
    if whole or not _is_large(source):
        yield open_sheet(source, columns)
        return
    with reading(source):
        yield from (sheet.renamed(columns) for sheet in _slices(_parquet_files(source)))


def as_shards(source: Any) -> Shards:
    """Logs in memory are one shard, unless they are so long that arrays over all their states would be huge."""
    logs = open_logs(source)
    if isinstance(logs, Shards):
        return logs
    probe = States(logs.schema, logs.obs[: 4 * SHARD_ROWS])
    many_states = len(logs) > 4 * SHARD_ROWS and len(probe.distinct()[0]) > 2 * SHARD_ROWS
    return Shards.of(logs, SHARD_ROWS if many_states else None)


class _NotStreamableError(InputError):
    """The logs may still be loaded whole."""


class _Scratch:
    """A temporary file for threads to share. It has no name, so the system clears it however this process ends."""

    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, content: bytes) -> Place:
        with self._lock:
            return self._file.seek(0, os.SEEK_END), self._file.write(content)

    def read(self, place: Place) -> bytes:
        with self._lock:
            self._file.seek(place[0])
            return self._file.read(place[1])


def stream_logs(source: Any, shard_rows: int = SHARD_ROWS, **options: Any) -> Shards:
    """Open Parquet logs that may not fit in memory. The options are those of `load_logs`.

    Rows may be in any file. One pass sorts them into shards in the temporary folder, which needs room for two copies.
    """
    given, files = Options.of(options), _parquet_files(source)
    if not files or shard_rows < 1:
        raise InputError(f"Streaming needs a positive shard size, and Parquet files alone in {source}.")
    scratch, schema, name = _Scratch(), None, name_of(as_paths(source))
    pieces: dict[int, list[Place]] = {}  # of each shard's Arrow tables
    parsed: dict[int, Place] = {}  # every command passes over the shards several times
    file_names = pl.Enum([str(file.path) for file in files])

    def load(schema: Schema, like: Sheet, index: int) -> Logs:
        if index in parsed:
            return cast(Logs, pickle.loads(scratch.read(parsed[index])))
        frame = concatenated([pl.read_ipc_stream(scratch.read(place)) for place in pieces[index]])
        own = Sheet(frame.drop(_FILE, _ROW), name, frame[_ROW].to_numpy(), like.headers, files=frame[_FILE])
        logs = logs_from_sheet(own, schema, given.ends, given.reward_of)
        parsed[index] = scratch.add(pickle.dumps(logs))
        return logs

    with reading(name):
        count = _shard_count(files, given, shard_rows)
        for sheet in _sheets(files, given):
            with sheet.locating():
                first_player = schema.seats[0] if schema and schema.seats else given.first_player
                found = infer_schema(sheet, given.categorical, given.actions, first_player)
                shard = _unit_keys(sheet) % count
            schema = found if schema is None else _merged(schema, found, sheet.source)
            places = pl.lit(sheet.source, file_names).alias(_FILE), pl.Series(_ROW, sheet.lines)
            located = sheet.frame.with_columns(*places)[np.argsort(shard, kind="stable")]
            indices, rows = np.unique(shard, return_counts=True)
            for index, end, length in zip(indices.tolist(), rows.cumsum().tolist(), rows.tolist(), strict=True):
                table = located[end - length : end].write_ipc_stream(None).getvalue()
                pieces.setdefault(index, []).append(scratch.add(table))
    if schema is None:
        raise InputError(f"{name} is empty.")
    like = replace(sheet, frame=pl.DataFrame())
    return Shards(schema, [partial(load, schema, like, index) for index in sorted(pieces)])


def _parquet_files(source: Any) -> list[File]:
    """None, unless all the logs are in Parquet files that can be read in parts."""
    files = list_files(as_paths(source))
    parquet = [file for file in files if file.kind in PARQUET and isinstance(file.path, Path) and not file.packing]
    others = (file for file in files if file not in parquet)
    only_notes = (file.may_be_notes and not any(s.holds_play(()) for s in read_file(file, ())) for file in others)
    return parquet if parquet and all(only_notes) else []


def _scanned(file: File) -> pl.LazyFrame:
    return pl.scan_parquet(str(file.path), glob=False, hive_partitioning=False)


def _rows_in(file: File) -> int:
    return int(_scanned(file).select(pl.len()).collect().item())


def _unit_keys(sheet: Sheet) -> np.ndarray:
    return id_keys(identifiers(sheet, GROUP if GROUP in sheet else "episode"))


def _shard_count(files: list[File], options: Options, shard_rows: int) -> int:
    """Fewer than the rows ask for, where a shard would hold too few groups or episodes to be split into folds."""
    wanted, seen = max(1, -(-sum(map(_rows_in, files)) // shard_rows)), np.zeros(0, dtype=np.int64)
    for sheet in _sheets(files, options):
        with sheet.locating():
            seen = np.union1d(seen, _unit_keys(sheet))
        if len(seen) >= wanted * _LEAST_GROUPS:
            break
    return min(wanted, max(1, len(seen) // _LEAST_GROUPS))


def _slices(files: list[File]) -> Iterator[Sheet]:
    for file in files:
        size = max(1, _CELLS_AT_ONCE // len(_scanned(file).collect_schema()))
        for start in range(0, _rows_in(file), size):
            frame = _scanned(file).slice(start, size).collect()
            yield file.with_folder_columns(Sheet(frame, str(file.path), np.arange(frame.height) + start + 1))


def _sheets(files: list[File], options: Options) -> Iterator[Sheet]:
    for sheet in (options.applied(own.renamed(options.columns)) for own in _slices(files)):
        if has_chance(sheet):
            raise _NotStreamableError(
                f"{sheet.source}: logs with rows for chance cannot be streamed. Load and save them first."
            )
        yield sheet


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
