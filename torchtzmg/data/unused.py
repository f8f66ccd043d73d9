"""Columns that are not read. Most change nothing; one that would change the answer must not pass in silence."""

import re

import numpy as np
import polars as pl

from torchtzmg.data.dependence import codes, depends, explained, neighbourhoods
from torchtzmg.data.episodes import GROUP, WEIGHT
from torchtzmg.data.logs import Logs
from torchtzmg.data.sheet import Sheet, refuse_first
from torchtzmg.errors import InputError

_READ = re.compile(
    r"episode|step|reward|terminated|truncated|(action|prob|(next_)?legal)_[12]|(next_)?obs_.*|action_1_.*"
)
_OTHER_REWARD = re.compile(r"(reward_?p?[12]|(p[12]|player_?[12]|opp|opponent)_reward)")
_AFTERWARD = re.compile(r"next_|return|result|winner|outcome|final|total|after|reward|prob")
_GROUPING = re.compile(r"player|team|match|group|user|subject|session|season|date|day|weight|id$")
_MOST_COLUMNS, _MOST_ROWS = 64, 100_000
_FEW_LEVELS, _MOST_LABELS, _BINS = 12, 200, 4
_ERRORS, _LEAST_SHARE = 6.0, 0.01  # an effect's standard errors, and its share of the rewards' variance
_DETERMINED, _PROXY = 0.97, 0.2  # shares of variance


def judge_unused(sheet: Sheet, logs: Logs) -> tuple[list[str], list[str]]:
    """The headers of the unused columns, and the doubts that they raise.

    Where the logs lack what such a column seems to hold, a state or a second player, they are refused.
    """
    names = [name for name in sheet.frame.columns if not _READ.fullmatch(name) and name not in (GROUP, WEIGHT)]
    names = [name for name in names if sheet.column(name).null_count() < len(logs)]
    scalars = [name for name in names if not sheet.column(name).dtype.is_nested()][:_MOST_COLUMNS]
    for name in scalars:
        _refuse_general_sum(sheet, logs, name)
        _refuse_disorder(sheet, logs, name)
    levels = {name: own for name in scalars if (own := _levels(sheet, logs, name)) is not None}
    doubts = []
    for together in _matter(sheet, logs, levels) if levels and logs.controls is None else ():
        shown = [sheet.headers.get(name, name) for name in together]
        problem = f"The rewards depend on {' and '.join(map(repr, shown))}, which is not read."
        remedy = f"If the players saw it, map it with --column obs_{together[0]}={shown[0]}. "
        remedy += f"If it is player 2's action, with --column action_2={shown[0]}. " * (logs.schema.players == 1)
        remedy += f"If it ties episodes together, pass --group {shown[0]}. Otherwise pass --ignore {shown[0]}."
        lacking = not logs.schema.features or _may_be_opponent(sheet, logs, together[0])
        if lacking and not _GROUPING.search(together[0].replace("player_2", "")):
            raise InputError(f"{sheet.source}: {problem} {remedy}")
        doubts.append(f"{problem} {remedy}")
    return [sheet.headers.get(name, name) for name in names], doubts


def _numbers(sheet: Sheet, name: str) -> np.ndarray | None:
    """None unless every cell is a finite number."""
    try:
        return sheet.numbers(name)
    except InputError:
        return None


def _refuse_general_sum(sheet: Sheet, logs: Logs, name: str) -> None:
    other = _numbers(sheet, name) if _OTHER_REWARD.fullmatch(name) else None
    if other is None or np.array_equal(other, logs.reward):
        return
    total, rounding = logs.reward + other, 1e-3 * np.ptp(logs.reward) + 1e-6 * np.abs(logs.reward).max()
    by_game = logs.per_episode(total)[logs.terminated]
    if not len(by_game) or np.ptp(by_game) > rounding:
        problem = (
            "the two players' rewards sum to {} here, and not to one constant, so the game is not zero-sum. "
            "Give half their difference as the reward, or pass --ignore for this column."
        )
        refuse_first(np.abs(total - np.median(total)) > rounding, name, problem, total)


def _refuse_disorder(sheet: Sheet, logs: Logs, name: str) -> None:
    """A column that counts each episode's rows, though neither up nor down, is the order that the rows have lost."""
    values = _numbers(sheet, name) if "step" not in sheet and (logs.lengths > 2).sum() >= _FEW_LEVELS else None
    if values is not None and np.array_equal(values[np.lexsort((values, logs.episode))] - values.min(), logs.step):
        jumps = (np.abs(np.diff(values, prepend=0)) != 1) & (logs.step > 0)
        problem = f"the rows are not in this order. If it is the step, map it with --column step={name}."
        refuse_first(jumps, name, problem)


def _may_be_opponent(sheet: Sheet, logs: Logs, name: str) -> bool:
    own = {label for label in logs.schema.actions[0] if isinstance(label, str)}
    alike = (
        bool(re.search("action|move|opp", name)) or len(own & set(sheet.labels(name, required=False).head(1000))) > 1
    )
    return logs.schema.players == 1 and alike


def _levels(sheet: Sheet, logs: Logs, name: str) -> np.ndarray | None:
    """A few classes of a column. None for a constant, an id, a clock, free text, or what is known only afterward."""
    if _AFTERWARD.search(name) or sheet.column(name).dtype in (pl.Object, pl.Binary):
        return None
    numbers = _numbers(sheet, name)
    level = codes(sheet.text(name).fill_null("").rank("dense").to_numpy() if numbers is None else numbers)
    count = level.max() + 1
    if count < 2 or (count > _FEW_LEVELS and (np.diff(level) >= 0).all()) or (numbers is None and count > _MOST_LABELS):
        return None
    if _is_outcome(logs, level, numbers) and not _may_be_opponent(sheet, logs, name):
        return None
    return level if numbers is None or count <= _FEW_LEVELS else level * _BINS // count


def _is_outcome(logs: Logs, level: np.ndarray, numbers: np.ndarray | None) -> bool:
    """Whether it restates the row's reward or ending, the game's result, or a running score."""
    ended = logs.following(np.zeros(len(logs)), logs.terminated)
    result = np.sign(logs.returns())[logs.episode]
    paid = codes(logs.reward if len(np.unique(logs.reward)) <= _FEW_LEVELS else np.sign(logs.reward), ended)
    restated = [explained(level, paid), explained(level, codes(result))]
    if level.max() < _FEW_LEVELS:
        restated += [explained(logs.reward, level), explained(result, level)]
    if numbers is not None:
        gained = np.where(logs.step > 0, np.diff(numbers, prepend=0), numbers)
        restated += [explained(gained, paid), *(_squared_correlation(own, logs.reward) for own in (numbers, gained))]
    return max(restated) > _DETERMINED


def _squared_correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1] ** 2) if np.ptp(first) and np.ptp(second) else 0.0


def _matter(sheet: Sheet, logs: Logs, levels: dict[str, np.ndarray]) -> list[list[str]]:
    """The columns that change which action is best, each alone or else all together.

    With no state to stand in for it, one that only shifts the reward matters too, if it may be steered or confound.
    """
    rows = slice(_MOST_ROWS)
    place, exact = neighbourhoods(logs.obs[rows])
    reward, cell = logs.reward[rows], codes(place, *logs.actions[rows].T)

    def stands_out(values: np.ndarray, given: list[np.ndarray], within: np.ndarray) -> bool:
        return depends(values, given, [within], _ERRORS, _LEAST_SHARE)

    def matters(name: str, level: np.ndarray) -> bool:
        if not exact and explained(level, place) > _PROXY:  # it may only refine a state that is read
            return False
        here, split = codes(place, level), codes(cell, level)
        if stands_out(reward, [cell, here], split):
            return True
        lasts = explained(level, logs.episode[rows]) > _DETERMINED
        heeded = logs.probs[0] is None and stands_out(
            1.0 * (logs.actions[rows, 0] == logs.actions[0, 0]), [place], here
        )
        shifting = _may_be_opponent(sheet, logs, name) or (not logs.schema.features and (heeded or not lasts))
        return shifting and stands_out(reward, [cell], here)

    alone = [[name] for name, level in levels.items() if matters(name, level[rows])]
    if alone or len(levels) < 2:
        return alone
    return [list(levels)] * matters(next(iter(levels)), codes(*(level[rows] for level in levels.values())))
