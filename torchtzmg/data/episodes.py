"""From rows to episodes: which belong together, in what order, and how they end."""

from typing import Literal

import numpy as np
import polars as pl

from torchtzmg.data.sheet import MISSING, Sheet, refuse_first
from torchtzmg.errors import InputError

Ends = Literal["terminated", "truncated"]
GROUP, WEIGHT, SYMMETRIES = "episode_group", "episode_weight", "symmetries"
_SCIENTIFIC = r"^\d([.,]\d+)?[eE]\+\d\d$"  # how spreadsheets save long numbers
_TELL_APART = "Add a step column, or give each game its own id."
_COPY_EVIDENCE = 10.0  # nats: how unlikely it must be that games of one id in two files are alike by chance


def identifiers(sheet: Sheet, column: str) -> pl.Series:
    ids, dtype = sheet.labels(column), sheet.column(column).dtype
    if not dtype.is_integer():
        ids = ids.str.normalize("NFKC")
        missing = ids.str.contains(MISSING) & (ids != "NA")  # which may be a region, or initials
        refuse_first(missing, column, "{} marks a missing value. Every row needs one.", ids)
        refuse_first(ids.str.contains(r"(?i)^(grand )?totals?$"), column, "{} is a row of totals. Remove it.", ids)
        rounded = (
            sheet.column(column).abs() >= 2 ** (24 if dtype == pl.Float32 else 53)
            if dtype.is_float()
            else ids.str.contains(_SCIENTIFIC)
        )
        refuse_first(rounded, column, "{} has been rounded, which merges ids. Save the column as text.", ids)
    return ids


def by_episode(sheet: Sheet) -> tuple[Sheet, pl.Series, np.ndarray, np.ndarray]:
    """Rows in one canonical order, so that the order in the file changes nothing.

    Then each episode's id, its length, and the row at which the source first shows it.
    """
    with sheet.locating():
        keys = pl.DataFrame({"id": identifiers(sheet, "episode")}).with_row_index("row")
        keys = keys.with_columns(step=sheet.numbers("step") if "step" in sheet else 0, file=0)
        if sheet.files is None:
            _refuse_restarts(sheet, keys["id"])
        else:
            sheet, keys = _across_files(sheet, keys.with_columns(file=sheet.files.to_physical().cast(pl.Int64)))
    ordered = keys.sort("file", pl.col("id").str.len_bytes(), "id", "step", maintain_order=True)  # 9 before 10
    runs = ordered["id"].rle().struct.unnest()
    if len(ordered) < sheet.frame.height or not ordered["row"].is_sorted():
        sheet = sheet.take(ordered["row"].to_numpy().astype(np.int64))
    lengths = runs["len"].to_numpy().astype(np.int64)
    return sheet, runs["value"], lengths, ordered["row"].to_numpy()[lengths.cumsum() - lengths].astype(np.int64)


def _refuse_restarts(sheet: Sheet, ids: pl.Series) -> None:
    """Exports pasted one under another number their games anew. Any steps or flags would expose that."""
    if any(name in sheet for name in ("step", "terminated", "truncated")):
        return
    runs = ids.rle().struct.unnest()
    again = ~runs["value"].is_first_distinct()
    if again.any() and (runs["len"] > 1).sum() > len(runs) / 2:
        problem = "{} comes back after other episodes, and nothing says whether it is the same one. " + _TELL_APART
        refuse_first(np.repeat(again.to_numpy(), runs["len"].to_numpy()), "episode", problem, ids)


def _across_files(sheet: Sheet, keys: pl.DataFrame) -> tuple[Sheet, pl.DataFrame]:
    """An id in several files is one episode in pieces, a copy, or another game in each. `file` stays for the last."""
    flags = [sheet.flags(name) for name in ("terminated", "truncated") if name in sheet]
    pieces = (
        keys.with_columns(over=np.any([np.zeros(len(keys), bool), *flags], axis=0))
        .with_columns(opens_file=pl.col("file").is_first_distinct())
        .group_by("id", "file", maintain_order=True)
        .agg(pl.col("row").first(), pl.col("step").min(), pl.col("over", "opens_file").any())
        .join(_contents(sheet, keys), on=["id", "file"], maintain_order="left")
        .with_columns(later=~pl.col("id").is_first_distinct(), earlier=~pl.col("id").is_last_distinct())
    )
    later, earlier = pieces.filter("later"), pieces.filter("earlier")
    restarted = pieces.select("id", "step").is_duplicated().any() if "step" in sheet else earlier["over"].any()
    if later.is_empty() or not (restarted or _is_unclear(sheet, later, earlier)):
        return sheet, keys.with_columns(file=0)
    surprise = pieces.select((-(pl.len().over("content") / pl.len()).log()).filter("later").sum()).item()
    if pieces.n_unique(["id", "content"]) == pieces.n_unique("id") and surprise > _COPY_EVIDENCE:
        kept = keys.join(later, on=["id", "file"], how="anti", maintain_order="left").with_columns(file=0)
        return sheet.remarking(f"without {later.height:,} episodes that repeat those of an earlier file"), kept
    refuse_first(
        (keys["row"] == later["row"][0]) & (not restarted),
        "episode",
        "{} is in an earlier file too, and nothing says whether it is the same episode. " + _TELL_APART,
        keys["id"],
    )
    qualified = keys.with_columns(id=pl.format("{}/{}", pl.col("file") + 1, "id"))
    return sheet.remarking("with episodes numbered anew in each file"), qualified


def _contents(sheet: Sheet, keys: pl.DataFrame) -> pl.DataFrame:
    """A key for the play of each id in each file."""
    play = sheet.frame.drop("episode").hash_rows() // 2**24
    return keys.with_columns(content=play).group_by("id", "file").agg(pl.col("content").sum())


def _is_unclear(sheet: Sheet, later: pl.DataFrame, earlier: pl.DataFrame) -> bool:
    """Pieces are one episode if steps or flags say so, or if they only run from one file into the start of the next."""
    runs_on = later["opens_file"].all() and not earlier["opens_file"].any()
    return not ("step" in sheet or later["over"].any() or runs_on)


def check_steps(sheet: Sheet, lengths: np.ndarray) -> None:
    if "step" in sheet:
        step = sheet.numbers("step")
        expected = np.arange(len(step)) - np.repeat(np.cumsum(lengths) - lengths, lengths) + (step.min() == 1)
        problem = (
            "a step of this episode is repeated or missing here; expected step {}. Restore it, or remove the episode."
        )
        refuse_first(step != expected, "step", problem, expected)


def terminated(sheet: Sheet, continues: np.ndarray, ends: Ends | None) -> np.ndarray:
    """For each episode."""
    if ends not in (None, "terminated", "truncated"):
        raise InputError(f"ends must be 'terminated' or 'truncated', not {ends!r}.")
    flags = {name: sheet.flags(name) for name in ("terminated", "truncated") if name in sheet}
    for name, flag in flags.items():
        refuse_first(
            flag & continues, name, "is set, but the episode has later rows. Give each game its own episode id."
        )
    cut = flags.get("truncated", continues)[~continues]
    if "terminated" in flags:
        return flags["terminated"][~continues]
    if ends is None and not cut.all():
        raise InputError(
            f"{sheet.source} has no 'terminated' column. Say how its episodes end: --ends terminated if the rules "
            "ended them, --ends truncated if the log was cut."
        )
    return ~cut & (ends == "terminated")


def groups_and_weights(sheet: Sheet, continues: np.ndarray) -> tuple[pl.Series | None, np.ndarray | None]:
    """For each episode, where the sheet has them."""

    def per_episode(values: pl.Series, column: str) -> pl.Series:
        changes = np.roll(continues, 1) & (values != values.shift(1)).fill_null(False).to_numpy()
        refuse_first(changes, column, "changes to {} within an episode. It must be the same on all its rows.", values)
        return values.filter(~continues)

    group = per_episode(identifiers(sheet, GROUP), GROUP) if GROUP in sheet else None
    if WEIGHT not in sheet:
        return group, None
    weights = sheet.numbers(WEIGHT)
    refuse_first(
        weights <= 0, WEIGHT, "{} is not positive. A weight is how many episodes this one stands for.", weights
    )
    return group, per_episode(pl.Series(weights), WEIGHT).to_numpy()
