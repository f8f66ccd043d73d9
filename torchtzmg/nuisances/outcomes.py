"""Logged transitions as a small set of outcomes: how the observation changed, or how the game ended."""

from dataclasses import dataclass
from itertools import combinations, islice

import numpy as np

from torchtzmg.data.sample import Sample
from torchtzmg.data.schema import Label, Schema
from torchtzmg.data.states import States, find_keys, row_keys

_MOST_ENDINGS = 32
_MOST_PAIRS = 24
_MOST_LEVELS = 512
_MOST_JOINT_OUTCOMES = 256
_MOST_PREDICTIONS = 60_000_000  # legal cells times outcomes
_NEAR = 3  # differences beyond this count as "far"


def are_amounts(labels: tuple[Label, ...]) -> bool:
    """A few numbered actions are usually names. Many may be amounts, such as bids."""
    return len(labels) > 5 and all(isinstance(label, int) for label in labels)


@dataclass(frozen=True)
class Coordinates:
    """States as whole numbers: each column's rank among its values, with one-hot groups read as one column."""

    values: np.ndarray
    ordered: np.ndarray  # per column; False for categories
    sources: list[slice]  # per column: which of `States.rows` it stands for

    @classmethod
    def of(cls, states: States) -> "Coordinates":
        rows, columns, ordered, column = states.rows, [np.zeros(len(states), dtype=int)], [False], 0
        sources = [slice(0)]
        categorical = np.pad(states.schema.categorical, (0, 1))
        flag = ((rows == 0) | (rows == 1)).all(0) & ~categorical[: rows.shape[1]]
        while column < rows.shape[1]:
            width = _one_hot_width(rows, flag, column)
            raw = rows[:, column : column + width].argmax(1) if width > 1 else rows[:, column]
            levels, rank = np.unique(raw, return_inverse=True)
            if len(levels) > 1:
                columns.append(rank)
                ordered.append(not categorical[column])
                sources.append(slice(column, column + width))
            column += width
        varying = slice(len(columns) > 1, None)
        return cls(np.column_stack(columns[varying]), np.array(ordered[varying]), sources[varying])

    def rows_of(self, values: np.ndarray, states: States) -> np.ndarray:
        """The inverse, for new combinations of the values that `states` showed."""
        rows = np.tile(states.rows[0], (len(values), 1))
        for known, wanted, source in zip(self.values.T, values.T, self.sources, strict=True):
            rows[:, source] = states.rows[np.unique(known, return_index=True)[1][wanted], source]
        return rows

    def amount_contrasts(self, schema: Schema) -> np.ndarray:
        """`[columns + 2, k]`: differences worth knowing between amounts played, such as bids, and like columns."""
        amounts = [are_amounts(labels) for labels in schema.actions]
        sizes, usable = np.append(self.values.max(0) + 1, schema.n_actions), np.append(self.ordered, amounts)
        pairs = combinations(np.flatnonzero(usable), 2)
        alike = [(i, j) for i, j in pairs if j >= len(self.ordered) and abs(sizes[i] - sizes[j]) <= 1][-_MOST_PAIRS:]
        unit = np.eye(len(sizes))
        return np.array([unit[i] - unit[j] for i, j in alike]).reshape(-1, len(sizes)).T

    def features(self) -> list[np.ndarray]:
        """Groups of network inputs: one per column, and one per pair of like columns for how they compare."""
        sizes, groups = self.values.max(0) + 1, []
        for values, size, ordered in zip(self.values.T, sizes, self.ordered, strict=True):
            levels = min(size, _MOST_LEVELS)
            one_hot = np.eye(levels, dtype=np.float32)[values * levels // size]
            groups.append(np.column_stack([one_hot, (values - values.mean()) / values.std()]) if ordered else one_hot)
        comparable = np.flatnonzero(self.ordered & (sizes > 2))
        alike = ((i, j) for i, j in combinations(comparable, 2) if sizes[i] == sizes[j])
        for i, j in islice(alike, _MOST_PAIRS):
            groups.append(np.eye(2 * _NEAR + 1)[(self.values[:, i] - self.values[:, j]).clip(-_NEAR, _NEAR) + _NEAR])
        return groups


def _one_hot_width(rows: np.ndarray, flag: np.ndarray, start: int) -> int:
    """How many columns from `start` have exactly one 1 between them in every row; 1 if none do."""
    total = np.zeros(len(rows))
    for column in range(start, rows.shape[1]):
        total += rows[:, column]
        if not flag[column] or total.max() > 1:
            break
        if total.min() == 1:
            return column + 1 - start
    return 1


@dataclass(frozen=True)
class Outcomes:
    coordinates: Coordinates
    changes: np.ndarray  # the first outcomes: a shift of each ordered column, a new value of each category
    ending_rewards: np.ndarray  # the other outcomes
    of_row: np.ndarray  # 0 for a row that is not usable

    @classmethod
    def of(cls, sample: Sample) -> "Outcomes":
        coordinates, on = Coordinates.of(sample.states), sample.next_state >= 0
        change = coordinates.values[sample.next_state[on]] - coordinates.values[sample.state[on]] * coordinates.ordered
        _, first, which = np.unique(row_keys(change), return_index=True, return_inverse=True)
        reward = sample.logs.reward[sample.ended]
        levels, level = np.unique(reward, return_inverse=True)
        if len(levels) > _MOST_ENDINGS:
            edges = np.quantile(reward, np.linspace(0, 1, _MOST_ENDINGS + 1)[1:-1])
            level = np.unique(np.searchsorted(edges, reward), return_inverse=True)[1]
        of_row = np.zeros(len(on), dtype=np.int64)
        of_row[on], of_row[sample.ended] = which, len(first) + level
        return cls(coordinates, change[first], np.bincount(level, reward) / np.bincount(level), of_row)

    def __len__(self) -> int:
        return len(self.changes) + len(self.ending_rewards)

    def affordable(self, states: States) -> bool:
        return len(self) <= 4096 and len(self) * max(states.legal_pairs.sum(), 8 * len(states)) <= _MOST_PREDICTIONS

    def successors(self) -> np.ndarray:
        """`[S, changes]`: the logged state that each change leads to, or -1."""
        values = self.coordinates.values
        keys, kept = row_keys(values), values * self.coordinates.ordered
        blocks = np.array_split(kept, 1 + kept.size * len(self.changes) // 2_000_000)
        return np.vstack([find_keys(row_keys(block[:, None] + self.changes), keys) for block in blocks])

    def neighbours(self, most: int) -> np.ndarray:
        """Coordinates of unlogged states that a logged change could reach from a logged state, likeliest first."""
        values = self.coordinates.values
        state, change = np.nonzero(self.successors() < 0)
        reached = values[state] * self.coordinates.ordered + self.changes[change]
        inside = ((reached >= 0) & (reached <= values.max(0))).all(1)
        _, first, which = np.unique(row_keys(reached[inside]), return_index=True, return_inverse=True)
        support = np.bincount(which, np.bincount(self.of_row)[change[inside]])
        return reached[inside][first[np.argsort(-support, kind="stable")[:most]]]

    def factors(self) -> np.ndarray:
        """`[factors, outcomes]`. An outcome's logit sums one per column's change, and one of its own."""
        endings = len(self.ending_rewards)
        per_column = [np.pad(np.unique(column)[:, None] == column, ((0, 0), (0, endings))) for column in self.changes.T]
        own = np.eye(len(self)) if len(self) <= _MOST_JOINT_OUTCOMES else np.eye(endings, len(self), len(self.changes))
        return np.vstack([*per_column, own])


def with_neighbours(sample: Sample) -> Sample:
    """Add states that the logs came close to. A best response goes there, so a model has to as well."""
    most = len(sample.states) + max(len(sample.states), 1000)
    return _one_step_further(_one_step_further(sample, most), most) if sample.states_recur else sample


def _one_step_further(sample: Sample, most: int) -> Sample:
    states = sample.states
    if not (outcomes := Outcomes.of(sample)).affordable(states):
        return sample
    room = _MOST_PREDICTIONS // (len(outcomes) * max(8, states.legal_pairs[0].size)) - len(states)
    added = outcomes.neighbours(int(np.clip(room, 0, most - len(states))))
    rows = outcomes.coordinates.rows_of(added, states)
    if states.masks is None:
        return sample.with_states(rows, None)
    first, second = (_inferred_masks(outcomes.coordinates.values, mask, added) for mask in states.masks)
    playable = first.any(1) & second.any(1)
    return sample.with_states(rows[playable], (first[playable], second[playable]))


def _inferred_masks(known: np.ndarray, masks: np.ndarray, added: np.ndarray) -> np.ndarray:
    """What is legal in the added states, if one column decides each action in all logged ones. Otherwise nothing."""
    inferred, decided = np.zeros((len(added), masks.shape[1]), dtype=bool), np.zeros(masks.shape[1], dtype=bool)
    for column in np.argsort(known.max(0), kind="stable"):  # the column with the fewest values is the surest rule
        by_value = masks[np.unique(known[:, column], return_index=True)[1]]
        decides = (by_value[known[:, column]] == masks).all(0) & ~decided
        inferred[:, decides] = by_value[added[:, column]][:, decides]
        decided |= decides
    return inferred & decided.all()
