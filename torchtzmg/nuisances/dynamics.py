"""Models of the game, one per fold: counts, blended with a prior for cells that have few or none."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from torchtzmg import threads
from torchtzmg.data.dependence import thinned
from torchtzmg.data.sample import Sample
from torchtzmg.data.schema import Pair
from torchtzmg.exact.tables import Table, Views, seated

# How many rows a prior may be worth. The first leaves counts alone wherever there are any.
_PRIOR_ROWS = np.array([1e-20, 0.1, 0.3, 1, 3, 10, 30, 100, 1e3, 1e4, 1e5])
_RANDOM_PROBES, _JUDGED_ROWS = 6, 300_000
_ROUNDING = 1e-9
_PROBE_DISCOUNT, _PROBE_TOLERANCE = 0.98, 1e-2
_RARE, _ENOUGH_RARE = 2, 30  # rows in a cell whose errors show how well cells are guessed, and how many it takes


@dataclass(frozen=True)
class Prior:
    """What one fold expects of every cell before counting its rows."""

    transitions: sparse.csr_array
    reward: np.ndarray


@dataclass(frozen=True)
class Counts:
    rows: np.ndarray
    transitions: sparse.csr_array
    reward: np.ndarray

    @classmethod
    def of(cls, sample: Sample, chosen: np.ndarray | bool = True) -> Counts:
        used, size = sample.evidence * chosen, sample.n_cells
        on = (used > 0) & (sample.next_state >= 0)
        place = sample.cell[on].astype(np.int32), sample.next_state[on].astype(np.int32)  # half the room in every table
        moves = sparse.csr_array((used[on], place), (size, len(sample.states)))
        return cls(
            np.bincount(sample.cell, used, size), moves, np.bincount(sample.cell, used * sample.logs.reward, size)
        )

    @classmethod
    def by_fold(cls, sample: Sample, chosen: np.ndarray | bool = True) -> list[Counts]:
        """What each fold may learn from."""
        return [cls.of(sample, chosen & (sample.fold != fold)) for fold in range(sample.n_folds)]

    def __add__(self, other: Counts) -> Counts:
        return Counts(self.rows + other.rows, self.transitions + other.transitions, self.reward + other.reward)

    def table(self, sample: Sample, prior: Prior | None = None, weights: tuple[float, float] = (1e-20, 1e-20)) -> Table:
        """Without a prior, an untried cell pays nothing and ends the game."""
        move_weight, reward_weight = weights
        moves, reward = self.transitions, self.reward
        if prior is not None:
            needed = np.where((self.rows > 0) & (move_weight < 1e-10), 0.0, move_weight)
            moves = moves + sparse.diags_array(needed) @ prior.transitions
            reward = reward + reward_weight * prior.reward
        transitions = sparse.diags_array(1 / (self.rows + move_weight)) @ moves
        mean_reward = (reward / (self.rows + reward_weight)).reshape(sample.shape)
        return Table(sparse.csr_array(transitions), mean_reward, sample.start, sample.states.legal, sample.gamma)

    def state_average(self, sample: Sample) -> Prior:
        """The tabular prior: an untried pair of actions does what the state's other rows did."""
        states, pairs = len(sample.states), sample.states.cells_per_state
        membership = sparse.kron(sparse.eye_array(states), np.ones((1, pairs)), format="csr")
        averaging = sparse.diags_array(1 / (membership @ self.rows).clip(1e-300)) @ membership
        untried = sparse.diags_array(1.0 * ((self.rows == 0) & sample.states.legal_pairs.ravel())) @ membership.T
        return Prior(untried @ (averaging @ self.transitions), untried @ (averaging @ self.reward))


@dataclass(frozen=True)
class Dynamics:
    sample: Sample  # on the tables' states
    tables: list[Table]
    held_out_loss: float  # the squared error in what the next state is worth, over several standardised values
    prior_rows: float  # how many rows the network counts for; 0 for plain tables
    untried: np.ndarray  # the cells without a row, in the sample or in any other that was counted

    @cached_property
    def pooled(self) -> Table:
        transitions = sum(table.transitions for table in self.tables) / len(self.tables)
        reward = np.mean([table.reward for table in self.tables], axis=0)
        return replace(self.tables[0], transitions=transitions, reward=reward)

    def with_untried_at(self, worth: float) -> Table:
        """The pooled table, in which every untried move pays that much and ends the game."""
        transitions = sparse.diags_array(1.0 * ~self.untried.ravel()) @ self.pooled.transitions
        return replace(self.pooled, transitions=transitions, reward=np.where(self.untried, worth, self.pooled.reward))

    def seen_through(self, views: Views) -> Dynamics:
        return replace(self, tables=[replace(table, views=views) for table in self.tables])

    def held_out_errors(self, values: np.ndarray) -> Pair:
        """What each row was worth beyond its own fold's backup of the values; and every fold's backups."""
        backups = np.stack([table.backup(values) for table in self.tables])
        return self.sample.usable * (
            self.sample.targets(values) - self.sample.at_rows(backups, self.sample.cell)
        ), backups

    def standard_errors(self, values: np.ndarray, between_folds: bool = True) -> np.ndarray:
        """Of each cell's backup: the folds' jackknife plus, where states recur, the cell's held-out errors."""
        sample, (errors, backups) = self.sample, self.held_out_errors(values)
        squares, rows = errors**2, sample.cell_counts
        rare = sample.usable & (rows.ravel()[sample.cell] <= _RARE)
        guessing = squares[rare].mean() if rare.sum() >= _ENOUGH_RARE else np.ptp(sample.value_range) ** 2 / 4
        counted = (sample.by_cell(squares) + np.where(rows <= _RARE, guessing, squares.mean())) / (rows + 1) ** 2
        variance = between_folds * (sample.n_folds - 1) * backups.var(0) + counted * (
            sample.states_recur or not self.prior_rows
        )
        return np.where(sample.blind_spots, np.ptp(sample.value_range), np.sqrt(variance))


def blend(sample: Sample, counts: list[Counts], priors: list[Prior] | None) -> Dynamics:
    """How far to trust the priors over the counts is chosen by held-out error. Without any, the counts stand alone."""
    candidates = _PRIOR_ROWS if priors else _PRIOR_ROWS[:1]
    recur = sample.states_recur
    priors = priors or [fold.state_average(sample) for fold in counts]
    probes = _probes(sample, counts[0].table(sample, priors[0], (1.0, 1.0)))
    judged = thinned(np.flatnonzero(sample.usable), _JUDGED_ROWS)
    move_errors, reward_errors = errors = np.zeros((2, len(candidates), len(judged)))
    for fold, own in enumerate(zip(counts, priors, strict=True)):
        held_out = sample.fold[judged] == fold
        errors[..., held_out] = _held_out_errors(sample, judged[held_out], *own, probes, candidates)
    chosen = _most_trusting(move_errors, recur)
    weights = float(candidates[chosen]), float(candidates[_most_trusting(reward_errors, recur)])
    tables = threads.each(lambda own: own[0].table(sample, own[1], weights), zip(counts, priors, strict=True))
    untried = ~np.any([fold.rows > 0 for fold in counts], axis=0).reshape(sample.shape)
    return Dynamics(sample, tables, float(move_errors[chosen].mean()), round(weights[0], 3), untried)


def _probes(sample: Sample, table: Table) -> np.ndarray:
    """`[S, k]` values by which to judge a forecast of the next state: both players' best against uniform play, and
    random ones on the states that recur. Elsewhere, which of two near states is named does not matter.
    """
    table, uniform = replace(table, gamma=min(table.gamma, _PROBE_DISCOUNT)), sample.states.uniform()
    responses = (table.best_response(uniform[1 - player], player, _PROBE_TOLERANCE)[1] for player in (0, 1))
    values = [table.values(seated(own, uniform[1 - p], p), _PROBE_TOLERANCE) for p, own in enumerate(responses)]
    recurs = np.bincount(sample.state, sample.recurring, len(sample.states)) > 0
    random = np.random.default_rng(0).normal(size=(_RANDOM_PROBES, len(recurs))) * recurs
    return np.column_stack([*(own / (np.sqrt(np.mean(own**2)) or 1) for own in values), *random])


def _most_trusting(errors: np.ndarray, states_recur: bool) -> int:
    """The largest weight within two standard errors of the best. Noisy counts break ties that the game really has.

    Counts stand alone if they are best outright, but only where states recur: elsewhere that is a tie, or luck.
    """
    best = int(errors.sum(1).argmin())
    excesses, slack = (own - errors[best] for own in errors), _ROUNDING * errors[best].sum()
    close = [excess.sum() <= 2 * np.linalg.norm(excess) + slack for excess in excesses]
    return 0 if states_recur and not best else int(np.flatnonzero(close)[-1])


def _held_out_errors(
    sample: Sample, rows: np.ndarray, counts: Counts, prior: Prior, probes: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Squared errors of the next state's probes and of the reward, `[2, weights, rows]`."""
    cell = sample.cell[rows]
    actual = np.column_stack([np.pad(probes, ((0, 1), (0, 0)))[sample.next_state[rows]], sample.logs.reward[rows]])
    cells, which = np.unique(cell, return_inverse=True)
    counted, guessed = (
        np.column_stack([own.transitions[cells] @ probes, own.reward[cells]])[which] for own in (counts, prior)
    )
    errors = (((counted + weight * guessed) / (counts.rows[cell, None] + weight) - actual) ** 2 for weight in weights)
    return np.array([(own[:, :-1].mean(1), own[:, -1]) for own in errors]).transpose(1, 0, 2) * sample.evidence[rows]
