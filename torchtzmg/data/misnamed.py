"""Unread columns whose names and contents say that they are one of ours: an order, a cut-off, or the other reward."""

import re

import numpy as np

from torchtzmg.data.logs import Logs
from torchtzmg.data.sheet import Sheet, plain_name, refuse_first
from torchtzmg.errors import InputError

_SEAT = re.compile(r"(^|_)(player_?|p|team_)?([012ab]|opp|opponent|rival|home|away)(_|$)|(?<=[a-z])[12]$")
_FIRST_SEAT = re.compile(r"[01a]$|^p1_|home")
_ORDER = re.compile(r"(^|_)(t|turn|round|time|timestep|step|ply|move|frame|index|seq|tick)s?(_|$)")
_ENDINGS = {
    "truncated": r"time_?out|time_?limit|trunc|cut_?off",
    "terminated": r"terminal|termination|game_?over|^done|^ended",
}
_LEAST_GAMES = 12


def numbers_in(sheet: Sheet, name: str) -> np.ndarray | None:
    """NaN where blank; None for a column of anything but numbers."""
    try:
        return sheet.numbers(name, required=False)
    except InputError:
        return None


def refuse_misnamed(sheet: Sheet, logs: Logs, name: str) -> None:
    telling = any(re.search(pattern, name) for pattern in (_SEAT.pattern, _ORDER.pattern, *_ENDINGS.values()))
    values = numbers_in(sheet, name) if telling else None
    if values is not None and not np.isnan(values).any():
        _refuse_general_sum(sheet, logs, name, values)
        _refuse_disorder(sheet, logs, name, values)
        _refuse_other_endings(sheet, logs, name, values)


def _refuse_general_sum(sheet: Sheet, logs: Logs, name: str, other: np.ndarray) -> None:
    stem, own_stem = (_SEAT.sub("", each) for each in (name, plain_name(sheet.headers.get("reward", "reward"))))
    if logs.schema.players == 1 or stem == name or stem not in (own_stem, "reward"):
        return
    if _FIRST_SEAT.search(name) and np.array_equal(other, logs.reward):
        return
    total, rounding = logs.reward + other, 1e-3 * np.ptp(logs.reward) + 1e-6 * np.abs(logs.reward).max()
    by_game = logs.per_episode(total)[logs.terminated]
    if not len(by_game) or np.ptp(by_game) > rounding:
        problem = (
            "the two players' rewards sum to {} here, and not to one constant, so the game is not zero-sum. "
            "Give half their difference as the reward, or pass --ignore for this column."
        )
        refuse_first(np.abs(total - np.median(total)) > rounding, name, problem, total)


def _refuse_disorder(sheet: Sheet, logs: Logs, name: str, values: np.ndarray) -> None:
    """A column that counts each episode's rows, though neither up nor down, is the order that the rows have lost."""
    if "step" in sheet or not _ORDER.search(name) or (logs.lengths > 2).sum() < _LEAST_GAMES:
        return
    if np.array_equal(values[np.lexsort((values, logs.episode))] - values.min(), logs.step):
        jumps = (np.abs(np.diff(values, prepend=0)) != 1) & (logs.step > 0)
        refuse_first(
            jumps, name, f"the rows are not in this order. If it is the step, map it with --column step={name}."
        )


def _refuse_other_endings(sheet: Sheet, logs: Logs, name: str, values: np.ndarray) -> None:
    """A flag that tells some last rows from others, where --ends took them all alike."""
    at_end = values[logs.last_rows]
    if "terminated" in sheet or values.sum() != at_end.sum() or set(at_end) != {0, 1}:
        return
    for ours, pattern in _ENDINGS.items():
        if re.search(pattern, name) and ours not in sheet:
            problem = f"some episodes end with this flag and some without. Map it with --column {ours}={name}."
            refuse_first(values > 0, name, f"{problem} Otherwise pass --ignore {name}.")
