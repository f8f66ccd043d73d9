"""Anything that holds a table, as one sheet under our column names."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from torchtzmg.data.files import as_paths, list_files, name_of, read_file, reading
from torchtzmg.data.recorded import frame_of_arrays, minari_frame
from torchtzmg.data.sheet import Sheet, count_known
from torchtzmg.errors import InputError


def open_sheet(source: Any, columns: Mapping[str, str] | None = None) -> Sheet:
    if isinstance(source, Sheet):
        return source
    paths = as_paths(source)
    if len(paths) == 1 and (paths[0] / "data" / "metadata.json").is_file():
        import minari

        with reading(paths[0]):
            return open_sheet(minari.MinariDataset(paths[0] / "data"), columns)
    if paths:
        return _read_paths(paths, columns or {})
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        sheet = Sheet(source.lazy().collect(), "the frame")
    elif hasattr(source, "iterate_episodes"):
        sheet = Sheet(minari_frame(source), "the Minari data set", action_space=source.action_space)
    elif hasattr(source, "items"):
        sheet = Sheet(frame_of_arrays(_columns_of(source)), "the table")
    else:
        raise InputError(f"Cannot read a {type(source).__name__}. Give paths, a data frame or a dict of arrays.")
    if sheet.frame.is_empty():
        raise InputError(f"{sheet.source} is empty.")
    return sheet.renamed(columns)


def _columns_of(table: Any) -> dict[Any, Any]:
    """Of a dict of arrays, or of a pandas frame, whose named index holds columns too."""
    names = [name for name, _ in table.items()]
    if len(set(names)) < len(names):
        raise InputError("The frame has a repeated column name. Rename one.")
    levels = [name for name in getattr(getattr(table, "index", None), "names", ()) if name and name not in names]
    return dict((table.reset_index(levels) if levels else table).items())


def _read_paths(paths: Sequence[Path], columns: Mapping[str, str]) -> Sheet:
    mapped, source = list(columns.values()), name_of(paths)
    found = [(file, sheet) for file in list_files(paths) for sheet in read_file(file, mapped)]
    filled = [(file, sheet) for file, sheet in found if not sheet.frame.is_empty()]
    if not filled:
        raise InputError(f"{source} is empty: it holds no table with rows.")
    parts = [sheet for file, sheet in filled if sheet.holds_play(mapped) or not file.may_be_notes]
    parts = parts or [max((sheet for _, sheet in filled), key=lambda own: count_known(own.frame.columns, mapped))]
    skipped = [sheet.source for _, sheet in found if not any(sheet is part for part in parts)]
    remarks = [f"from {len(parts)} tables"] * (len(parts) > 1) + [remark for part in parts for remark in part.remarks]
    remarks += [f"without {', '.join(skipped)}"] * bool(skipped)
    return _joined([part.renamed(columns) for part in parts], source).remarking(*dict.fromkeys(remarks))


def _joined(parts: list[Sheet], source: str) -> Sheet:
    if len(parts) == 1:
        return parts[0]
    heights, names = [part.frame.height for part in parts], [part.source for part in parts]
    files = pl.Series(names, dtype=pl.Enum(names)).gather(np.repeat(np.arange(len(parts)), heights))
    lines = [np.arange(part.frame.height) + 1 if part.lines is None else part.lines for part in parts]
    with reading(source):
        frame = concatenated([part.frame for part in parts])
    return Sheet(
        frame, source, np.concatenate(lines), parts[0].headers, any(part.unusual_marks for part in parts), files
    )


def concatenated(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """A column whose type differs between frames goes through text, so that a float32 0.1 stays 0.1."""
    types: dict[str, set[pl.DataType]] = {}
    for frame in frames:
        for name, dtype in frame.schema.items():
            types.setdefault(name, set()).add(dtype)
    mixed = [name for name, own in types.items() if len(own) > 1 and not any(dtype.is_nested() for dtype in own)]
    as_text = [frame.cast({name: pl.String for name in mixed if name in frame}) for frame in frames]
    return pl.concat(as_text, how="diagonal_relaxed").rechunk()
