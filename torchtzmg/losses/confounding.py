"""Causes that the logs do not show, under the marginal sensitivity model (Tan 2006; Kallus and Zhou 2020).

If such a cause shifts the odds of a move by a factor of at most Gamma, the move's mean outcome is off by at most
`(1 - b) (Gamma - 1 / Gamma) / 2` times its mean absolute residual, where b is how often the move is made.
"""

import numpy as np

from torchtzmg.data.dependence import clustering, codes, thinned
from torchtzmg.nuisances.bundle import Fitted, Nuisances

_SLIGHT = 1.05  # a Gamma that any logs without probabilities may hide
_MOST_ROWS, _LEAST_ROWS, _MOST_ACTIONS, _ERRORS = 100_000, 500, 8, 6.0


def erasing_odds(gain: float, exposure: float) -> float | None:
    """The Gamma at which that bound, summed to `exposure`, reaches the gain. None if no Gamma does."""
    return float(gain / exposure + np.hypot(gain / exposure, 1)) if exposure > 1e-9 * gain else None


def bias_per_exposure(odds: float) -> float:
    return (odds - 1 / odds) / 2


def exposure(fitted: Fitted) -> np.ndarray:
    """Per row. Logged probabilities account for whatever the players saw, so with them there is none."""
    behaviour = fitted.nuisances.behaviour
    return (
        np.zeros(len(fitted.sample.state)) if behaviour.is_logged else (1 - behaviour.taken) * np.abs(fitted.residuals)
    )


def plausible_odds(nuisances: Nuisances) -> float:
    """A slight Gamma, or else that by which the move before shifts the odds of a move, beyond what the state says.

    Play that follows something outside the state is the plainest sign that the state leaves causes out.
    """
    sample, logs = nuisances.sample, nuisances.sample.logs
    rows, shared, spread = np.flatnonzero(logs.step > 0), 0.0, 0.0
    rows = thinned(rows, _MOST_ROWS)
    if nuisances.behaviour.is_logged or len(rows) < _LEAST_ROWS:
        return _SLIGHT
    turn = np.zeros(len(sample.states)) if sample.states.mover is None else sample.states.mover
    before = codes(sample.pair[rows - 1], turn[sample.state[rows]])
    for player, clone in enumerate(nuisances.behaviour.clone):
        for action in np.argsort(-np.bincount(logs.actions[:, player]))[:_MOST_ACTIONS]:
            usual = clone[sample.state[rows], action]
            errors, variance = clustering((logs.actions[rows, player] == action) - usual, before, sample.block[rows])
            noise = max(np.mean(usual * (1 - usual)), 1e-12)
            shared, spread = shared + (errors > _ERRORS) * variance / noise, spread + noise
    return max(_SLIGHT, float(np.exp(np.sqrt(shared / spread))))
