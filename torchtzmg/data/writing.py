"""Writing files. None is replaced unasked, or left half written."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from torchtzmg.data.delimited import delimited_text
from torchtzmg.data.files import JSON_LINES
from torchtzmg.errors import InputError

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": ","}
_SUFFIXES = (*_SEPARATORS, ".parquet", *JSON_LINES, ".npz")


def write_atomically(path: Path, content: bytes) -> None:
    with _replacing(path) as file:
        file.write(content)


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """Readers see the old file or the whole new one, whatever happens in between."""
    path = path.resolve()  # a link stays a link
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def refuse_existing(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path} already exists, and is a folder. Choose another name.")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or pass --overwrite (overwrite=True).")


def check_table_path(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path}: the name must end in one of {', '.join(_SUFFIXES)}.")
    refuse_existing(path, overwrite)


def write_frame(frame: pl.DataFrame, path: str | Path, overwrite: bool = False) -> None:
    write_frames([frame], path, overwrite)


def write_frames(parts: Iterable[pl.DataFrame], path: str | Path, overwrite: bool = False) -> None:
    """As one table, in the format that the name ends in. Only NPZ needs all the parts in memory at once."""
    path = Path(path).expanduser()
    check_table_path(path, overwrite)
    suffix = path.suffix.lower()
    with _replacing(path) as file:
        if suffix in _SEPARATORS:
            file.writelines(delimited_text(part, _SEPARATORS[suffix], header=not i) for i, part in enumerate(parts))
        elif suffix in JSON_LINES:
            file.writelines(part.write_ndjson().encode() for part in parts)
        elif suffix == ".parquet":
            _write_parquet(parts, file)
        else:
            arrays: dict[str, Any] = {
                own.name: own.fill_null("").to_numpy().astype(str) if own.dtype == pl.String else own.to_numpy()
                for own in pl.concat(parts, how="vertical_relaxed")
            }
            np.savez_compressed(file, **arrays)


def _write_parquet(parts: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    with tempfile.TemporaryDirectory() as folder:
        names = []
        for index, part in enumerate(parts):
            names.append(Path(folder, f"{index}.parquet"))
            part.write_parquet(names[-1], compression="lz4")
        scanned = (pl.scan_parquet(name, glob=False, hive_partitioning=False) for name in names)
        pl.concat(scanned, how="vertical_relaxed").sink_parquet(file)  # a part's numbers may happen to be whole
