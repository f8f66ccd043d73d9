"""From a table of steps to validated logs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from torchtzmg.data import episodes, turns
from torchtzmg.data.episodes import GROUP, SYMMETRIES, WEIGHT, Ends
from torchtzmg.data.limits import MAX_ACTIONS, check_limit
from torchtzmg.data.logs import Logs
from torchtzmg.data.recorded import declared_actions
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
    needs_exact_labels,
    sorted_labels,
)
from torchtzmg.data.sheet import MISSING, Sheet, plain_name, refuse_first
from torchtzmg.data.sources import open_sheet
from torchtzmg.data.unused import IGNORED, judge_unused, label_columns
from torchtzmg.errors import InputError, suggest


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to read logs."""

    columns: Mapping[str, str] | None = None
    """Our column names mapped to yours, such as `{"reward": "points"}`."""
    categorical: Iterable[str] = ()
    """Observation columns whose numbers are names, not quantities."""
    ends: Ends | None = None
    """What the last row of an episode means, where no `terminated` column says."""
    actions: Sequence[Sequence[Label] | None] = ()
    """Each player's full list of actions, in the order that profiles should use."""
    group: str | None = None
    """A column that is equal for episodes which belong together. Folds, splits and errors go by it."""
    weight: str | None = None
    """A column that says how many episodes each one stands for."""
    ignore: Iterable[str] = ()
    """Columns to leave out."""
    first_player: Label | None = None
    """With a row per move: player 1's label in `player`."""
    reward_of: turns.RewardOf | None = None
    """With a row per move: whose the reward is. Default: player 1's."""
    symmetries: Iterable[str] = ()
    """Changes that leave the game as it is, such as `"swap"` and `"obs_y=100-obs_y, left=right"`."""

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Options:
        for name in options.keys() - cls.__annotations__.keys():
            raise InputError(f"Unknown reading option {name!r}.{suggest(name, cls.__annotations__)}")
        return cls(**options)

    def applied(self, sheet: Sheet) -> Sheet:
        """With the group, the weight and player 1's reward under our names, and without what is ignored."""
        frame, headers = sheet.frame, dict(sheet.headers)
        for ours, given in ((GROUP, self.group), (WEIGHT, self.weight)):
            if not isinstance(given, str | None):
                raise InputError(f"group and weight each name one column, not {given!r}.")
            for name in _columns_named(sheet, given or ()):
                frame, headers[ours] = frame.with_columns(pl.col(name).alias(ours)), headers.get(name, name)
                frame = frame if name in ("episode", ours) or name.startswith("obs_") else frame.drop(name)
        first = "reward_0" if "reward_0" in sheet else "reward_1"
        if "reward" not in sheet and first in sheet and ("action_2" in sheet or "player" in sheet):
            frame, headers["reward"] = frame.rename({first: "reward"}), headers.get(first, first)
        if declared := "; ".join([self.symmetries] if isinstance(self.symmetries, str) else self.symmetries):
            frame = frame.with_columns(pl.lit(declared).alias(SYMMETRIES))
        ignored = {name: IGNORED + name for name in _columns_named(sheet, self.ignore) if name in frame}
        return replace(sheet, frame=frame.rename(ignored), headers=headers)


def load_logs(source: Any, **options: Any) -> Logs:
    """Read logs from files, a folder, a pandas or polars frame, a dict of arrays or a Minari data set.

    Args:
        options: the fields of `Options`.
    """
    given = Options.of(options)
    if isinstance(source, Logs):
        if any(options.values()):
            raise InputError("These logs are loaded already, so reading options cannot apply to them.")
        return source
    sheet = turns.without_chance(given.applied(open_sheet(source, given.columns)))
    with sheet.locating():
        declared = (
            given.actions
            if any(own is not None for own in given.actions) or given.columns
            else declared_actions(sheet.action_space)
        )
        schema = infer_schema(sheet, given.categorical, declared, given.first_player)
    return logs_from_sheet(sheet, schema, given.ends, given.reward_of)


def _columns_named(sheet: Sheet, names: Iterable[str]) -> list[str]:
    """Our names for columns that the user gave by ours or by their own."""
    ours = {plain_name(header): name for name, header in sheet.headers.items()}
    found = [ours.get(plain_name(name), plain_name(name)) for name in ([names] if isinstance(names, str) else names)]
    for name in (name for name in found if name not in sheet):
        raise InputError(f"{sheet.source} has no column {name!r}.{suggest(name, sheet.frame.columns)}")
    return found


def logs_from_sheet(sheet: Sheet, schema: Schema, ends: Ends | None, reward_of: turns.RewardOf | None = None) -> Logs:
    if schema.seats:
        with sheet.locating():
            sheet = turns.as_simultaneous(sheet, schema, reward_of)
    elif reward_of:
        raise InputError("reward_of is for logs with a row per move, in the columns player and action.")
    sheet, ids, lengths, arrival = episodes.by_episode(sheet)
    with sheet.locating():
        last_rows = np.cumsum(lengths) - 1
        continues = np.ones(sheet.frame.height, dtype=bool)
        continues[last_rows] = False
        episodes.check_steps(sheet, lengths)
        terminated = episodes.terminated(sheet, continues, ends)
        obs = schema.read_obs(sheet)
        played = np.zeros((len(obs), 2), dtype=np.int64)
        for player in range(0 if schema.controls else schema.players):
            column = f"action_{player + 1}"
            played[:, player] = label_codes(sheet.labels(column), schema.actions[player], column, "action")
        first, second = (sheet.numbers(name) if name in sheet else None for name in ("prob_1", "prob_2"))
        controls = np.column_stack([sheet.numbers(name) for name in schema.controls]) if schema.controls else None
        logs = Logs(
            schema,
            ids,
            lengths,
            terminated,
            _last_obs(sheet, schema, obs, continues),
            obs,
            played,
            sheet.numbers("reward"),
            (first, second),
            *_masks(sheet, schema, last_rows),
            controls,
            *episodes.groups_and_weights(sheet, continues),
            arrival,
            label_columns(sheet),
            _symmetries(sheet),
        )
        unused, doubts = judge_unused(sheet, logs)
    renamed = [f"{name} is {header}" for name, header in sheet.headers.items() if plain_name(header) != name]
    remarks = [*sheet.remarks, *renamed, *[f"not used: {', '.join(unused)}"] * bool(unused)]
    return replace(logs, remarks=tuple(remarks), doubts=tuple(doubts))


def _symmetries(sheet: Sheet) -> tuple[str, ...]:
    cells: Iterable[str] = sheet.text(SYMMETRIES).drop_nulls().unique().sort() if SYMMETRIES in sheet else []
    return tuple(dict.fromkeys(text.strip() for cell in cells for text in cell.split(";") if text.strip()))


def infer_schema(
    sheet: Sheet,
    categorical: Iterable[str],
    declared: Sequence[Sequence[Label] | None],
    first_player: Label | None = None,
) -> Schema:
    for near_miss in ("obs", "observation", "state"):
        if near_miss in sheet and not any(name.startswith("obs_") for name in sheet.frame.columns):
            raise InputError(
                f"{sheet.source}: only obs_* columns are read as the state, and there are none. If {near_miss!r} "
                f"holds it, map it with --column obs_state={near_miss}; if not, remove that column."
            )
    names = [name for name in sheet.frame.columns if name.startswith("obs_")]
    forced = set(_columns_named(sheet, categorical))
    for name in forced - set(names):
        raise InputError(f"{sheet.source} has no observation column {name!r}.{suggest(name, names)}")
    features = tuple(
        category_feature(sheet, n) if n in forced or sheet.is_text(n) or needs_exact_labels(sheet, n) else Feature(n)
        for n in names
    )
    for feature in features:
        if feature.categories and feature.name not in forced:
            _refuse_respellings(sheet, feature.name, f"pass --categorical {feature.name}")
    first, second = [*declared, None, None][:2]
    if turns.by_moves(sheet):
        moves = _action_labels(sheet, "", first)
        return Schema(features, (moves, moves), seats=turns.seat_labels(sheet, first_player))
    if first_player is not None:
        raise InputError("first_player is for logs with a row per move, in the columns player and action.")
    controls = tuple(name for name in sheet.frame.columns if name.startswith("action_1_") and "action_1" not in sheet)
    if "action_2" not in sheet:
        for name in sheet.frame.columns:
            if name in ("prob_2", "legal_2", "action2") or name.startswith("action_2_"):
                raise InputError(
                    f"{sheet.source} has {name} but no column 'action_2'. Map it with --column action_2=NAME."
                )
    elif controls:
        raise InputError(f"{sheet.source}: continuous actions are supported in one-player logs only.")
    return Schema(
        features,
        (
            NO_CHOICE if controls else _action_labels(sheet, "_1", first),
            _action_labels(sheet, "_2", second) if "action_2" in sheet else NO_CHOICE,
        ),
        2 if "action_2" in sheet else 1,
        controls,
    )


def _action_labels(sheet: Sheet, suffix: str, declared: Sequence[Label] | None) -> tuple[Label, ...]:
    if declared is not None:
        return tuple(map(as_label, declared))
    column = f"action{suffix}"
    played = sheet.labels(column)
    continuous = f"For a continuous action, name the column {column}_0."
    fractional = played.str.contains(r"^-?\d*[.,]\d+(e-?\d+)?$")
    refuse_first(fractional, column, f"{{}} is neither a whole number nor a label. {continuous}", played)
    distinct = played.unique()
    check_limit(len(distinct), MAX_ACTIONS, f"actions in {column}", continuous)
    remedy = f"list the actions with --actions-{suffix[1:] or 1}"
    _refuse_respellings(sheet, column, remedy)
    problem = f"{{}} marks a missing value. Fill it in or remove the episode; if it is an action, {remedy}."
    refuse_first(played.is_in(distinct.filter(distinct.str.contains(MISSING)).implode()), column, problem, played)
    labels = [as_label(label) for label in distinct]
    for name in (f"legal{suffix}", f"next_legal{suffix}"):
        if name in sheet:
            labels += [label for listed in legal_lists(sheet, name)[0] for label in listed]
    return sorted_labels(labels)


def _refuse_respellings(sheet: Sheet, column: str, remedy: str) -> None:
    """Rock beside rock is far more often a slip than a second label. Single letters, such as K and k, may differ."""
    labels = sheet.labels(column)
    spellings = labels.value_counts(name="(rows)").sort("(rows)", labels.name, descending=True)[labels.name]
    plain = spellings.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    variants = spellings.filter(~plain.is_first_distinct() & (plain.str.len_chars() > 1))
    problem = f"{{}} is spelt differently in other rows. Use one spelling or, if they are two labels, {remedy}."
    refuse_first(labels.is_in(variants.implode()), column, problem, labels)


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
