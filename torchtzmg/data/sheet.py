"""A table as the user gave it, with strict conversions that say where a bad cell is."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from re import sub

import numpy as np
import polars as pl

from torchtzmg.data.limits import MAX_COLUMNS, check_limit
from torchtzmg.data.moments import parsed_seconds, seconds
from torchtzmg.errors import InputError, RowError, suggest

MISSING = r"(?i)^(nan|na|n/a|<na>|nat|null|-?inf(inity)?|#n/a|#[a-z/0]+[!?])$"  # as R, pandas and spreadsheets write it
_OUR_HEADERS = ("episode", "action", "reward", "obs_", "p1_", "p2_", "step", "legal", "player")
_ARRAYS = ("obs", "next_obs", "action_1")
_FLAGS = {"true": "1", "false": "0"}
_FLAG_WORDS = _FLAGS | {"yes": "1", "no": "0", "t": "1", "f": "0", "y": "1", "n": "0"}
_DECIMAL_COMMA = r"^[+-]?\d*,\d+([eE][+-]?\d+)?$"
_WHOLE = r"^[+-]?[1-9]\d*$"
_GROUPED = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


def plain_name(name: str) -> str:
    """A header without its letter case and spacing. In a profile's header the action keeps its spelling."""
    name = name.strip()
    if name[:3].lower() in ("p1_", "p2_", "p1 ", "p2 "):
        return f"{name[:2].lower()}_{name[3:]}"
    return sub(r"[\s-]+", "_", name.lower())


def count_known(headers: Iterable[str], mapped: Collection[str]) -> int:
    """How many headers are ours, or `mapped` to ours."""
    own = set(map(plain_name, mapped))
    return sum(name in own or name.startswith(_OUR_HEADERS) for name in map(plain_name, headers))


def refuse_first(bad: np.ndarray | pl.Series, column: str, problem: str, values: object = None) -> None:
    """Raise for the first marked row. `{}` in the problem stands for that row's value."""
    if bad.any():
        row = int(np.argmax(np.asarray(bad)))
        if isinstance(values, pl.Series | np.ndarray):
            value = values[row]
            problem = problem.replace("{}", repr(value.item() if isinstance(value, np.generic) else value), 1)
        raise RowError(row, column, problem)


def _ungrouped(text: pl.Series) -> pl.Series:
    """Without thousands separators, where some cell shows beyond doubt which mark that is."""
    for mark, decimal in ((",", r"\."), (r"\.", ","), (r"[\s']", "[.,]")):
        grouped = rf"^[+-]?[1-9]\d{{0,2}}({mark}\d{{3}})+"
        shown = text.str.contains(rf"{grouped}({decimal}\d+|{mark}\d{{3}}){'?' * (decimal == '[.,]')}$").any()
        if shown and text.filter(text.str.contains(mark)).str.contains(rf"{grouped}({decimal}\d+)?$").all():
            return text.str.replace_all(mark, "")
    return text


def unpacked(column: pl.Series) -> list[pl.Series]:
    """A column that holds an array in each cell as `name_0`, `name_1`, ...; likewise a record."""
    if not column.dtype.is_nested():
        return [column]
    if column.dtype == pl.Struct:
        fields = (part.alias(f"{column.name}_{plain_name(part.name)}") for part in column.struct.unnest())
        return [piece for part in fields for piece in unpacked(part)]
    lists = column.arr.to_list() if column.dtype == pl.Array else column
    lengths = lists.list.len()
    width = int(lengths.fill_null(0).to_numpy().max())
    check_limit(width, MAX_COLUMNS, f"values in a cell of {column.name}")
    refuse_first(
        (lengths != width).fill_null(False), column.name, f"holds {{}} values where others hold {width}.", lengths
    )
    parts = (lists.list.get(index, null_on_oob=True).alias(f"{column.name}_{index}") for index in range(width))
    return [piece for part in parts for piece in unpacked(part)]


@dataclass(frozen=True)
class Sheet:
    frame: pl.DataFrame
    source: str
    lines: np.ndarray | None = None  # each row's number in the source, where that is not its position
    headers: Mapping[str, str] = field(default_factory=dict)  # our name -> the user's
    unusual_marks: bool = False  # whether its separator leaves the comma free to be a decimal mark
    files: pl.Series | None = None  # each row's file, where the source is several
    remarks: tuple[str, ...] = ()  # on how it was read
    action_space: object = None  # where the source declares one

    def __contains__(self, column: str) -> bool:
        return column in self._columns

    @cached_property
    def _columns(self) -> dict[str, pl.Series]:
        return self.frame.to_dict()

    def renamed(self, mapping: Mapping[str, str] | None = None) -> Sheet:
        """With plain headers, and the user's columns under our names (`{"reward": "Points"}`)."""
        check_limit(self.frame.width, MAX_COLUMNS, f"columns in {self.source}")
        ours = {plain_name(theirs): plain_name(name) for name, theirs in (mapping or {}).items()}
        plain = [plain_name(header) for header in self.frame.columns]
        if len(ours) < len(mapping or {}):
            raise InputError(f"One column is mapped to two names: {dict(mapping or {})}. Map it once.")
        for theirs in ours.keys() - set(plain):
            raise InputError(f"{self.source} has no column {theirs!r} to map.{suggest(theirs, plain)}")
        headers: dict[str, str] = {}
        for header, name in zip(self.frame.columns, plain, strict=True):
            if name not in ours and name in ours.values():
                continue  # the mapping gives this name to another column
            name = ours.get(name, name)
            if name in headers:
                raise InputError(
                    f"{self.source}: columns {headers[name]!r} and {header!r} are both {name}. Rename one."
                )
            headers[name] = header
        named = replace(
            self, frame=pl.DataFrame({name: self._columns[header] for name, header in headers.items()}), headers=headers
        )
        with named.locating():
            parts = [part for own in named.frame for part in (unpacked(own) if own.name.startswith(_ARRAYS) else [own])]
        if len({part.name for part in parts}) < len(parts):
            raise InputError(f"{self.source}: a column of arrays unpacks to the name of another column. Rename one.")
        return replace(named, frame=pl.DataFrame(parts))

    def mapped_where_found(self, mapping: Mapping[str, str]) -> Sheet:
        """For a table that may have only some of the logs' columns, or ours."""
        return self.renamed({ours: theirs for ours, theirs in mapping.items() if plain_name(theirs) in self})

    def holds_play(self, mapped: Collection[str]) -> bool:
        """As opposed to notes or a summary, which may name an episode or a reward but hardly three of our columns."""
        return count_known(self.frame.columns, mapped) >= 3

    def remarking(self, *remarks: str) -> Sheet:
        return replace(self, remarks=tuple(dict.fromkeys(self.remarks + remarks)))

    def take(self, rows: np.ndarray) -> Sheet:
        lines = rows + 1 if self.lines is None else self.lines[rows]
        return replace(
            self, frame=self.frame[rows], lines=lines, files=None if self.files is None else self.files[rows]
        )

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Restate a bad cell by its file, row and header."""
        try:
            yield
        except RowError as error:
            line = error.row + 1 if self.lines is None else self.lines[error.row]
            header = self.headers.get(error.column, error.column)
            source = self.source if self.files is None else self.files[error.row]
            raise InputError(f"{source}, row {line}, column {header}: {error.problem}") from None

    def column(self, name: str) -> pl.Series:
        if name not in self:
            raise InputError(
                f"{self.source} has no column {name!r}.{suggest(name, self.frame.columns)} "
                f"If it has another name, map it with --column {name}=NAME."
            )
        return self._columns[name]

    def text(self, name: str) -> pl.Series:
        """Trimmed text, null where blank."""
        column = self.column(name)
        if column.dtype.is_nested():
            raise RowError(0, name, "holds lists where single values are expected.")
        if column.dtype == pl.Object:  # such as UUIDs
            column = pl.Series(name, [None if cell is None else str(cell) for cell in column])
        column = column.bin.encode("hex") if column.dtype == pl.Binary else column
        column = seconds(column) if column.dtype == pl.Duration else column
        column = column.fill_nan(None) if column.dtype.is_float() else column
        return column.cast(pl.String).str.normalize("NFC").str.strip_chars().replace("", None)

    def labels(self, name: str, required: bool = True) -> pl.Series:
        """Text in which 1.0 and 1 are the same label."""
        whole = self.column(name).dtype.is_integer()
        labels = self.column(name).cast(pl.String) if whole else self.text(name)
        if not whole and labels.str.contains(r"\d[.,]0+$").any():
            thousands = labels.str.contains(_WHOLE).any() and labels.str.contains(_GROUPED).any()  # 999, then 1,000
            labels = labels.str.replace(r"^(-?\d+)[.,]0{1,2}$" if thousands else r"^(-?\d+)[.,]0+$", "$1")
        if required:
            refuse_first(labels.is_null(), name, "is blank. Fill it in.")
        return labels

    def is_text(self, name: str) -> bool:
        """Whether no cell is a number."""
        return not self.column(name).dtype.is_numeric() and self._parsed(name).fill_nan(None).is_null().all()

    def is_numbers(self, name: str) -> bool:
        return self._parsed(name).null_count() == self.text(name).null_count()

    def numbers(self, name: str, required: bool = True, remedy: str = "Correct it.") -> np.ndarray:
        """Finite numbers; NaN where an optional cell is blank."""
        parsed = self._parsed(name)
        if parsed.has_nulls():
            text = self.text(name)
            refuse_first(parsed.is_null() & text.is_not_null(), name, f"{{}} is not a number. {remedy}", text)
        values = parsed.to_numpy()
        refuse_first(np.isinf(values), name, "is infinite. Give a finite number.")
        if required:
            refuse_first(np.isnan(values), name, "is blank or NaN. Give a number, or remove that episode.")
        return values

    def moments(self, name: str) -> np.ndarray:
        """Numbers, or dates and times as seconds."""
        frame = self.column(name).alias("obs_moment").to_frame()
        try:
            return replace(self, frame=frame).numbers("obs_moment")
        except RowError as error:
            raise RowError(error.row, name, error.problem) from None

    def flags(self, name: str) -> np.ndarray:
        column = self.column(name)
        if column.dtype == pl.Boolean and not column.has_nulls():
            return column.to_numpy()
        text = self.labels(name)
        digits = text.str.to_lowercase().replace(_FLAG_WORDS)
        refuse_first(~digits.is_in(["0", "1"]), name, "{} is not a flag. Write 0, 1, TRUE or FALSE.", text)
        return (digits == "1").to_numpy()

    def _parsed(self, name: str) -> pl.Series:
        column = self.column(name)
        if column.dtype.is_numeric() or column.dtype == pl.Boolean:
            return column.cast(pl.Float64)
        if column.dtype.is_temporal() and (column.dtype == pl.Duration or name != "reward"):
            return seconds(column)
        if column.dtype == pl.String and not self.unusual_marks:
            parsed = column.cast(pl.Float64, strict=False)
            if parsed.null_count() == column.null_count():
                return parsed
        text = self.text(name).str.to_lowercase().replace(_FLAGS).str.replace("\N{MINUS SIGN}", "-")
        percent = text.str.ends_with("%").fill_null(False)
        text = _ungrouped(text.str.replace(r"^(-?)\p{Sc}\s?|\s?[%\p{Sc}]$", "$1"))
        self._refuse_unclear_marks(name, text)
        parsed = text.str.replace(",", ".").cast(pl.Float64, strict=False) / (1 + 99 * percent.cast(pl.Int64))
        return parsed_seconds(text) if name.startswith(("obs_", "next_obs_")) and parsed.is_null().all() else parsed

    def _refuse_unclear_marks(self, name: str, text: pl.Series) -> None:
        """1,234 and 1.234 are each a thousand and more to some, and just over one to others."""
        grouped = text.str.contains(_GROUPED).fill_null(False)
        comma = text.str.contains(_DECIMAL_COMMA).fill_null(False)
        point = text.str.contains(r"^[+-]?\d*\.\d+$").fill_null(False)
        unclear = "{} could hold a decimal mark or a thousands separator. Save numbers without separators."
        if comma.any() and point.any():
            refuse_first(comma, name, "{} has a comma where other rows have a point. Use one decimal mark.", text)
        if grouped.any() and not ((comma | point) & ~grouped).any():
            # A writer that pads decimals with zeros would have padded the whole numbers too.
            padded = (grouped & text.str.ends_with("0")).any() and text.str.contains(_WHOLE).any()
            refuse_first(grouped & (padded or comma.any() != self._has_decimal_commas), name, unclear, text)

    @cached_property
    def _has_decimal_commas(self) -> bool:
        text = pl.col(pl.String).str.strip_chars()
        found = self.frame.select((text.str.contains(_DECIMAL_COMMA) & ~text.str.contains(_GROUPED)).any())
        return any(found.row(0))
