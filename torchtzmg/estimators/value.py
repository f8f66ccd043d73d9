"""A profile's value from logs."""

from collections.abc import Iterable

import numpy as np

from torchtzmg.config import Estimator, EvaluateConfig
from torchtzmg.estimators.intervals import half_width, standard_error
from torchtzmg.estimators.overlap import (
    coverage,
    coverage_problems,
    cut_off_problems,
    refuse_no_overlap,
    weight_problems,
)
from torchtzmg.estimators.results import Estimate
from torchtzmg.losses.score import CUMULATIVE, USES_Q, Scored, score, shrunk_estimate
from torchtzmg.nuisances.bundle import Fitted
from torchtzmg.nuisances.ratios import leaving

_SHRINK = 2.0  # rows; only where states recur can a cell's residuals show whether the model errs


def estimate_values(fitted: Fitted, estimators: Iterable[Estimator], config: EvaluateConfig) -> dict[str, Estimate]:
    refuse_no_overlap(fitted)
    return {name: estimate_value(fitted, name, config) for name in estimators}


def estimate_value(
    fitted: Fitted, estimator: Estimator, config: EvaluateConfig, shrink: float | None = None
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
    judge, found = own if judged_by == estimator else scored("drl"), coverage(fitted)
    shrink = _SHRINK * fitted.nuisances.counted.states_recur if shrink is None else shrink
    estimate = shrunk_estimate(fitted, own, shrink) if estimator == "drl" else float(own.scores.mean())
    size, problems = weight_problems(fitted, judge, judged_by in CUMULATIVE)
    problems += coverage_problems(found, estimator in USES_Q)
    problems += cut_off if estimator == "is" else _fitting_problems(fitted, judge, judged_by == "drl", bool(problems))
    centres = [float(judge.scores.mean())]
    if estimator == "is" and not fitted.nuisances.behaviour.is_logged and not problems:
        centres.append(float(scored("dr").scores.mean()))  # IS has nothing to correct fitted probabilities; DR has
    guessed = found.variance if estimator != "is" else 0.0
    # The rule of three: n episodes cannot rule out a surprise that comes 3 times in n, however alike they look.
    floor = float(3 * np.ptp(np.append(sample.logs.reward, 0.0)) / max(size, 3))
    margin = max(half_width(judge.scores, guessed), floor)
    low, high = float(min(centres) - margin), float(max(centres) + margin)
    least, most = sample.value_range
    if least == most:
        problems.append("Every logged reward is 0, so the logs cannot say how large a rare one might be.")
    elif high < least or low > most:
        problems.append(f"The estimate is outside what the logged rewards allow, {least:.4g} to {most:.4g}.")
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
    )


def _fitting_problems(fitted: Fitted, judge: Scored, marginal: bool, flagged: bool) -> list[str]:
    sample, nuisances = fitted.sample, fitted.nuisances
    if not nuisances.q.settled or (marginal and not nuisances.ratio.settled):
        return ["No convergence: a network was still moving when its training stopped. Raise --effort."]
    balance = judge.weights @ leaving(sample) / sample.logs.n_episodes
    if marginal and not flagged and abs(balance - 1) > 0.3:
        return [f"Poor overlap: the weights account for {balance:.0%} of the profile's play, not all of it."]
    return []
