"""Dates, times and durations as seconds, so that a later one is a larger number and not a new category."""

import polars as pl

from torchtzmg.errors import RowError

_CLOCKS = ("", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p")
_UNAMBIGUOUS = [f"%Y{mark}%m{mark}%d{clock}" for mark in "-/" for clock in _CLOCKS]
_UNAMBIGUOUS += [f"%Y-%m-%d{gap}%H:%M{rest}" for gap in "t " for rest in ("", ":%S%.f", ":%S%.f%#z")]
_UNAMBIGUOUS += [f"%d.%m.%Y{clock}" for clock in _CLOCKS]  # with points, the day always leads
_UNAMBIGUOUS += [f"{day}{clock}" for day in ("%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y") for clock in _CLOCKS]


def seconds(column: pl.Series) -> pl.Series:
    """Of a temporal column: since 1970, since midnight, or its length."""
    if column.dtype == pl.Time:
        return column.cast(pl.Int64) / 1e9
    return (column.dt.total_microseconds() if column.dtype == pl.Duration else column.dt.epoch("us")) / 1e6


def parsed_seconds(text: pl.Series) -> pl.Series:
    """Of text in lower case; null where a cell is no date or time."""
    if text.str.contains(r"^\d{1,3}:[0-5]\d(:[0-5]\d(\.\d+)?)?$").all():
        parts = text.str.split(":").cast(pl.List(pl.Float64)).list.reverse()
        last, middle, first = (parts.list.get(index, null_on_oob=True) for index in range(3))
        return (last + 60 * middle + 3600 * first.fill_null(0)) * (60 if first.is_null().all() else 1)
    text = text.str.strip_suffix(" utc").str.replace(r"^(\d{1,2}:\d\d(:\d\d)? [ap]m)$", "1970-01-01 $1")
    if not text.str.contains(r"^\d{1,2}/\d{1,2}/\d\d").all():
        dated = text.str.contains(r"^\d{4}[-/]\d\d?[-/]\d|\d\d?[ .,-][a-z\d .,-]*\b\d{4}\b").fill_null(False)
        return _by_formats(text.set(~dated, None), _UNAMBIGUOUS)
    year = "%Y" if text.str.contains(r"/\d{4}").any() else "%y"
    day_first, month_first = (
        _by_formats(text, [f"{order}/{year}{clock}" for clock in _CLOCKS]) for order in ("%d/%m", "%m/%d")
    )
    if day_first.null_count() == month_first.null_count() and (differ := day_first != month_first).any():
        row = differ.arg_true()[0]
        raise RowError(row, text.name, f"{text[row]!r} could have the day or the month first. Write it as 2024-01-31.")
    return min(day_first, month_first, key=pl.Series.null_count)


def _by_formats(text: pl.Series, formats: list[str]) -> pl.Series:
    found = pl.Series(text.name, dtype=pl.Float64).clear(len(text))
    for each in formats:
        if found.null_count() > text.null_count():
            found = found.fill_null(seconds(text.str.to_datetime(each, strict=False)))
    return found
