"""Files, frames and arrays as sheets; and frames as files."""

import io
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from torchtzmg.data.delimited import delimited_text, read_delimited
from torchtzmg.data.limits import MAX_COLUMNS, check_limit
from torchtzmg.data.recorded import d4rl_columns, minari_columns
from torchtzmg.data.sheet import Sheet
from torchtzmg.errors import InputError, suggest

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": ","}
_JSON_LINES = (".jsonl", ".ndjson")
_SUFFIXES = (*_SEPARATORS, ".parquet", *_JSON_LINES, ".npz")


def open_sheet(source: Any, columns: Mapping[str, str] | None = None) -> Sheet:
    """Any supported source, under our column names."""
    if isinstance(source, Sheet):
        return source
    if isinstance(source, str | os.PathLike):
        with reading(source):
            sheet = _read_path(Path(source).expanduser(), columns or {})
    elif isinstance(source, pl.DataFrame | pl.LazyFrame):
        sheet = Sheet(source.lazy().collect(), "the frame")
    elif hasattr(source, "iterate_episodes"):
        sheet = Sheet(frame_from_arrays(minari_columns(source)), "the Minari data set")
    elif hasattr(source, "items"):  # a dict of arrays or a pandas frame
        names = [name for name, _ in source.items()]
        if len(set(names)) < len(names):
            raise InputError("The frame has a repeated column name. Rename one.")
        sheet = Sheet(frame_from_arrays(dict(source.items())), "the table")
    else:
        raise InputError(f"Cannot read a {type(source).__name__}. Give a path, a data frame or a dict of arrays.")
    if sheet.frame.is_empty():
        raise InputError(f"{sheet.source} is empty.")
    return sheet.renamed(columns)


@contextmanager
def reading(source: object) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (pl.exceptions.PolarsError, OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{source} cannot be read: {str(error).splitlines()[0]}") from None


def parquet_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*.parquet") if not path.name.startswith((".", "_")))


def _read_path(path: Path, columns: Mapping[str, str]) -> Sheet:
    if not path.exists():
        nearby = os.listdir(path.parent) if path.parent.is_dir() else []
        raise InputError(f"{path} does not exist: no such file or folder.{suggest(path.name, nearby)}")
    suffix = path.suffix.lower()
    if (path / "data" / "metadata.json").is_file():
        import minari

        frame = frame_from_arrays(minari_columns(minari.MinariDataset(path / "data")))
    elif path.is_dir():
        files = parquet_files(path)
        if not files:
            raise InputError(f"The folder {path} holds no Parquet files.")
        frames = [pl.read_parquet(file, glob=False) for file in files]
        heights = [frame.height for frame in frames]
        names = pl.Series([str(file) for file in files], dtype=pl.Categorical).gather(
            np.repeat(np.arange(len(files)), heights)
        )
        lines = np.concatenate([np.arange(height) + 1 for height in heights])
        return Sheet(pl.concat(frames, how="diagonal_relaxed"), str(path), lines, files=names)
    elif suffix == ".parquet":
        frame = pl.read_parquet(path, glob=False)
    elif suffix in _JSON_LINES:
        frame = _read_json_lines(path)
    elif suffix == ".npz":
        with np.load(path, allow_pickle=False) as arrays:
            frame = frame_from_arrays(dict(arrays))
    elif suffix in (".hdf5", ".h5"):
        import h5py

        with h5py.File(path) as file:
            frame = frame_from_arrays({name: data[:] for name, data in file.items() if getattr(data, "shape", ())})
    elif suffix in _SEPARATORS or not suffix:
        return read_delimited(path, list(columns.values()))
    else:
        raise InputError(f"{path}: cannot read {suffix} files. Save it as one of {', '.join(_SUFFIXES)}.")
    return Sheet(frame, str(path))


def _read_json_lines(path: Path) -> pl.DataFrame:
    text = path.read_text(encoding="utf-8-sig")
    if not text.strip():
        return pl.DataFrame()
    try:
        return pl.read_ndjson(text.encode(), infer_schema_length=None)
    except pl.exceptions.PolarsError:
        for number, line in enumerate(text.split("\n"), 1):
            try:
                row = json.loads(line or "{}")
            except ValueError:
                row = None
            if not isinstance(row, dict):
                raise InputError(f"{path}, row {number}: this is not a JSON object. Write one on each line.") from None
            for name in (name for name, value in row.items() if isinstance(value, float) and not np.isfinite(value)):
                raise InputError(f"{path}, row {number}, column {name}: is NaN or infinite. Give a number.") from None
        raise


def frame_from_arrays(arrays: Mapping[Any, Any]) -> pl.DataFrame:
    """A column per array. An array with more axes becomes `name_i_j` columns; a mask becomes lists of actions."""
    if {"observations", "actions", "rewards", "terminals"} <= arrays.keys():
        arrays = d4rl_columns(arrays)
    columns: dict[str, pl.Series] = {}
    for key, values in arrays.items():
        name = str(key)
        if "legal" in name.lower() and np.ndim(values[:1]) == 2 and not _is_mask(values):
            columns[name] = pl.Series([None if row is None else json.dumps(np.asarray(row).tolist()) for row in values])
            continue
        array = values.to_numpy(dtype=object, na_value=None) if _is_pandas_object(values) else np.asarray(values)
        if array.ndim == 1:
            columns[name] = _from_objects(array) if array.dtype == object else pl.Series(array)
        elif "legal" in name.lower() and array.ndim == 2:
            columns[name] = mask_lists(array.astype(bool), range(array.shape[1]))
        elif array.ndim > 1:
            check_limit(int(np.prod(array.shape[1:])), MAX_COLUMNS, f"columns in {name}")
            for index in np.ndindex(array.shape[1:]):
                columns["_".join([name, *map(str, index)])] = pl.Series(array[:, *index])
    if len({len(column) for column in columns.values()}) > 1:
        lengths = {len(column): name for name, column in columns.items()}
        raise InputError(f"Columns differ in length: {', '.join(f'{name} has {n}' for n, name in lengths.items())}.")
    return pl.DataFrame(columns)


def _from_objects(array: np.ndarray) -> pl.Series:
    column = pl.Series(array.tolist(), strict=False)
    return pl.Series(array.astype(str)) if column.dtype == pl.Object else column  # such as the bins of pandas.cut


def _is_pandas_object(values: Any) -> bool:
    return hasattr(values, "iloc") and not (isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf")


def _is_mask(values: Any) -> bool:
    if isinstance(values, np.ndarray):
        flags = values.dtype.kind in "iuf" and values.shape[1] > 1 and np.isin(values, (0, 1)).all()
        return bool(flags) or values.dtype in (np.bool_, np.int8)
    return np.asarray(values[0]).dtype in (np.bool_, np.int8)


def mask_lists(mask: np.ndarray, labels: Any) -> pl.Series:
    """Each row of a mask as a JSON array of labels."""
    patterns, pattern_of = np.unique(np.packbits(mask, axis=1), axis=0, return_inverse=True)
    rows = np.unpackbits(patterns, axis=1, count=mask.shape[1])
    return pl.Series([json.dumps([labels[i] for i in np.flatnonzero(row)]) for row in rows]).gather(pattern_of)


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old file or the whole new one, whatever happens in between."""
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


def check_table_path(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path}: the name must end in one of {', '.join(_SUFFIXES)}.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or pass --overwrite.")


def write_frame(frame: pl.DataFrame, path: str | Path, overwrite: bool = False) -> None:
    """Write in the format that the name ends in."""
    path = Path(path)
    check_table_path(path, overwrite)
    suffix, buffer = path.suffix.lower(), io.BytesIO()
    if suffix in _SEPARATORS:
        buffer.write(delimited_text(frame, _SEPARATORS[suffix]))
    elif suffix in _JSON_LINES:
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
