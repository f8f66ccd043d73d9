"""The bi-level problem where q is a table: free, or held near a fitted model's."""

from dataclasses import replace

import numpy as np
from scipy import optimize, sparse

from torchtzmg.data.sample import Sample
from torchtzmg.data.schema import Pair
from torchtzmg.exact.tables import Table, state_values
from torchtzmg.losses.bilevel_loss import LOWER, UPPER, ExactCritic, Penalty, Play, Solved
from torchtzmg.nuisances.dynamics import Counts, Dynamics


def policies_of(play: Play) -> Pair:
    if play.policies is None:
        raise TypeError("A table needs discrete actions.")
    return play.policies


def best_errors(flow: np.ndarray, share: np.ndarray, room: np.ndarray, penalty: Penalty) -> np.ndarray:
    """Bellman errors e within +-room that maximise `flow . e - penalty(share . e, share . e^2)`.

    A table is fixed by its Bellman errors, and its value moves by the profile's visits (`flow`) times them.
    """
    tried = share > 0
    ratio, limit = flow[tried] / share[tried], room[tried]

    def errors(level: float) -> np.ndarray:
        return ((ratio - level) / penalty.curvature).clip(-limit, limit)

    def mean(level: float) -> float:
        return float(share[tried] @ errors(level))

    level = penalty.slope if mean(penalty.slope) >= 0 else optimize.brentq(mean, 0.0, penalty.slope)
    found = np.where(np.isfinite(room), room, 0.0)
    found[tried] = errors(level)
    return found


class TableCritic(ExactCritic):
    """Counted transitions. An untried move is worth the least, or the most, that rewards allow."""

    def __init__(self, sample: Sample, penalty: Penalty) -> None:
        self._sample, self._penalty = sample, penalty
        self._share = sample.cell_counts / sample.cell_counts.sum()
        self._table = Counts.of(sample).table(sample)

    def _room(self, policies: Pair) -> np.ndarray:
        return np.full(self._sample.shape, np.inf)

    def _extreme(self, side: int) -> Table:
        filler = self._sample.value_range[side == UPPER]
        return replace(self._table, reward=np.where(self._share > 0, self._table.reward, filler))

    def solve(self, play: Play, side: int) -> Solved:
        policies, table = policies_of(play), self._extreme(side)
        flow = table.visits(policies, 1e-8)[:, None, None] * table.played(policies)
        errors = best_errors(flow, self._share, self._room(policies), self._penalty)
        shifted = table.reward + side * errors
        cost = self._penalty((self._share * errors).sum(), (self._share * errors**2).sum())
        q = replace(table, reward=shifted).q(policies, 1e-8).clip(*self._sample.value_range)
        return Solved(float((flow * shifted).sum() - side * cost), q.reshape(len(q), -1))

    def noise(self, play: Play, multipliers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sample, policies = self._sample, policies_of(play)
        q = (self._extreme(LOWER).q(policies) + self._extreme(UPPER).q(policies)) / 2
        values, rows = state_values(q, policies), sample.cell_counts.ravel()[sample.cell]
        errors = sample.usable * (
            q.ravel()[sample.cell] - sample.logs.reward - sample.gamma * sample.at_rows(values[None], sample.next_state)
        )
        # A cell's own mean hides part of its noise, and all of it where there is one row.
        errors *= np.sqrt(rows / (rows - 1).clip(1))
        errors[sample.usable & (rows == 1)] = (
            np.sqrt(np.mean(errors[rows > 1] ** 2)) if (rows > 1).any() else np.ptp(sample.value_range)
        )
        cells, which = np.unique(sample.cell, return_inverse=True)
        sums = sparse.csr_array((errors, (which, sample.unit)), (len(cells), multipliers.shape[1])) @ multipliers.T
        total, counts = sample.usable.sum(), sample.cell_counts.ravel()[cells].clip(1)
        return values, self._penalty(sums.sum(0) / total, (sums**2 / counts[:, None]).sum(0) / total)


class ModelCritic(TableCritic):
    """The class of q is narrowed to those within a standard error, cell by cell, of obeying a fitted model."""

    def __init__(self, sample: Sample, penalty: Penalty, dynamics: Dynamics) -> None:
        super().__init__(sample, penalty)
        self._dynamics = dynamics

    def _extreme(self, side: int) -> Table:
        return self._dynamics.pooled

    def _room(self, policies: Pair) -> np.ndarray:
        values = self._dynamics.pooled.values(policies, 1e-6)
        return np.std([table.backup(values) for table in self._dynamics.tables], axis=0)
