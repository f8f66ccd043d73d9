"""One score for five estimators: V(s_1) + sum_t w_t (r_t + gamma V(s_t+1) - Q(s_t, a1_t, a2_t)).

|     | Q, V   | w_t                                    |
|-----|--------|----------------------------------------|
| IS  | 0      | gamma^(t-1) times the cumulative ratio |
| MIS | 0      | marginal ratio                         |
| DM  | fitted | 0                                      |
| DR  | fitted | gamma^(t-1) times the cumulative ratio |
| DRL | fitted | marginal ratio                         |
"""

from dataclasses import dataclass

import numpy as np

from torchtzmg.config import Estimator
from torchtzmg.data.logs import Logs
from torchtzmg.nuisances.bundle import Fitted
from torchtzmg.nuisances.ratios import leaving

USES_Q = ("dm", "dr", "drl")
CUMULATIVE = ("is", "dr")


@dataclass(frozen=True)
class Scored:
    scores: np.ndarray  # per episode; their mean is the estimate
    weights: np.ndarray  # per row
    ratio: np.ndarray  # the weights before discounting and normalising
    clipped: float  # the share of rows


def episode_scores(
    logs: Logs, start_values: np.ndarray | float, weights: np.ndarray, residuals: np.ndarray
) -> np.ndarray:
    return start_values + logs.per_episode(weights * residuals)


def running_sum(logs: Logs, values: np.ndarray) -> np.ndarray:
    """Cumulative sums within episodes. Each start cancels the episode before, so rounding error does not build up."""
    restarted = values.copy()
    restarted[logs.first_rows[1:]] -= logs.per_episode(values)[:-1]
    return np.cumsum(restarted)


def cumulative_ratio(logs: Logs, step_ratio: np.ndarray, clip: float) -> np.ndarray:
    """The product of one-step ratios so far, formed in logarithms and capped at `clip`."""
    never = step_ratio == 0
    total = running_sum(logs, np.log(step_ratio + never))
    ratio = np.where(total >= np.log(clip), clip, np.exp(np.minimum(total, np.log(clip))))
    return ratio * (running_sum(logs, never.astype(np.int64)) == 0) if never.any() else ratio


def step_means(logs: Logs, values: np.ndarray) -> np.ndarray:
    """The mean over all episodes at each step. One that is over keeps its last value."""
    steps = logs.lengths.max()
    finished = np.bincount(logs.lengths, values[logs.last_rows], steps + 1).cumsum()[:steps]
    return (np.bincount(logs.step, values, steps) + finished) / logs.n_episodes


def shrinkage(cells: np.ndarray, residuals: np.ndarray) -> float:
    """Rows of zero to add to each cell's residuals: noise variance over the variance of Q's real errors.

    This is empirical Bayes. It is near 0 when Q is wrong, and its cap grows more slowly than the logs do, so the
    shrinkage vanishes with more data.
    """
    rows, total, squares = (np.bincount(cells, residuals**power) for power in (0, 1, 2))
    repeated, cap = rows > 1, len(cells) ** 0.75
    if not repeated.any():
        return cap
    rows, total, squares = rows[repeated], total[repeated], squares[repeated]
    # Only errors that stand clear of chance count: correcting for noise would undo what a model has pooled.
    by_chance = 2.5 * np.sqrt(2 * np.sum(squares**2 / (rows * (rows - 1))))
    signal = (np.sum((total**2 - squares) / (rows - 1)) - by_chance) / rows.sum()
    noise = squares.sum() / rows.sum() - signal
    return min(cap, max(noise, 0.0) / signal) if signal > 0 else cap


def shrunk_estimate(fitted: Fitted, scored: Scored, most_rows: float) -> float:
    """DRL with the residuals of rarely seen cells shrunk, where a learned model has pooled evidence across cells."""
    sample, dynamics = fitted.nuisances.counted, fitted.nuisances.dynamics
    if dynamics is None or not dynamics.prior_rows:
        return float(scored.scores.mean())
    prior_rows = min(most_rows, shrinkage(sample.cell[sample.usable], fitted.residuals[sample.usable]))
    dropped = prior_rows / (sample.cell_counts.ravel()[sample.cell].clip(1) + prior_rows)
    return float(scored.scores.mean() - (dropped * scored.weights) @ fitted.residuals / sample.logs.n_episodes)


def score(fitted: Fitted, estimator: Estimator, self_normalise: bool = False, clip: float = 1e9) -> Scored:
    sample, logs = fitted.sample, fitted.sample.logs
    if estimator in CUMULATIVE:
        ratio = cumulative_ratio(logs, fitted.step_ratio, clip)
        means = step_means(logs, ratio).clip(1e-300) if self_normalise else 1.0
        weights = ratio * (sample.gamma ** np.arange(logs.lengths.max()) / means)[logs.step]
    elif estimator == "dm":
        weights = ratio = np.zeros(len(logs))
    else:
        weights = ratio = np.minimum(fitted.marginal_ratio, clip)
        if self_normalise:
            weights = ratio * logs.n_episodes / max(ratio @ leaving(sample), 1e-300)
    if estimator in USES_Q:
        starts = fitted.values[sample.fold[logs.first_rows] % len(fitted.values), sample.state[logs.first_rows]]
        scores = episode_scores(logs, starts, weights, fitted.residuals)
    else:
        scores = episode_scores(logs, 0.0, weights, logs.reward)
    return Scored(scores, weights, ratio, float(np.mean(ratio >= clip)))
