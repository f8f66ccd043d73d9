"""CSV and TSV as spreadsheets save them."""

import csv
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import polars as pl

from torchtzmg.data.limits import MAX_COLUMNS, check_limit
from torchtzmg.data.sheet import Sheet, plain_name
from torchtzmg.errors import InputError

_SEPARATORS = ",;\t|"
_HEADER_SEARCH_ROWS = 50
_OUR_HEADERS = ("episode", "action_", "reward", "obs_", "p1_", "p2_", "step", "legal_")
# A spreadsheet would run these as formulas. A leading apostrophe keeps them text.
_FORMULA = r"'*(?:[=@]|[+-].*[(|!])"


def read_delimited(path: Path, mapped_headers: Collection[str] = ()) -> Sheet:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    rows = _rows(text, path)
    if rows.is_empty():
        raise InputError(f"{path} is empty.")
    position, separator, header = _find_header(rows["text"].head(_HEADER_SEARCH_ROWS), mapped_headers)
    check_limit(len(header), MAX_COLUMNS, f"columns in {path}")
    for name, count in Counter(filter(None, header)).items():
        if count > 1:
            raise InputError(f"{path}, row {rows['line'][position]}, column {name}: the name repeats. Rename one.")
    body = rows[position + 1 :]
    if body.is_empty():
        raise InputError(f"{path} is empty: it has a header and no rows.")
    _refuse_ragged(body, separator, header, path)
    schema = {name or f"(unnamed {index})": pl.String for index, name in enumerate(header)}
    content = body["text"].str.join("\n").item().encode()
    frame = pl.read_csv(content, has_header=False, separator=separator, schema=schema)
    if "'" in text:
        frame = frame.select(pl.all().str.replace(f"^'({_FORMULA})", "$1"))
    return Sheet(frame, str(path), body["line"].to_numpy(), semicolons=separator == ";")


def delimited_text(frame: pl.DataFrame, separator: str) -> bytes:
    safe = frame.with_columns(pl.col(pl.String).str.replace(f"^({_FORMULA})", "'$1"))
    return safe.write_csv(separator=separator).encode()


def _rows(text: str, path: Path) -> pl.DataFrame:
    """The rows that hold something, with their line numbers. A quoted cell may span lines."""
    rows = pl.DataFrame({"text": text.split("\n")}).with_row_index("line", offset=1)
    if '"' in text:
        inside = rows["text"].str.count_matches('"', literal=True).cum_sum() % 2 == 1
        starts = ~inside.shift(1, fill_value=False)
        if inside[-1]:
            raise InputError(f"{path}, row {rows['line'].filter(starts)[-1]}: a quotation mark is never closed.")
        if inside.any():
            grouped = rows.group_by(starts.cum_sum().alias("row"), maintain_order=True)
            rows = grouped.agg(pl.col("line").first(), pl.col("text").str.join("\n"))
    return rows.filter(pl.col("text").str.contains(r'[^\s,;|"\x1a]'))


def _find_header(rows: pl.Series, mapped_headers: Collection[str]) -> tuple[int, str, list[str]]:
    """The row and separator that show most of the headers we know; titles above it show none."""
    mapped = {plain_name(name) for name in mapped_headers}

    def recognised(candidate: tuple[int, str, list[str]]) -> tuple[int, int]:
        names = [plain_name(cell) for cell in candidate[2]]
        known = sum(name in mapped or name.startswith(_OUR_HEADERS) for name in names)
        return known, -candidate[0]

    def cells(row: str, separator: str) -> list[str]:
        try:
            return [cell.strip() for cell in next(csv.reader([row], delimiter=separator, skipinitialspace=True))]
        except csv.Error:  # under the wrong separator a wide row is one overlong cell
            return [""]

    candidates = ((at, mark, cells(row, mark)) for at, row in enumerate(rows) for mark in _SEPARATORS)
    return max(candidates, key=recognised)


def _refuse_ragged(body: pl.DataFrame, separator: str, header: list[str], path: Path) -> None:
    widths = body["text"].str.replace_all(r'"[^"]*"', "").str.count_matches(separator, literal=True) + 1
    ragged = (widths != len(header)).arg_true()
    if len(ragged):
        width = widths[ragged[0]]
        raise InputError(
            f"{path}, row {body['line'][ragged[0]]}, column {header[min(width, len(header) - 1)]}: the row has "
            f"{width} cells and the header {len(header)}. Add or remove cells, or quote text that holds {separator!r}."
        )
