"""Tables of text, as spreadsheets hold and save them: CSV, TSV and workbooks."""

import csv
import io
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any

import polars as pl

from torchtzmg.data.limits import MAX_COLUMNS, check_limit
from torchtzmg.data.sheet import Sheet, count_known
from torchtzmg.errors import InputError

_SEPARATORS = ",;\t|"
_HEADER_SEARCH_ROWS, _HEADER_SEARCH_CHARACTERS = 50, 1_000_000
_CELL, _ROW = "\x1f", "\x1e"  # ASCII's own separators, between which nothing needs quoting
# A spreadsheet would run these as formulas. A leading apostrophe keeps them text.
_FORMULA = r"'*(?:[=@\t\r]|[+-].*(?:[^\d.]|\d\.\d*\.))"


def read_delimited(text: str, source: str, mapped: Collection[str]) -> Sheet:
    """`mapped` holds the user's own names for our columns."""
    if any(mark in text for mark in ("\0", _CELL, _ROW)):
        raise InputError(f"{source} holds control characters, so it is not plain text. Save it as 'CSV UTF-8'.")
    top = [line for line in text[:_HEADER_SEARCH_CHARACTERS].split("\n") if line.strip()][:_HEADER_SEARCH_ROWS]
    separator = max(
        _SEPARATORS,
        key=lambda mark: max((count_known(line.replace('"', "").split(mark), mapped) for line in top), default=0),
    )
    if '"' in text:
        rows = pl.DataFrame(_quoted_rows(text, separator, source), {"line": pl.Int64, "text": pl.String}, orient="row")
    else:
        rows = _numbered(text.replace(separator, _CELL).split("\n"))
    return _sheet(rows, source, mapped, separator)


def read_workbook(content: bytes, source: str, mapped: Collection[str]) -> list[Sheet]:
    """The worksheets that hold something."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names)
        pages = {sheet.name: sheet.to_python(skip_empty_area=False) for sheet in sheets}
    except CalamineError as error:
        raise InputError(f"{source} cannot be read as a workbook: {error}") from None
    return [
        _sheet(_numbered(_CELL.join(map(str, row)) for row in rows), f"{source} (sheet {name})", mapped, ",")
        for name, rows in pages.items()
        if rows
    ]


def delimited_text(frame: pl.DataFrame, separator: str, header: bool) -> bytes:
    safe = frame.with_columns(pl.col(pl.String).str.replace(f"^({_FORMULA})", "'$1"))
    return safe.write_csv(separator=separator, include_header=header).encode()


def _numbered(rows: Iterable[str]) -> pl.DataFrame:
    return pl.DataFrame({"text": list(rows)}, {"text": pl.String}).with_row_index("line", offset=1)


def _quoted_rows(text: str, separator: str, source: str) -> Iterator[tuple[int, str]]:
    """A quoted cell may span lines, and a quotation mark inside an unquoted cell is text."""
    reader, line = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            yield line, _CELL.join(cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{source}, row {line}: a quotation mark that begins a cell must also end it ({error})."
        ) from None


def _sheet(rows: pl.DataFrame, source: str, mapped: Collection[str], separator: str) -> Sheet:
    """The header is the row that shows most of the names we know. Titles above it show none."""
    rows = rows.filter(pl.col("text").str.contains(f"[^\\s{_CELL}\x1a]"))
    top = [[cell.strip() for cell in row.split(_CELL)] for row in islice(rows["text"], _HEADER_SEARCH_ROWS)]
    if not top:
        return Sheet(pl.DataFrame(), source)
    position = max(range(len(top)), key=lambda at: count_known(top[at], mapped))
    header, body = top[position], rows[position + 1 :]
    check_limit(len(header), MAX_COLUMNS, f"columns in {source}")
    for name, count in Counter(filter(None, header)).items():
        if count > 1:
            raise InputError(f"{source}, row {rows['line'][position]}, column {name}: the name repeats. Rename one.")
    schema = {name or f"(unnamed {index})": pl.String for index, name in enumerate(header)}
    if body.is_empty() or not count_known(header, mapped):  # no more is needed to say what it lacks
        return Sheet(pl.DataFrame(schema=schema).clear(body.height), source)
    _refuse_ragged(body, separator, header, source)
    content = (_ROW + body["text"].str.join(_ROW).item() + _ROW).encode()
    options: dict[str, Any] = {"separator": _CELL, "eol_char": _ROW, "quote_char": None, "skip_lines": 1}
    frame = pl.read_csv(content, has_header=False, schema=schema, **options)
    if b"'" in content:
        frame = frame.select(pl.all().str.replace(f"^'({_FORMULA})", "$1"))
    return Sheet(frame, source, body["line"].to_numpy(), unusual_marks=separator != ",")


def _refuse_ragged(body: pl.DataFrame, separator: str, header: list[str], source: str) -> None:
    widths = body["text"].str.count_matches(_CELL, literal=True) + 1
    ragged = (widths != len(header)).arg_true()
    if len(ragged):
        width = widths[ragged[0]]
        raise InputError(
            f"{source}, row {body['line'][ragged[0]]}, column {header[min(width, len(header) - 1)]}: the row has "
            f"{width} cells and the header {len(header)}. Add or remove cells, or quote text that holds {separator!r}."
        )
