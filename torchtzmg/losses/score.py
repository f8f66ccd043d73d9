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
from torchtzmg.data.sample import Sample, discounted_steps
from torchtzmg.nuisances.bundle import Fitted
from torchtzmg.nuisances.ratios import leaving

USES_Q = ("dm", "dr", "drl")
CUMULATIVE = ("is", "dr")
_FAR = 2.0  # times the rewards' range: a centre this far from 0 is a baseline for IS and MIS too


@dataclass(frozen=True)
class Scored:
    scores: np.ndarray  # per unit: an episode, group or block. Their mean is the estimate, in the logs' units
    weights: np.ndarray  # per row
    ratio: np.ndarray  # the weights before discounting and normalising
    clipped: float  # the share of rows


def unit_scores(sample: Sample, at_start: np.ndarray | float, terms: np.ndarray) -> np.ndarray:
    """The weighted mean over episodes of `at_start + sum(terms)`, plus each unit's influence on it.

    Where units are episodes of equal weight, that is each episode's own sum.
    """
    logs, units = sample.logs, sample.unit.max() + 1
    starts, terms = logs.relative_weight * at_start, sample.weight * terms
    estimate = (starts.sum() + terms.sum()) / logs.n_episodes
    at_start = np.bincount(sample.unit[logs.first_rows], starts - logs.relative_weight * estimate, units)
    return estimate + (at_start + np.bincount(sample.unit, terms)) * units / logs.n_episodes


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
    steps, values = logs.lengths.max(), values if logs.weight is None else values * logs.relative_weight[logs.episode]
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
    terms = dropped * sample.weight * scored.weights * fitted.residuals / sample.logs.n_episodes
    total = terms.sum()
    if total and not sample.states_recur:
        # Anchors blur many cells the same way, too slightly to show in any one. James-Stein keeps what their sum shows.
        total *= min(1.0, terms @ terms / total**2)
    return float(scored.scores.mean() - total)


def score(fitted: Fitted, estimator: Estimator, self_normalise: bool = False, clip: float = 1e9) -> Scored:
    sample, logs = fitted.sample, fitted.sample.logs
    if estimator in USES_Q:
        folds, first = sample.fold[logs.first_rows] % len(fitted.values), sample.state[logs.first_rows]
        at_start, residuals = fitted.values[folds, first] + sample.offset, fitted.residuals
    else:
        far = sample.centre and abs(sample.centre) > _FAR * np.ptp(logs.reward) > 0
        baseline = sample.centre if far or self_normalise else 0.0
        at_start = baseline * discounted_steps(sample.gamma, logs.lengths if estimator == "is" else sample.game_length)
        residuals = logs.reward + (sample.centre - baseline)
    if estimator in CUMULATIVE:
        ratio = cumulative_ratio(logs, fitted.step_ratio, clip)
        weights = ratio * (sample.gamma ** np.arange(logs.lengths.max()))[logs.step]
    else:
        weights = ratio = np.zeros(len(logs)) if estimator == "dm" else np.minimum(fitted.marginal_ratio, clip)
    terms = weights * residuals
    if self_normalise:
        normalised = _normalised_by_step if estimator in CUMULATIVE else _normalised_overall
        weights, terms, moved = normalised(sample, ratio, weights, residuals)
        at_start = at_start + moved
    terms = terms + fitted.policy_terms if estimator == "drl" else terms
    return Scored(unit_scores(sample, at_start, terms), weights, ratio, float(np.mean(ratio >= clip)))


Normalised = tuple[np.ndarray, np.ndarray, np.ndarray | float]  # the weights, terms per row, and a term per episode


def _normalised_by_step(sample: Sample, ratio: np.ndarray, weights: np.ndarray, residuals: np.ndarray) -> Normalised:
    """The terms are those of the delta method: a large weight matters only if its residual is unusual."""
    logs = sample.logs
    means = step_means(logs, ratio).clip(1e-300)
    weights = weights / means[logs.step]
    by_step = np.bincount(logs.step, sample.weight * weights * residuals) / logs.n_episodes
    after = np.append(np.cumsum((by_step / means)[::-1])[::-1], 0.0)  # an episode that is over keeps its last ratio
    terms = weights * residuals - ratio * (by_step / means)[logs.step]
    return weights, terms, by_step.sum() - ratio[logs.last_rows] * after[logs.lengths]


def _normalised_overall(sample: Sample, ratio: np.ndarray, weights: np.ndarray, residuals: np.ndarray) -> Normalised:
    weights = weights / max(flow_balance(sample, weights), 1e-300)
    mean = (sample.weight * weights) @ residuals / sample.logs.n_episodes
    return weights, weights * (residuals - mean * leaving(sample)), mean


def flow_balance(sample: Sample, weights: np.ndarray) -> float:
    """1 for right marginal ratios."""
    return float((sample.weight * weights) @ leaving(sample) / sample.logs.n_episodes)
