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
from torchtzmg.nuisances.bundle import Fitted
from torchtzmg.nuisances.ratios import leaving
from torchtzmg.objectives.score import CUMULATIVE, USES_Q, score, shrunk_estimate

_ROUNDING = 1e-11  # of the rewards' scale


def estimate_values(fitted: Fitted, estimators: Iterable[Estimator], config: EvaluateConfig) -> dict[str, Estimate]:
    refuse_no_overlap(fitted)
    return {name: estimate_value(fitted, name, config) for name in estimators}


def estimate_value(fitted: Fitted, estimator: Estimator, config: EvaluateConfig, shrink: float = 2.0) -> Estimate:
    """IS, DR and DRL get Student intervals. DM and MIS get DRL's, stretched to reach their own estimate.

    The spread of DM's scores ignores the error of Q, and that of MIS's ignores the error of the ratio. DRL's score
    is each of them plus an estimate of its error. `shrink` caps the rows of zero added to DRL's residuals; its
    interval never uses them.
    """
    sample, nuisances, cumulative = fitted.sample, fitted.nuisances, estimator in CUMULATIVE
    own = score(fitted, estimator, config.self_normalise, config.clip)
    judge = score(fitted, "drl", config.self_normalise, config.clip) if estimator in ("dm", "mis") else own
    estimate, centre = float(own.scores.mean()), float(judge.scores.mean())
    if estimator == "drl":
        estimate = shrunk_estimate(fitted, own, shrink)
    found = coverage(fitted)
    size, problems = weight_problems(fitted, judge, cumulative, found.deterministic and estimator != "is")
    if estimator == "is":
        problems += cut_off_problems(fitted)
    if not cumulative or found.unplayed > 0.01 or found.untried > 0.25:
        problems += coverage_problems(found, estimator in USES_Q)
    if estimator != "is" and not (nuisances.q.settled and (cumulative or nuisances.ratio.settled)):
        problems.append("No convergence: a network was still moving when its training stopped. Raise --effort.")
    balance = judge.weights @ leaving(sample) / sample.logs.n_episodes
    if not cumulative and not problems and abs(balance - 1) > 0.3:
        problems.append(f"Poor overlap: the weights account for {balance:.0%} of the profile's play, not all of it.")
    # With fitted probabilities IS has no second model to correct it, so its interval must reach the one that has.
    reach = [estimate, centre]
    if estimator == "is" and not nuisances.behaviour.is_logged and not problems:
        reach.append(float(score(fitted, "dr", config.self_normalise, config.clip).scores.mean()))
    margin = half_width(judge.scores, 0.0 if cumulative else found.variance) + _ROUNDING * sample.scale
    low, high = min(reach[1:]) - margin, max(reach[1:]) + margin
    least, most = sample.value_range
    if high < least or low > most:
        problems.append(f"The estimate is outside what the logged rewards allow, {least:.4g} to {most:.4g}.")
    return Estimate(
        estimate,
        min(low, estimate),
        max(high, estimate),
        float(np.sqrt(standard_error(judge.scores) ** 2 + (0.0 if cumulative else found.variance))),
        size,
        judge.clipped,
        not problems,
        tuple(problems),
        judge.scores,
    )
