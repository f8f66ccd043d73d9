"""A profile's value from logs."""

from collections.abc import Iterable

import numpy as np

from torchtzmg.config import Estimator, EvaluateConfig
from torchtzmg.data.sample import Sample
from torchtzmg.estimators.intervals import half_width, heavy_tailed, lean, standard_error
from torchtzmg.estimators.overlap import (
    Coverage,
    coverage,
    coverage_problems,
    cut_off_problems,
    refuse_no_overlap,
    weight_problems,
)
from torchtzmg.estimators.results import Estimate
from torchtzmg.losses.confounding import exposure
from torchtzmg.losses.score import CUMULATIVE, USES_Q, Scored, flow_balance, score, shrunk_estimate
from torchtzmg.nuisances.bundle import Fitted

_CONTRADICTION = 4.0  # standard errors between two estimators
_MOST_IMBALANCE = 0.3
_SHRINK = 2.0  # rows; only where states recur can a cell's residuals show whether the model errs


def estimate_values(fitted: Fitted, estimators: Iterable[Estimator], config: EvaluateConfig) -> dict[str, Estimate]:
    refuse_no_overlap(fitted)
    found = coverage(fitted)
    return {name: estimate_value(fitted, name, config, found=found) for name in estimators}


def estimate_value(
    fitted: Fitted,
    estimator: Estimator,
    config: EvaluateConfig,
    shrink: float | None = None,
    found: Coverage | None = None,
) -> Estimate:
    """IS, DR and DRL get Student intervals. DM and MIS get DRL's, stretched to reach their own estimate.

    The spread of DM's scores ignores the error of Q, and that of MIS's the error of the ratio. DRL's score is each of
    them plus an estimate of that error. Past the end of a cut-off log DR is DM, so then it gets DRL's interval too.
    `shrink` caps the rows of zero added to DRL's residuals; its interval never uses them.
    """
    sample, cut_off = fitted.sample, cut_off_problems(fitted)

    def scored(name: Estimator) -> Scored:
        return score(fitted, name, config.self_normalise, config.clip)

    own = scored(estimator)
    judged_by = "drl" if estimator in ("dm", "mis") or (estimator == "dr" and cut_off) else estimator
    judge, found = own if judged_by == estimator else scored("drl"), found or coverage(fitted)
    shrink = _SHRINK * fitted.nuisances.counted.states_recur if shrink is None else shrink
    estimate = shrunk_estimate(fitted, own, shrink) if estimator == "drl" else float(own.scores.mean())
    size, problems = weight_problems(fitted, judge, judged_by in CUMULATIVE)
    problems += coverage_problems(found, estimator in USES_Q)
    problems += cut_off if estimator == "is" else _fitting_problems(fitted, judge, judged_by == "drl", bool(problems))
    if len(fitted.logged) == 2:  # the logged players go where the logs are, whatever their fitted policies leak
        problems = [problem for problem in problems if not problem.startswith("Poor overlap")]
    centres = [float(judge.scores.mean())]
    if estimator == "is" and not fitted.nuisances.behaviour.is_logged and not problems:
        centres.append(float(scored("dr").scores.mean()))  # IS has nothing to correct fitted probabilities; DR has
    if judged_by == "drl" and fitted.nuisances.behaviour.is_logged and not (problems or cut_off):
        problems += _contradictions(fitted, judge, scored("dr"))
    guessed = found.variance + _borrowed_variance(fitted, judge) if estimator != "is" else 0.0
    # The rule of three: n episodes cannot rule out a surprise that comes 3 times in n, however alike they look.
    floor = float(3 * (np.ptp(np.append(sample.logs.reward, 0.0)) or abs(sample.centre)) / max(size, 3))
    margin = max(half_width(judge.scores, guessed), floor)
    centres.append(centres[0] + lean(judge.scores))
    low, high = float(min(centres) - margin), float(max(centres) + margin)
    problems += _reward_problems(sample, low, high) + list(sample.doubts)
    error = float(np.sqrt(standard_error(judge.scores) ** 2 + guessed))
    return Estimate(
        estimate,
        min(low, estimate),
        max(high, estimate),
        error,
        size,
        judge.clipped,
        not problems,
        tuple(problems),
        judge.scores,
        floor,
        float(sample.logs.n_episodes if sample.logs.weight is None else sample.logs.weight.sum()),
        (sample.weight * judge.weights * exposure(fitted) / sample.logs.n_episodes).astype(np.float32)[
            : len(sample.state) * (judged_by == "drl")
        ],
    )


def _reward_problems(sample: Sample, low: float, high: float) -> list[str]:
    least, most = np.add(sample.value_range, sample.offset)
    if least == most == 0:
        return ["Every logged reward is 0, so the logs cannot say how large a rare one might be."]
    if high < least or low > most:
        return [f"The estimate is outside what the logged rewards allow, {least:.4g} to {most:.4g}."]
    heavy = "Heavy tails: a few huge rewards decide the value, and larger ones may be missing from the logs."
    return [heavy] * heavy_tailed(sample.logs.reward)


def _borrowed_variance(fitted: Fitted, judge: Scored) -> float:
    """Rows that share a next state err together, whichever units they are in."""
    sample = fitted.sample
    if (sample.donor < 0).all():
        return 0.0
    terms = sample.weight * judge.weights * fitted.residuals / sample.logs.n_episodes
    together = np.bincount(np.where(sample.donor >= 0, sample.donor, np.arange(len(terms))), terms)
    return max(0.0, float(together @ together - terms @ terms))


def _contradictions(fitted: Fitted, marginal: Scored, cumulative: Scored) -> list[str]:
    """With logged probabilities DR is right even if the observation is not the whole state. DRL then is not."""
    gaps = cumulative.scores - marginal.scores
    noise = max(standard_error(gaps), standard_error(marginal.scores) / 2, 1e-6 * fitted.sample.scale)
    if abs(gaps.mean()) <= _CONTRADICTION * noise or weight_problems(fitted, cumulative, cumulative=True)[1]:
        return []
    return [
        f"The estimators contradict one another: DR gives {cumulative.scores.mean():.4g}. The observations may miss "
        "part of the state."
    ]


def _fitting_problems(fitted: Fitted, judge: Scored, marginal: bool, flagged: bool) -> list[str]:
    sample, nuisances = fitted.sample, fitted.nuisances
    if not nuisances.q.settled or (marginal and not nuisances.ratio.settled):
        return ["No convergence: a network was still moving when its training stopped. Raise --effort."]
    balance = flow_balance(sample, judge.weights)
    if marginal and not flagged and abs(balance - 1) > _MOST_IMBALANCE:
        return [f"Poor overlap: the weights account for {balance:.0%} of the profile's play, not all of it."]
    return []
