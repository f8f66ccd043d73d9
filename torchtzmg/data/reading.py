"""From a table of steps to validated logs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import polars as pl

from torchtzmg.data.limits import MAX_ACTIONS, check_limit
from torchtzmg.data.logs import Logs
from torchtzmg.data.schema import (
    NO_CHOICE,
    Feature,
    Label,
    Pair,
    Schema,
    as_label,
    category_feature,
    label_codes,
    legal_lists,
    sorted_labels,
)
from torchtzmg.data.sheet import Sheet, plain_name, refuse_first
from torchtzmg.data.sources import open_sheet
from torchtzmg.errors import InputError, suggest

Ends = Literal["terminated", "truncated"]


def load_logs(
    source: Any,
    *,
    columns: Mapping[str, str] | None = None,
    categorical: Iterable[str] = (),
    ends: Ends | None = None,
    actions: Sequence[Sequence[Label] | None] = (),
) -> Logs:
    """Read logs from a file, a Parquet folder, a pandas or polars frame, a dict of arrays or a Minari data set.

    Args:
        columns: our column names mapped to yours, such as `{"reward": "points"}`.
        categorical: observation columns whose numbers are names, not quantities.
        ends: what the last row of an episode means, where no `terminated` column says.
        actions: each player's full list of actions, in the order that profiles should use.
    """
    if isinstance(source, Logs):
        if columns or categorical or ends or actions:
            raise InputError("These logs are loaded already, so reading options cannot apply to them.")
        return source
    sheet = open_sheet(source, columns)
    with sheet.locating():
        schema = infer_schema(sheet, categorical, actions)
    return logs_from_sheet(sheet, schema, ends)


def logs_from_sheet(sheet: Sheet, schema: Schema, ends: Ends | None) -> Logs:
    with sheet.locating():
        sheet, ids, lengths = _by_episode(sheet)
    with sheet.locating():
        last_rows = np.cumsum(lengths) - 1
        continues = np.ones(sheet.frame.height, dtype=bool)
        continues[last_rows] = False
        _check_steps(sheet, lengths)
        terminated = _terminated(sheet, continues, ends)
        obs = schema.read_obs(sheet)
        played = np.zeros((len(obs), 2), dtype=np.int64)
        for player in range(0 if schema.controls else schema.players):
            column = f"action_{player + 1}"
            played[:, player] = label_codes(sheet.labels(column), schema.actions[player], column, "action")
        first, second = (sheet.numbers(name) if name in sheet else None for name in ("prob_1", "prob_2"))
        legal, last_legal = _masks(sheet, schema, last_rows)
        controls = np.column_stack([sheet.numbers(name) for name in schema.controls]) if schema.controls else None
        last_obs, reward = _last_obs(sheet, schema, obs, continues), sheet.numbers("reward")
        return Logs(
            schema,
            ids,
            lengths,
            terminated,
            last_obs,
            obs,
            played,
            reward,
            (first, second),
            legal,
            last_legal,
            controls,
        )


def infer_schema(sheet: Sheet, categorical: Iterable[str], declared: Sequence[Sequence[Label] | None]) -> Schema:
    for near_miss in ("obs", "observation", "state"):
        if near_miss in sheet and not any(name.startswith("obs_") for name in sheet.frame.columns):
            raise InputError(
                f"{sheet.source}: only obs_* columns are read as the state, and there are none. If {near_miss!r} "
                f"holds it, map it with --column obs_state={near_miss}; if not, remove that column."
            )
    names = [name for name in sheet.frame.columns if name.startswith("obs_")]
    ours = {plain_name(header): name for name, header in sheet.headers.items()}
    categorical = [categorical] if isinstance(categorical, str) else categorical
    forced = {ours.get(plain_name(name), plain_name(name)) for name in categorical}
    for name in forced - set(names):
        raise InputError(f"{sheet.source} has no observation column {name!r}.{suggest(name, names)}")
    features = tuple(category_feature(sheet, n) if n in forced or sheet.is_text(n) else Feature(n) for n in names)
    for feature in features:
        if feature.categories and feature.name not in forced:
            _refuse_respellings(sheet, feature.name, f"pass --categorical {feature.name}")
    controls = tuple(name for name in sheet.frame.columns if name.startswith("action_1_") and "action_1" not in sheet)
    if "action_2" not in sheet:
        for name in sheet.frame.columns:
            if name in ("prob_2", "legal_2", "action2") or name.startswith("action_2_"):
                raise InputError(
                    f"{sheet.source} has {name} but no column 'action_2'. Map it with --column action_2=NAME."
                )
    elif controls:
        raise InputError(f"{sheet.source}: continuous actions are supported in one-player logs only.")
    first, second = [*declared, None, None][:2]
    return Schema(
        features,
        (
            NO_CHOICE if controls else _action_labels(sheet, 1, first),
            _action_labels(sheet, 2, second) if "action_2" in sheet else NO_CHOICE,
        ),
        2 if "action_2" in sheet else 1,
        controls,
    )


def _action_labels(sheet: Sheet, player: int, declared: Sequence[Label] | None) -> tuple[Label, ...]:
    if declared is not None:
        return tuple(map(as_label, declared))
    column = f"action_{player}"
    played = sheet.labels(column)
    continuous = f"For a continuous action, name the column {column}_0."
    fractional = played.str.contains(r"^-?\d*[.,]\d+(e-?\d+)?$")
    refuse_first(fractional, column, f"{{}} is neither a whole number nor a label. {continuous}", played)
    distinct = played.unique()
    check_limit(len(distinct), MAX_ACTIONS, f"actions in {column}", continuous)
    _refuse_respellings(sheet, column, f"list the actions with --actions-{player}")
    labels = [as_label(label) for label in distinct]
    for name in (f"legal_{player}", f"next_legal_{player}"):
        if name in sheet:
            labels += [label for listed in legal_lists(sheet, name)[0] for label in listed]
    return sorted_labels(labels)


def episode_ids(sheet: Sheet) -> pl.Series:
    ids = sheet.labels("episode")
    if sheet.column("episode").dtype == pl.String:
        ids = ids.str.normalize("NFKC")
        missing = ids.str.contains(r"(?i)^(nan|n/a|null|-?inf(inity)?|#n/a|#[a-z/0]+[!?])$")
        refuse_first(missing, "episode", "{} marks a missing value. Every row needs its episode.", ids)
    return ids


def _refuse_respellings(sheet: Sheet, column: str, remedy: str) -> None:
    """Rock beside rock is far more often a slip than a second label. Single letters, such as K and k, may differ."""
    labels = sheet.labels(column)
    spellings = labels.value_counts(name="(rows)").sort("(rows)", labels.name, descending=True)[labels.name]
    plain = spellings.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    variants = spellings.filter(~plain.is_first_distinct() & (plain.str.len_chars() > 1))
    problem = f"{{}} is spelt differently in other rows. Use one spelling or, if they are two labels, {remedy}."
    refuse_first(labels.is_in(variants.implode()), column, problem, labels)


def _by_episode(sheet: Sheet) -> tuple[Sheet, pl.Series, np.ndarray]:
    """Rows in one canonical order, so that the order in the file changes nothing."""
    ids = episode_ids(sheet)
    keys = pl.DataFrame({"width": ids.str.len_bytes(), "id": ids})  # shorter first puts 9 before 10
    if "step" in sheet:
        keys = keys.with_columns(step=sheet.numbers("step"))
    ordered = keys.with_row_index("row").sort(keys.columns, maintain_order=True)
    runs = ordered["id"].rle().struct.unnest()
    if not ordered["row"].is_sorted():
        sheet = sheet.take(ordered["row"].to_numpy().astype(np.int64))
    return sheet, runs["value"], runs["len"].to_numpy().astype(np.int64)


def _check_steps(sheet: Sheet, lengths: np.ndarray) -> None:
    if "step" in sheet:
        step = sheet.numbers("step")
        expected = np.arange(len(step)) - np.repeat(np.cumsum(lengths) - lengths, lengths) + (step.min() == 1)
        problem = (
            "a step of this episode is repeated or missing here; expected step {}. Restore it, or remove the episode."
        )
        refuse_first(step != expected, "step", problem, expected)


def _terminated(sheet: Sheet, continues: np.ndarray, ends: Ends | None) -> np.ndarray:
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


def _last_obs(sheet: Sheet, schema: Schema, obs: np.ndarray, continues: np.ndarray) -> np.ndarray:
    if not any(f"next_{name}" in sheet for name in schema.names):
        return np.full((int((~continues).sum()), obs.shape[1]), np.nan)
    stated = schema.read_obs(sheet, "next_", required=False)
    problem = "differs from the next row's observation. Is a row missing, or out of order?"
    for index, name in enumerate(schema.names):
        shown = obs[1:, index]
        tolerance = 1e-4 * shown.std() + 1e-7 * np.abs(shown) if len(shown) else 0.0
        refuse_first(continues[:-1] & (np.abs(stated[:-1, index] - shown) > tolerance), f"next_{name}", problem)
    return stated[~continues]


def _masks(sheet: Sheet, schema: Schema, last_rows: np.ndarray) -> tuple[Pair | None, Pair | None]:
    if "legal_1" not in sheet and "legal_2" not in sheet:
        return None, None

    def read(player: int) -> Pair:
        column, count = f"legal_{player + 1}", schema.n_actions[player]
        now = schema.read_legal(sheet, player) if column in sheet else np.ones((sheet.frame.height, count), dtype=bool)
        if f"next_{column}" in sheet:
            return now, schema.read_legal(sheet, player, "next_")[last_rows]
        return now, np.full((len(last_rows), count), column not in sheet)

    (first, last_first), (second, last_second) = read(0), read(1)
    return (first, second), (last_first, last_second)
