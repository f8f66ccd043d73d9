"""The gradient of each estimator's score, as a matrix game at every state.

The derivative with respect to the policies at a state is the profile's visits to it times that of `p1' G p2`.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.cluster.vq import vq

from torchtzmg.config import Estimator
from torchtzmg.data.sample import Sample, sum_to_go
from torchtzmg.data.schema import Pair
from torchtzmg.exact.tables import Table, Views, state_values
from torchtzmg.losses.confounding import bias_per_exposure, exposure
from torchtzmg.losses.score import CUMULATIVE, USES_Q, cumulative_ratio, shrinkage
from torchtzmg.networks.encoding import Encoder
from torchtzmg.nuisances.bundle import ROUGH, Fitted, Nuisances, bellman_residuals
from torchtzmg.nuisances.dynamics import Counts
from torchtzmg.nuisances.q_functions import of_fold

_MOST_REGIONS = 512
_TOLERANCE, _MOST_GAMMA = 1e-6, 0.999  # counted moves may circle for ever
_CLEAR_SIGNAL = 0.3  # the ratio of spread to signal at which the spread is taken at face value
_EXTRA_SHRINKAGE = 4.0  # a max-min seeks out the noisiest cells, which an average noise level understates
_PESSIMISM, _SLIGHT = 2.5, 0.2  # in standard deviations over the folds; a spread, relative to the largest value
_LEAST_DEFERENCE, _DEFERENCE_SLOPE = 0.35, 1.3  # to uniform play; per share of its entropy that the players lack
_CONFOUNDED, _POOLED_ROWS = 2.0, 3.0  # two moves may each be off; rows of the mean exposure at every state
_SHARED_SPREAD, _LEAST_CAUTION = 0.3, 0.35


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
        reach = sample.weight * sample.gamma**logs.step * before
        coarse, table = self._regions
        games = coarse.by_cell(reach * to_go / self._nuisances.behaviour.taken)
        return table.by_view(games / np.bincount(coarse.state, reach, len(games)).clip(1e-300)[:, None, None])

    def trust(self, round_index: int) -> float:
        """How far to move toward the games' solutions. Under a cumulative ratio the games swing with the policies, and
        whole steps would circle.
        """
        return 2 / (round_index + 2) if self._estimator in CUMULATIVE else 1.0

    def _through_states(self, fitted: Fitted, residuals: np.ndarray, shrink: bool) -> np.ndarray:
        coarse, table = self._regions
        usable = coarse.usable
        prior_rows = _EXTRA_SHRINKAGE * shrinkage(coarse.cell[usable], residuals[usable]) if shrink else 0.0
        if self._estimator in USES_Q:
            # The folds that trained on a row have already moved the mean Q toward it, so only the rest is added.
            sample, q, values = self._sample, fitted.q.mean(0, keepdims=True), fitted.values.mean(0, keepdims=True)
            residuals = bellman_residuals(sample, q, values)
        mean = coarse.by_cell(residuals * coarse.evidence) / (coarse.cell_evidence + prior_rows).clip(1e-9)
        return table.by_view(replace(table, reward=mean).q(of_fold(fitted.policies, 0), _TOLERANCE))

    @cached_property
    def _regions(self) -> tuple[Sample, Table]:
        """The sample on states that share their residuals, and the moves between those.

        They are a model's anchors, if there is a model.
        """
        sample, dynamics = self._sample, self._nuisances.dynamics
        if dynamics:
            return dynamics.sample, dynamics.pooled
        return counted_game(sample, None if sample.states_recur else self._nuisances.encoder)


def counted_game(sample: Sample, encoder: Encoder | None) -> tuple[Sample, Table]:
    """The logged moves as a game. With an encoder, each state first goes to the nearest of ~sqrt(rows) centres."""
    views = None
    if encoder:
        inputs = encoder.encode(sample.states).flatten(1).cpu().numpy()
        count = int(np.clip(np.sqrt(len(inputs)) / 2, 1, _MOST_REGIONS))
        # States are stored in hash order, so the first few are a random draw.
        _, first, region = np.unique(vq(inputs, inputs[:count])[0], return_index=True, return_inverse=True)
        sample, views = sample.merged(sample.states[first], region, region), Views(region, np.ones(len(region)))
    return sample, replace(Counts.of(sample).table(sample), gamma=min(sample.gamma, _MOST_GAMMA), views=views)


def pessimism(fitted: Fitted, duel: Pair, player: int, caution: float) -> np.ndarray:
    """What to add to the stage games for a player who takes each untried move to be worse than the folds' mean says.

    `duel` holds that player's policy and a rival's who makes the most of this. The other policy network would not: it
    is being careful too, so it keeps away from the very states where a best response would go.
    """
    dynamics = fitted.nuisances.dynamics
    if dynamics is None or not caution:
        return np.zeros(1)
    model, spread = dynamics.pooled, fitted.backups.std(0)
    # Small disagreements are left to the KL term: as penalties they would break ties that the game really has.
    spread *= dynamics.untried * spread / (spread + _SLIGHT * np.abs(fitted.values).max() + 1e-300)
    feared = replace(model, reward=model.reward + (2 * player - 1) * caution * _PESSIMISM * spread)
    return model.by_view(feared.q(duel, ROUGH).clip(*fitted.sample.value_range) - fitted.pooled_q)


def kl_weights(fitted: Fitted) -> np.ndarray:
    """The weight of each state's KL term. It follows how far the folds disagree about which moves are better."""
    sample, dynamics = fitted.sample, fitted.nuisances.dynamics
    q = np.stack([dynamics.pooled.by_view(own) for own in fitted.backups]) if dynamics else fitted.q
    uniform = sample.states.uniform()
    relative = q - state_values(q, uniform)[..., None, None]
    spread, signal = (np.sqrt(state_values(square, uniform)) for square in (relative.var(0), relative.mean(0) ** 2))
    # A few folds can agree by chance, so every state gets some of the average spread. They also share their blind
    # spots, so the nearer the spread is to the signal, the more it understates the error.
    noise_to_signal = spread.mean() / (_CLEAR_SIGNAL * signal.mean() + 1e-12 * sample.scale)
    return (spread + _SHARED_SPREAD * spread.mean()) * max(_LEAST_CAUTION, _deference(fitted) * noise_to_signal**2)


def confounding_weights(fitted: Fitted, odds: float) -> np.ndarray:
    """What to add to the KL weights, so that play strays little on differences which such odds would explain."""
    sample, by_row = fitted.sample, exposure(fitted) * fitted.sample.evidence
    total, rows = (np.bincount(sample.state, own, len(sample.states)) for own in (by_row, sample.evidence))
    return (
        _CONFOUNDED
        * bias_per_exposure(odds)
        * (total + _POOLED_ROWS * total.sum() / rows.sum())
        / (rows + _POOLED_ROWS)
    )


def _deference(fitted: Fitted) -> float:
    """How far the logged players are worth following. Near-random play says little about which moves are good.

    Where states do not recur, the KL term also smooths between anchors, so there it keeps its full weight.
    """
    if not fitted.sample.states_recur:
        return 1.0
    return min(1.0, _LEAST_DEFERENCE + _DEFERENCE_SLOPE * fitted.nuisances.behaviour.narrowness)
