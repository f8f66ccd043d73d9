"""Columns that are not read. Most change nothing; one that would change the answer must not pass in silence."""

import re
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import polars as pl

from torchtzmg.data.dependence import Evidence, codes, depends, explained, neighbourhoods
from torchtzmg.data.episodes import GROUP, SYMMETRIES, WEIGHT
from torchtzmg.data.logs import Logs
from torchtzmg.data.misnamed import numbers_in, refuse_misnamed
from torchtzmg.data.sheet import Sheet, plain_name, unpacked
from torchtzmg.errors import InputError

IGNORED = "(ignored) "  # put before the name of a column that the user left out
_READ = re.compile(
    r"episode|step|reward|terminated|truncated|(action|prob|(next_)?legal)_[12]|(next_)?obs_.*|action_1_.*"
)
# Names never raise a doubt or clear one alone. They settle what the data leave open.
_AFTERWARD = re.compile(r"next_|return|result|win|won|outcome|final|total|after|reward|payoff|prob|goal|score")
_OPPONENT = re.compile(r"action|move|opp|rival|enemy|their|defend|keeper|(p|player_?)2|_b$")
_GROUPING = re.compile(r"player(?!_?2)|team(?!_b)|match|group|user|subject|session|season|date|day|(^|_)id$")
_MOST_COLUMNS, _MOST_PAIRED, _MOST_ROWS = 64, 10, 50_000
_LEAST_TICKS = 64  # distinct values, for a rising column to be a clock
_FEW_LEVELS, _ROWS_PER_LEVEL, _BINS = 12, 8, 4
_EFFECT, _HINT = Evidence(errors=6.0, share=0.01), Evidence(errors=3.0, share=0.0)
_DETERMINED, _PROXY = 0.97, 0.2  # shares of variance


@dataclass(frozen=True)
class _Column:
    name: str
    level: np.ndarray  # each row's rank among the distinct values
    numbers: np.ndarray | None

    @property
    def splits(self) -> list[np.ndarray]:
        """Coarse, then fine. There is none for free text."""
        count = self.level.max() + 1
        binned = [self.level * _BINS // count] * bool(self.numbers is not None and count > _FEW_LEVELS)
        return binned + [self.level] * bool(count <= max(_FEW_LEVELS, len(self.level) / _ROWS_PER_LEVEL))


def _unread(sheet: Sheet) -> list[str]:
    names = (name for name in sheet.frame.columns if not _READ.fullmatch(name) and name not in (WEIGHT, SYMMETRIES))
    return [name for name in names if sheet.column(name).null_count() < sheet.frame.height]


def label_columns(sheet: Sheet) -> pl.DataFrame | None:
    """The unread columns that could name a player or a team, and the group under the user's header."""
    found = {}
    for name in _unread(sheet)[:_MOST_COLUMNS]:
        column = sheet.column(name)
        if not column.dtype.is_nested() and not (column.dtype.is_float() and (column.fill_nan(None) % 1 > 0).any()):
            header = plain_name(sheet.headers.get(name, name)) if name == GROUP else name.removeprefix(IGNORED)
            found[header] = column if column.dtype.is_integer() else sheet.labels(name, required=False)
    return pl.DataFrame(found) if found else None


def judge_unused(sheet: Sheet, logs: Logs) -> tuple[list[str], list[str]]:
    """The headers of the unused columns, and the doubts that they raise.

    Where the logs lack what such a column seems to hold, a state or a second player, they are refused.
    """
    names = [name for name in _unread(sheet) if not name.startswith(IGNORED) and name != GROUP]
    for name in names:
        refuse_misnamed(sheet, logs, name)
    if names and len(logs) > _MOST_ROWS:  # episodes from all over the logs, and the start of a very long one
        some = np.arange(logs.n_episodes) % -(-len(logs) // _MOST_ROWS) == 0
        sheet, logs = (
            sheet.take(np.flatnonzero(some[logs.episode] & (logs.step < _MOST_ROWS))),
            logs.select(some, _MOST_ROWS),
        )
    doubts = []
    for together in _Tests(logs, _columns(sheet, names)).matter() if names and logs.controls is None else ():
        name, shown = together[0].name, [sheet.headers.get(column.name, column.name) for column in together]
        choices = [f"If the players saw it before moving, map it with --column obs_{name}={shown[0]}."]
        choices += [f"If it is player 2's action, with --column action_2={shown[0]}."] * (logs.schema.players == 1)
        choices += [f"If it ties episodes together, pass --group {shown[0]}; if it weighs them, --weight {shown[0]}."]
        problem = f"The rewards depend on {' and '.join(map(repr, shown))}, which is not read."
        doubts.append(" ".join([problem, *choices, f"Otherwise pass --ignore {shown[0]}."]))
        lacking = not logs.schema.features or (logs.schema.players == 1 and _OPPONENT.search(name))
        if lacking and not (_GROUPING.search(name) or "weight" in name):
            raise InputError(f"{sheet.source}: {doubts[-1]}")
    return [sheet.headers.get(name, name) for name in names], doubts


def _columns(sheet: Sheet, names: list[str]) -> list[_Column]:
    """Those that vary, without clocks and row numbers, whose effect is drift."""
    parts, columns = list[pl.Series](), []
    for name in names[:_MOST_COLUMNS]:
        try:
            parts += unpacked(sheet.column(name))[:_MOST_COLUMNS]
        except InputError:  # lists of unequal length
            continue
    for part in parts[:_MOST_COLUMNS]:
        own = Sheet(part.to_frame(), sheet.source, unusual_marks=sheet.unusual_marks)
        numbers = numbers_in(own, part.name)
        level = codes(own.text(part.name).fill_null("").rank("dense").to_numpy() if numbers is None else numbers)
        orders = level, level if sheet.lines is None else level[np.argsort(sheet.lines, kind="stable")]
        clock = level.max() >= _LEAST_TICKS and any((np.diff(order) >= 0).all() for order in orders)
        if level.any() and not clock:
            columns.append(_Column(part.name, level, None if numbers is None else np.nan_to_num(numbers)))
    return [column for column in columns if column.splits]


class _Tests:
    def __init__(self, logs: Logs, columns: list[_Column]) -> None:
        self._logs, self._columns = logs, columns
        self._place, self._exact = neighbourhoods(logs.obs)
        self._block = np.arange(len(logs)) if self._exact else logs.episode  # a neighbourhood hides lasting differences
        self._cell = codes(self._place, *logs.actions.T)

    def matter(self) -> list[list[_Column]]:
        """The columns that matter alone or, failing that, a pair that matters together."""
        parts = self._parts_of_reward()
        weights = [[own] for own in self._columns if "weight" in own.name and self._restates_result(own)]
        tested = [own for own in self._columns if own.name not in parts and not self._is_outcome(own)]
        # Where states do not recur, a column that follows them may only be refining what is read.
        tested = [own for own in tested if self._exact or explained(own.splits[0], self._place) < _PROXY]
        alone = weights + [[own] for own in tested if self._matters_alone(own)]
        pairs = (list(pair) for pair in combinations(tested[:_MOST_PAIRED], 2))
        together = (
            pair for pair in pairs if self._changes_best(self._logs.reward, codes(*(own.splits[0] for own in pair)))
        )
        return alone or [pair for pair in [next(together, None)] if pair]

    def _changes_best(self, reward: np.ndarray, split: np.ndarray) -> bool:
        """Whether it changes what one move earns beside another."""
        here, within = (codes(own, split) for own in (self._place, self._cell))
        return depends(reward, [self._cell, here], [within], self._block, _EFFECT)

    def _shifts(self, values: np.ndarray, given: np.ndarray, split: np.ndarray) -> bool:
        on = [split, codes(given, split)]
        return depends(values, [given], on, self._block, _EFFECT)

    def _goes_with_actions(self, column: _Column) -> bool:
        actions = self._logs.actions
        on = [codes(*actions.T), *actions.T, self._cell]
        return depends(1.0 * column.splits[0], [self._place], on, np.arange(len(actions)), _HINT)

    def _matters_alone(self, column: _Column) -> bool:
        logs, tied = self._logs, self._goes_with_actions(column)
        following = logs.following(logs.reward, np.array(0.0))
        if any(
            self._changes_best(own, split) for own in (logs.reward, following)[: 2 - tied] for split in column.splits
        ):
            return True
        # One that only shifts the reward matters if it is an opponent, is steered, confounds, or ties games together.
        lasts = explained(column.level, logs.episode) > _DETERMINED
        opponent = logs.schema.players == 1 and bool(_OPPONENT.search(column.name))
        steered, confounds = not (lasts or logs.schema.features), tied and lasts and logs.probs[0] is None
        ties = lasts and logs.group is None and bool(_GROUPING.search(column.name))
        suspect = opponent or steered or confounds or ties
        return suspect and any(self._shifts(logs.reward, self._cell, split) for split in column.splits)

    def _restates_result(self, column: _Column) -> bool:
        """Whether it follows from the row's reward or the game's result, or gives one of those away."""
        logs = self._logs
        paid = codes(logs.reward if len(np.unique(logs.reward)) <= _FEW_LEVELS else np.sign(logs.reward))
        result = np.sign(logs.returns())[logs.episode]
        shares = [explained(column.level, paid), explained(column.level, codes(result))]
        if column.level.max() < _FEW_LEVELS:
            shares += [explained(logs.reward, column.level), explained(result, column.level)]
        return max(shares) > _DETERMINED

    def _is_outcome(self, column: _Column) -> bool:
        """Whether it is known only after the move. What the players saw before does not depend on their actions."""
        logs, named, restates = self._logs, bool(_AFTERWARD.search(column.name)), self._restates_result(column)
        if logs.schema.players == 1 and _OPPONENT.search(column.name) and not named:
            return False
        if logs.lengths.max() > 1:
            ended = codes(logs.following(np.zeros(len(logs)), np.ones(logs.n_episodes) + logs.terminated))
            if restates or explained(column.level, ended) > _DETERMINED or self._is_running_score(column):
                return True
        return (named or restates) and self._goes_with_actions(column)

    def _is_running_score(self, column: _Column) -> bool:
        if column.numbers is None:
            return False
        logs = self._logs
        gained = np.where(logs.step > 0, np.diff(column.numbers, prepend=0), column.numbers)
        return max(explained(gained, codes(np.sign(logs.reward))), _linear_share(logs.reward, [gained])) > _DETERMINED

    def _parts_of_reward(self) -> list[str]:
        """The columns of amounts, if the reward is a sum of those, as of revenue and cost."""
        amounts = {
            own.name: own.numbers for own in self._columns if own.numbers is not None and own.level.max() >= _FEW_LEVELS
        }
        return list(amounts) * (_linear_share(self._logs.reward, list(amounts.values())) > _DETERMINED)


def _linear_share(values: np.ndarray, columns: list[np.ndarray]) -> float:
    """The share of the variance that a linear fit explains."""
    if not columns or not np.ptp(values):
        return 0.0
    inputs = np.column_stack([np.ones(len(values)), *((own - own.mean()) / (own.std() or 1) for own in columns)])
    left = values - inputs @ np.linalg.lstsq(inputs, values)[0]
    return float(1 - left.var() / values.var())
