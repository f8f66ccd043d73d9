"""Writing files. None is replaced unasked, or left half written."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from torchtzmg.data.delimited import delimited_text
from torchtzmg.data.files import JSON_LINES
from torchtzmg.errors import InputError

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": ","}
_SUFFIXES = (*_SEPARATORS, ".parquet", *JSON_LINES, ".npz")


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the whole new one, whatever happens in between."""
    path = path.resolve()  # a link stays a link
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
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
    """Write in the format that the name ends in."""
    path = Path(path).expanduser()
    check_table_path(path, overwrite)
    suffix, buffer = path.suffix.lower(), io.BytesIO()
    if suffix in _SEPARATORS:
        buffer.write(delimited_text(frame, _SEPARATORS[suffix]))
    elif suffix in JSON_LINES:
        frame.write_ndjson(buffer)
    elif suffix == ".parquet":
        frame.write_parquet(buffer)
    else:
        arrays: dict[str, Any] = {
            column.name: column.fill_null("").to_numpy().astype(str) if column.dtype == pl.String else column.to_numpy()
            for column in frame
        }
        np.savez_compressed(buffer, **arrays)
    write_atomically(path, buffer.getvalue())
