"""Models of the game, one per fold: counts, blended with a guess for cells that have few or none."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from torchtzmg.config import FitConfig
from torchtzmg.data.sample import Sample
from torchtzmg.exact.tables import Table
from torchtzmg.networks.building import seeded
from torchtzmg.nuisances.outcome_network import Guess, OutcomeNetwork
from torchtzmg.nuisances.outcomes import Outcomes

# How many rows a guess may be worth. The first leaves counts alone wherever there are any.
_GUESS_WEIGHTS = np.array([1e-20, 0.1, 0.3, 1, 3, 10, 30, 100, 1e3, 1e4, 1e5])


@dataclass(frozen=True)
class Counts:
    rows: np.ndarray
    transitions: sparse.csr_array
    reward: np.ndarray

    @classmethod
    def of(cls, sample: Sample, chosen: np.ndarray | bool = True) -> "Counts":
        used, size = sample.usable & chosen, sample.n_cells
        on = used & (sample.next_state >= 0)
        moves = sparse.csr_array(
            (np.ones(on.sum()), (sample.cell[on], sample.next_state[on])), (size, len(sample.states))
        )
        return cls(
            np.bincount(sample.cell, used, size), moves, np.bincount(sample.cell, used * sample.logs.reward, size)
        )

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.rows + other.rows, self.transitions + other.transitions, self.reward + other.reward)

    def table(self, sample: Sample, guess: Guess | None = None, weights: tuple[float, float] = (1e-20, 1e-20)) -> Table:
        """Without a guess, an untried cell pays nothing and ends the game."""
        move_weight, reward_weight = weights
        moves, reward = self.transitions, self.reward
        if guess is not None:
            needed = np.where((self.rows > 0) & (move_weight < 1e-10), 0.0, move_weight)
            moves = moves + sparse.diags_array(needed) @ guess.transitions
            reward = reward + reward_weight * guess.reward
        transitions = sparse.diags_array(1 / (self.rows + move_weight)) @ moves
        mean_reward = (reward / (self.rows + reward_weight)).reshape(sample.shape)
        return Table(sparse.csr_array(transitions), mean_reward, sample.start, sample.states.legal, sample.gamma)

    def state_average(self, sample: Sample) -> Guess:
        """The tabular guess: an untried pair of actions does what the state's other rows did."""
        states, pairs = len(sample.states), sample.n_cells // len(sample.states)
        membership = sparse.kron(sparse.eye_array(states), np.ones((1, pairs)), format="csr")
        averaging = sparse.diags_array(1 / (membership @ self.rows).clip(1)) @ membership
        untried = sparse.diags_array(1.0 * ((self.rows == 0) & sample.states.legal_pairs.ravel())) @ membership.T
        return Guess(untried @ (averaging @ self.transitions), untried @ (averaging @ self.reward))


@dataclass(frozen=True)
class Dynamics:
    tables: list[Table]
    held_out_loss: float  # the Brier score of the next state
    guess_weight: float  # how many rows the network counts for; 0 for plain tables

    @cached_property
    def pooled(self) -> Table:
        first, share = self.tables[0], 1 / len(self.tables)
        transitions = sum(table.transitions for table in self.tables) * share
        reward = np.mean([table.reward for table in self.tables], axis=0)
        return Table(transitions, reward, first.start, first.legal, first.gamma)

    def standard_errors(self, sample: Sample, values: np.ndarray) -> np.ndarray:
        """Of each cell's backup: the folds' jackknife, plus held-out errors averaged over the cell's rows."""
        backups, rows = np.stack([table.backup(values) for table in self.tables]), sample.cell_counts
        target = sample.logs.reward + sample.gamma * sample.at_rows(values[None], sample.next_state)
        squares = sample.usable * (target - sample.at_rows(backups, sample.cell)) ** 2
        rare = sample.usable & (rows.ravel()[sample.cell] <= 2)
        guessing = squares[rare].mean() if rare.sum() >= 30 else np.ptp(sample.value_range) ** 2 / 4
        one_more = np.where(rows <= 2, guessing, squares.mean())
        variance = (sample.n_folds - 1) * backups.var(0) + (sample.by_cell(squares) + one_more) / (rows + 1) ** 2
        return np.where(sample.blind_spots, np.ptp(sample.value_range), np.sqrt(variance))


def fit_dynamics(
    sample: Sample, outcomes: Outcomes | None, config: FitConfig, more: list[Counts] | None = None
) -> Dynamics:
    """With outcomes, a network guesses; how far to trust it over the counts is chosen by held-out error.

    `more` holds each fold's counts from episodes that are not in the sample.
    """
    counts = [Counts.of(sample, sample.fold != fold) for fold in range(sample.n_folds)]
    counts = [own + other for own, other in zip(counts, more, strict=True)] if more else counts
    legal = sample.states.legal_pairs.ravel()
    plentiful = all((fold.rows[legal] >= 30).all() for fold in counts)
    if outcomes is None or (plentiful and config.nuisances == "auto"):
        guesses, candidates = [fold.state_average(sample) for fold in counts], _GUESS_WEIGHTS[:1]
    else:
        with seeded(config.seed, 1):
            guesses, candidates = OutcomeNetwork(sample, outcomes, config).guesses(), _GUESS_WEIGHTS
    errors = [_held_out_errors(sample, k, counts[k], guesses[k], candidates) for k in range(sample.n_folds)]
    move_errors, reward_errors = np.concatenate(errors, axis=2)
    chosen = _most_trusting(move_errors)
    move_weight, reward_weight = float(candidates[chosen]), float(candidates[_most_trusting(reward_errors)])
    tables = [
        fold.table(sample, guess, (move_weight, reward_weight)) for fold, guess in zip(counts, guesses, strict=True)
    ]
    return Dynamics(tables, float(move_errors[chosen].mean()), round(move_weight, 3))


def _most_trusting(errors: np.ndarray) -> int:
    """The largest weight within two standard errors of the best. Noisy counts break ties that the game really has."""
    best = int(errors.sum(1).argmin())
    excess = errors - errors[best]
    return best and int(np.flatnonzero(excess.sum(1) <= 2 * np.sqrt((excess**2).sum(1)))[-1])


def _held_out_errors(sample: Sample, fold: int, counts: Counts, guess: Guess, weights: np.ndarray) -> np.ndarray:
    """Squared errors of the next state and of the reward, `[2, weights, rows]`."""
    rows = np.flatnonzero(sample.usable & (sample.fold == fold))
    cell, reached, weight = sample.cell[rows], sample.next_state[rows], weights[:, None]
    on = np.flatnonzero(reached >= 0)
    actual = sparse.csr_array((np.ones(len(on)), (on, reached[on])), (len(rows), len(sample.states)))
    seen = counts.rows[cell]
    counted = counts.transitions[cell] - sparse.diags_array(seen) @ actual
    guessed = guess.transitions[cell] - actual

    def inner(left: sparse.csr_array, right: sparse.csr_array) -> np.ndarray:
        return (left * right).sum(1) + left.sum(1) * right.sum(1)  # the second term is the chance of ending

    moves = inner(counted, counted) + 2 * weight * inner(counted, guessed) + weight**2 * inner(guessed, guessed)
    reward = (counts.reward[cell] + weight * guess.reward[cell]) / (seen + weight) - sample.logs.reward[rows]
    return np.array([moves / (seen + weight) ** 2, reward**2])
