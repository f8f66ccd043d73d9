"""From paths to sheets: a file of any supported kind, several files, a folder or a zip archive."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import unquote

import numpy as np
import polars as pl

from torchtzmg.data.delimited import read_delimited, read_workbook
from torchtzmg.data.limits import MAX_UNPACKED_BYTES, check_limit
from torchtzmg.data.recorded import frame_of_arrays
from torchtzmg.data.sheet import Sheet, plain_name
from torchtzmg.errors import InputError, suggest

PARQUET, JSON_LINES = (".parquet", ".parq", ".pq"), (".jsonl", ".ndjson")
_DELIMITED, _WORKBOOKS = (".csv", ".tsv", ".tab", ".txt", ""), (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ARROW, _HDF5 = (".arrow", ".feather", ".ipc"), (".hdf5", ".h5")
_TABLES = (*_DELIMITED, *_WORKBOOKS, *PARQUET, *_ARROW, ".arrows", ".json", *JSON_LINES, ".npz", *_HDF5)
_UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DOCUMENTS = re.compile(r"_|.*\.(md|rst|pdf|html|docx|png|jpg|py|ipynb|ya?ml|toml|log)$", re.IGNORECASE)
# Left by Spark, Office and file managers.
_MARKERS = re.compile(r"\.|_[^.]*$|~\$|thumbs\.db$|desktop\.ini$", re.IGNORECASE)
_UNREADABLE = (pl.exceptions.PolarsError, OSError, ValueError, EOFError, RecursionError, OverflowError, TypeError)


@dataclass(frozen=True)
class File:
    path: Path | zipfile.Path
    folders: tuple[str, ...] | None = None  # from the folder that was given down to the file; None if it was named
    above: tuple[str, ...] = ()  # the folders that tell that path from the others given

    @property
    def packing(self) -> str:
        return suffix if (suffix := self.path.suffix.lower()) in _UNPACKERS else ""

    @property
    def kind(self) -> str:
        return PurePath(self.path.name.lower().removesuffix(self.packing)).suffix

    @property
    def is_document(self) -> bool:
        return self.folders is not None and bool(_DOCUMENTS.match(self.path.name))

    @property
    def may_be_notes(self) -> bool:
        """Whether it need not hold logs, if others beside it do."""
        return self.is_document or self.kind in (".txt", ".json", "", *_WORKBOOKS)

    def content(self) -> bytes:
        with self.path.open("rb") as file:
            if not self.packing and isinstance(self.path, Path):
                return file.read()
            source, parts = _UNPACKERS[self.packing](file) if self.packing else file, io.BytesIO()
            while parts.write(source.read(1 << 24)):
                check_limit(parts.tell(), MAX_UNPACKED_BYTES, f"bytes unpacked from {self.path}", "Use Parquet.")
            return parts.getvalue()

    def with_folder_columns(self, sheet: Sheet) -> Sheet:
        """A folder named `key=value` gives its files that column. Other folders' names make the column `folder`."""
        own, folders = set(map(plain_name, sheet.frame.columns)), self.above + (self.folders or ())
        pairs = [
            (unquote(key), unquote(value)) for key, sign, value in (name.partition("=") for name in folders) if sign
        ]
        pairs += [("folder", plain) for plain in ["/".join(name for name in folders if "=" not in name)] if plain]
        columns = [
            pl.lit(None if value == "__HIVE_DEFAULT_PARTITION__" else value, pl.String).alias(key)
            for key, value in dict(pairs).items()
            if plain_name(key) not in own
        ]
        return replace(sheet, frame=sheet.frame.with_columns(columns)) if columns and own else sheet


def as_paths(source: Any) -> list[Path]:
    """Empty unless the source is a path, or a list of them."""
    paths = source if isinstance(source, list | tuple) else [source]
    return [Path(path).expanduser() for path in paths] if all(isinstance(p, str | os.PathLike) for p in paths) else []


def name_of(paths: Sequence[Path]) -> str:
    return str(paths[0]) if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more"


def list_files(paths: Sequence[Path]) -> list[File]:
    files: list[File] = []
    shared = len(Path(os.path.commonpath([path.absolute().parent for path in paths] or [Path()])).parts)
    for path in paths:
        if not path.exists():
            nearby = os.listdir(path.parent) if path.parent.is_dir() else []
            raise InputError(f"{path} does not exist: no such file or folder.{suggest(path.name, nearby)}")
        with reading(path):
            above = path.absolute().parts[shared : None if path.is_dir() else -1] if len(paths) > 1 else ()
            files += (replace(file, above=above) for file in _files_at(path, None))
    places = [os.path.realpath(str(file.path)) for file in files]
    if len(set(places)) < len(places):
        raise InputError(f"{max(places, key=places.count)} is given twice. Name each file once.")
    return files


def _files_at(path: Path | zipfile.Path, folders: tuple[str, ...] | None) -> Iterator[File]:
    """In the order in which people number them: part-2 before part-10."""
    if isinstance(path, Path) and path.suffix.lower() == ".zip" and path.is_file():
        path = zipfile.Path(path)
    elif not path.is_dir():
        yield File(path, folders)
        return
    entries: list[Any] = list(path.iterdir())
    for entry in sorted(entries, key=lambda each: re.sub(r"\d+", lambda n: n[0].zfill(20), each.name)):
        if not _MARKERS.match(entry.name):
            yield from _files_at(entry, (*(folders or ()), *[entry.name] * entry.is_dir()))


@contextmanager
def reading(source: object) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (*_UNREADABLE, zipfile.BadZipFile, zlib.error, lzma.LZMAError, pl.exceptions.PanicException) as error:
        raise InputError(f"{source} cannot be read: {str(error).partition(chr(10))[0]}") from None


def read_file(file: File, mapped: Collection[str]) -> list[Sheet]:
    """Its tables: one, or a workbook's sheets."""
    source, kind = str(file.path), file.kind
    if file.is_document:
        return [Sheet(pl.DataFrame(), source)]
    if kind not in _TABLES:
        remedy = "Save it" if file.folders is None else "Move it out of the folder, or save it"
        raise InputError(f"{source}: cannot read {kind} files. {remedy} as one of {', '.join(filter(None, _TABLES))}.")
    with reading(source):
        content = file.content()
        if kind in _WORKBOOKS:
            sheets = read_workbook(content, source, mapped)
        elif kind in (*_DELIMITED, ".json", *JSON_LINES):
            sheets = [_text_sheet(content, source, kind, mapped)]
        else:
            sheets = [Sheet(_binary_frame(io.BytesIO(content), kind), source)]
    return [file.with_folder_columns(sheet) for sheet in sheets]


def _binary_frame(content: io.BytesIO, kind: str) -> pl.DataFrame:
    if kind == ".npz":
        with np.load(content, allow_pickle=False) as arrays:
            return frame_of_arrays(dict(arrays))
    if kind in _HDF5:
        import h5py

        with h5py.File(content) as file:
            return frame_of_arrays({name: data[:] for name, data in file.items() if getattr(data, "shape", ())})
    if kind in PARQUET:
        return pl.read_parquet(content)
    return pl.read_ipc(content) if content.getbuffer()[:6] == b"ARROW1" else pl.read_ipc_stream(content)


def _text_sheet(content: bytes, source: str, kind: str, mapped: Collection[str]) -> Sheet:
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])  # after what a byte-order mark says
    text = (decoded.unicode_markup or "").replace("\r\n", "\n").replace("\r", "\n")
    if kind in _DELIMITED:
        sheet = read_delimited(text, source, mapped)
    else:
        read = _json_lines if kind in JSON_LINES else _json
        sheet = Sheet(read(text, source) if text.strip() else pl.DataFrame(), source)
    return sheet if decoded.original_encoding in ("utf-8", None) else sheet.remarking(f"as {decoded.original_encoding}")


def _json(text: str, source: str) -> pl.DataFrame:
    """A list of rows, or an object of columns, also as pandas writes them."""
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        remedy = " If it has an object on each line, name it .jsonl." * (error.msg == "Extra data")
        raise InputError(f"{source}, row {error.lineno}: this is not JSON ({error.msg}).{remedy}") from None
    if isinstance(content, dict) and isinstance(rows := content.get("data"), list):
        content = [dict(zip(content["columns"], row, strict=True)) for row in rows] if "columns" in content else rows
    if isinstance(content, list) and all(isinstance(row, dict) for row in content):
        return pl.DataFrame(content, infer_schema_length=None, strict=False)
    if isinstance(content, dict) and all(isinstance(column, list | dict) for column in content.values()):
        keys = dict.fromkeys(key for own in content.values() if isinstance(own, dict) for key in own)
        columns = {name: list(map(own.get, keys)) if isinstance(own, dict) else own for name, own in content.items()}
        if len(set(map(len, columns.values()))) == 1:
            return pl.DataFrame(columns, strict=False)
    return pl.DataFrame()


def _json_lines(text: str, source: str) -> pl.DataFrame:
    try:
        return pl.read_ndjson(text.encode(), infer_schema_length=None)
    except pl.exceptions.PolarsError:
        for number, line in enumerate(text.split("\n"), 1):
            try:
                row = json.loads(line or "{}")
            except ValueError:
                row = None
            if not isinstance(row, dict):
                raise InputError(
                    f"{source}, row {number}: this is not a JSON object. Write one on each line."
                ) from None
            for name in (name for name, value in row.items() if isinstance(value, float) and not np.isfinite(value)):
                raise InputError(f"{source}, row {number}, column {name}: is NaN or infinite. Give a number.") from None
        raise
