"""The gradient of each estimator's score, as a matrix game at every state.

The derivative with respect to the policies at a state is the profile's visits to it times that of `p1' G p2`.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.cluster.vq import vq

from torchtzmg.config import Estimator
from torchtzmg.data.sample import Sample, sum_to_go
from torchtzmg.exact.tables import Table, joint, state_values
from torchtzmg.losses.score import CUMULATIVE, USES_Q, cumulative_ratio, shrinkage
from torchtzmg.nuisances.bundle import Fitted, Nuisances

_MOST_REGIONS = 512
_CLEAR_SIGNAL = 0.3  # the ratio of doubt to signal at which the doubt is taken at face value


class StageGames:
    def __init__(self, nuisances: Nuisances, estimator: Estimator, shrink: bool = True) -> None:
        self._nuisances, self._sample, self._estimator, self._shrink = nuisances, nuisances.sample, estimator, shrink

    def __call__(self, fitted: Fitted) -> np.ndarray:
        """G, `[S, A1, A2]`: the folds' mean Q, plus the profile's own Q for rewards equal to the residuals."""
        uses_q = self._estimator in USES_Q
        q = fitted.q.mean(0) if uses_q else 0.0
        residuals = fitted.residuals if uses_q else self._sample.logs.reward
        if self._estimator == "dm":
            return np.asarray(q)
        if self._estimator in CUMULATIVE:
            return q + self._along_episodes(fitted, residuals)
        return q + self._through_states(fitted, residuals, self._shrink and uses_q)

    def _along_episodes(self, fitted: Fitted, residuals: np.ndarray) -> np.ndarray:
        sample, logs, eta = self._sample, self._sample.logs, fitted.step_ratio
        goes_on = logs.following(np.ones(len(logs)), np.array(0.0))
        to_go = sum_to_go(residuals, sample.gamma * goes_on * np.roll(eta, -1))
        to_go = np.nan_to_num(to_go).clip(-1e9 * sample.scale, 1e9 * sample.scale)
        # The floor keeps a direction at states that the current policies never reach.
        before = np.where(logs.step == 0, 1.0, np.roll(cumulative_ratio(logs, eta, 1e9), 1) + 1e-9)
        reach = sample.gamma**logs.step * before
        cell, region = self._cells, self._region
        games = np.bincount(cell, reach * to_go / self._nuisances.behaviour.taken, self._size).reshape(
            -1, *sample.shape[1:]
        )
        return (games / np.bincount(region[sample.state], reach, len(games)).clip(1e-300)[:, None, None])[region]

    def _through_states(self, fitted: Fitted, residuals: np.ndarray, shrink: bool) -> np.ndarray:
        sample, region = self._sample, self._region
        total, rows = (np.bincount(self._cells, v * sample.usable, self._size) for v in (residuals, 1.0))
        prior_rows = shrinkage(self._cells[sample.usable], residuals[sample.usable]) if shrink else 0.0
        mean = (total / (rows + prior_rows).clip(1e-9)).reshape(-1, *sample.shape[1:])
        policies = fitted.policies[0][0], fitted.policies[1][0]
        if self._nuisances.dynamics is not None:
            return replace(self._nuisances.dynamics.pooled, reward=mean).q(policies, 1e-6)
        members = sparse.csr_array((np.ones(len(region)), (region, np.arange(len(region)))))
        pooled = members @ joint(policies).reshape(len(region), -1) / members.sum(1)[:, None]
        # Averaged over a region the players are correlated, so they act here as one player with every pair to choose.
        together = pooled, np.ones((len(pooled), 1))
        table = replace(self._region_table, reward=mean.reshape(len(mean), -1, 1))
        return table.q(together, 1e-6).reshape(mean.shape)[region]

    @cached_property
    def _region(self) -> np.ndarray:
        """States that share their residuals. Where states do not recur, those nearest one of ~sqrt(rows) centres."""
        sample = self._sample
        if self._nuisances.dynamics is not None or sample.states_recur:
            return np.arange(len(sample.states))
        return regions(sample)

    @cached_property
    def _size(self) -> int:
        return int((self._region.max() + 1) * np.prod(self._sample.shape[1:]))

    @cached_property
    def _cells(self) -> np.ndarray:
        pairs = int(np.prod(self._sample.shape[1:]))
        return self._region[self._sample.state] * pairs + self._sample.cell % pairs

    @cached_property
    def _region_table(self) -> Table:
        sample, count, on = self._sample, self._region.max() + 1, self._sample.next_state >= 0
        rows = np.bincount(self._cells, sample.usable, self._size)
        moves = (1 / rows[self._cells[on]], (self._cells[on], self._region[sample.next_state[on]]))
        unused = np.zeros(count)
        return Table(
            sparse.csr_array(moves, (self._size, count)), unused, unused, (unused, unused), min(sample.gamma, 0.999)
        )


def regions(sample: Sample) -> np.ndarray:
    rows = sample.states.rows
    scaled = (rows - rows.mean(0)) / rows.std(0).clip(1e-12)
    count = int(np.clip(np.sqrt(len(rows)) / 2, 1, _MOST_REGIONS))
    # States are stored in hash order, so the first few are a random draw.
    return np.unique(vq(scaled, scaled[:count])[0], return_inverse=True)[1]


def pull_toward_clone(fitted: Fitted) -> np.ndarray:
    """The weight of each state's KL term. It follows how far the folds disagree about which moves are better."""
    sample, dynamics = fitted.sample, fitted.nuisances.dynamics
    q = np.stack([table.backup(fitted.values.mean(0)) for table in dynamics.tables]) if dynamics else fitted.q
    uniform = sample.states.uniform()
    relative = q - state_values(q, uniform)[..., None, None]
    doubt, signal = (np.sqrt(state_values(square, uniform)) for square in (relative.var(0), relative.mean(0) ** 2))
    # A few folds can agree by chance, so every state gets some of the average doubt. They also share their blind
    # spots, so the nearer the doubt is to the signal, the more it understates the error.
    murkiness = doubt.mean() / (_CLEAR_SIGNAL * signal.mean() + 1e-12 * sample.scale)
    return (doubt + 0.3 * doubt.mean()) * max(0.35, murkiness**2)
