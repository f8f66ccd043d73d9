"""Arrays, lists and pandas columns as a frame."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from torchtzmg.data.limits import MAX_COLUMNS, check_limit
from torchtzmg.errors import InputError


def frame_from_arrays(arrays: Mapping[Any, Any]) -> pl.DataFrame:
    """A column per array. An array with more axes becomes `name_i_j` columns; a mask becomes lists of actions."""
    columns: dict[str, pl.Series] = {}
    for key, values in arrays.items():
        name = str(key)
        if "legal" in name.lower() and np.ndim(values[:1]) == 2 and not _is_mask(values):
            columns[name] = pl.Series([None if row is None else json.dumps(np.asarray(row).tolist()) for row in values])
            continue
        array = values.to_numpy(dtype=object, na_value=None) if _is_pandas_object(values) else np.asarray(values)
        if array.dtype.kind in "mM":
            array = array.astype(f"{array.dtype.kind}8[us]")  # polars lacks some of NumPy's units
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
    return hasattr(values, "iloc") and not (isinstance(values.dtype, np.dtype) and values.dtype.kind in "biufm")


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
