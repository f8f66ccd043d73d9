"""Whether the logs have been where a profile goes, in numbers and in words."""

from dataclasses import dataclass, replace

import numpy as np

from torchtzmg.data.blocks import ENOUGH_EPISODES
from torchtzmg.data.cells import joint
from torchtzmg.data.sample import Sample
from torchtzmg.data.schema import Pair
from torchtzmg.errors import InputError
from torchtzmg.estimators.intervals import effective_size
from torchtzmg.exact.tables import seated
from torchtzmg.losses.score import Scored, step_means
from torchtzmg.losses.stage_games import counted_game
from torchtzmg.networks.encoding import Encoder
from torchtzmg.nuisances.bundle import Fitted, Nuisances
from torchtzmg.nuisances.dynamics import Dynamics

_ENOUGH_GROUPS = 8  # effective ones: Student's interval allows for few, but not for very few of unequal size
_UNTRIED, _UNTRIED_WITHOUT_Q = 0.25, 0.02  # shares of play
_THIN_STEPS, _OFF_MEAN = (
    0.05,
    0.5,
)  # the share of the weight on steps whose ratios are few, or this far from averaging 1
_CUT_OFF = 0.005  # the discounted share of games whose rest IS may miss
_LEAST_LONE = 10  # cells with one row
_ROUGH = 1e-3  # a tolerance
_AVOIDED = 0.01  # a share of play


@dataclass(frozen=True)
class Coverage:
    avoided: float  # the profile's share of play on moves that the logged players avoid
    untried: float  # its share on cells without a row, where states recur
    variance: float  # what guessing those cells adds to the value's variance


def refuse_no_overlap(fitted: Fitted) -> None:
    sample = fitted.sample
    if not (sample.taken(fitted.policies)[sample.logs.first_rows] > 1e-9).any():
        raise InputError(
            "No overlap: the profile never plays the first move of any logged game, so the logs cannot value it."
        )


def guessing_error(fitted: Fitted) -> float | None:
    """Held-out errors on cells with a single row show how well cells with none are guessed, if there are enough."""
    sample = fitted.nuisances.counted
    lone = sample.usable & (sample.cell_counts.ravel()[sample.cell] == 1)
    return float(np.mean(fitted.residuals[lone] ** 2)) if lone.sum() >= _LEAST_LONE else None


def coverage(fitted: Fitted) -> Coverage:
    sample, dynamics = fitted.nuisances.counted, fitted.nuisances.dynamics

    def by_state(folds: np.ndarray) -> np.ndarray:
        return np.stack([dynamics.tables[0].by_state(own) for own in folds]) if dynamics else folds

    flow = (fitted.visits[..., None, None] * by_state(joint(fitted.policies, sample.shape))).mean(0)
    total = max(flow.sum(), 1e-300)
    avoided = flow[sample.blind_spots].sum() / total
    if not sample.states_recur:
        return Coverage(max(avoided, fitted.nuisances.behaviour.unsupported(fitted.policies)), 0.0, 0.0)
    untried, error = flow * (sample.cell_counts == 0), guessing_error(fitted)
    own = (np.ptp(sample.value_range) ** 2 / 4 if error is None else error) * (untried**2).sum()
    shared = (untried * by_state(fitted.q)).sum((1, 2, 3)).var() * sample.n_folds
    return Coverage(avoided, untried.sum() / total, own + shared)


def coverage_problems(found: Coverage, guesses: bool) -> list[str]:
    """`guesses` says whether the estimator has a Q to fill the gaps with."""
    if found.avoided > _AVOIDED:
        return [
            f"Poor overlap: {found.avoided:.0%} of the profile's play uses moves that the logged players never make."
        ]
    if found.untried > (_UNTRIED if guesses else _UNTRIED_WITHOUT_Q):
        return [f"Poor overlap: {found.untried:.0%} of the profile's play is on moves never tried in that state."]
    return []


def unexplored(nuisances: Nuisances) -> bool:
    """Where states do not recur: whether the logged players never make some moves, which a response might."""
    first, second = nuisances.sample.states.uniform()
    return (
        not nuisances.counted.states_recur and nuisances.behaviour.unsupported((first[None], second[None])) > _AVOIDED
    )


def weight_problems(fitted: Fitted, scored: Scored, cumulative: bool) -> tuple[float, list[str]]:
    """The effective sample size, and what is wrong with the weights."""
    sample, logs = fitted.sample, fitted.sample.logs
    size, groups = (
        effective_size(np.bincount(by, sample.weight * scored.weights)) for by in (sample.block, sample.unit)
    )
    problems = []
    if not scored.weights.any():
        return 0.0, ["No overlap: every weight is 0."]
    if cumulative:
        ratio = scored.ratio
        means, squares = step_means(logs, ratio), step_means(logs, sample.weight * ratio**2)
        # Right ratios average 1 at every step. Where they do not, the episodes that matter are missing.
        sizes = logs.n_episodes * np.minimum(means, 1) ** 2 / squares.clip(1e-300)
        mass = (
            np.bincount(logs.step, sample.weight * ratio) / means.clip(1e-300) * sample.gamma ** np.arange(len(means))
        )
        thin = mass[(sizes < ENOUGH_EPISODES) | (np.abs(means - 1) > _OFF_MEAN)].sum() / mass.sum()
        size = min(size, float(np.average(sizes, weights=mass)))
        if thin > _THIN_STEPS:
            problems.append(
                f"Poor overlap: the effective sample size is {size:.1f} of {logs.n_episodes}, and less in later steps."
            )
    if size < ENOUGH_EPISODES and not problems:
        problems.append(f"Too little data: the effective sample size is {size:.1f} of {logs.n_episodes} episodes.")
    if groups < _ENOUGH_GROUPS and not problems:
        problems.append(f"Too little data: the logs are worth {groups:.1f} groups.")
    if scored.clipped:
        problems.append(f"{scored.clipped:.1%} of the weights were clipped, which biases the estimate.")
    return size, problems


def cut_off_problems(fitted: Fitted) -> list[str]:
    """IS has no value function to stand in for the steps after a log is cut."""
    logs, gamma = fitted.sample.logs, fitted.sample.gamma
    cut = logs.lengths[~logs.terminated]
    if gamma**cut @ logs.relative_weight[~logs.terminated] / logs.n_episodes < _CUT_OFF:
        return []
    steps = f"{cut.min()}" if cut.min() == cut.max() else f"{cut.min()} to {cut.max()}"
    return [f"It covers {steps} steps only of the {len(cut)} games that were cut off, and leaves out the rest."]


def untried_share(sample: Sample, dynamics: Dynamics | None, policies: Pair) -> dict[str, float]:
    """Of the play between each policy and its best response: the share on moves that no log shows.

    Without a model the game is the counted one, where play stops at the first such move, so the share is understated.
    """
    if dynamics:
        sample, model = dynamics.sample, dynamics.pooled
    else:
        measured = not sample.states_recur and (sample.states.obs % 1).any()
        sample, model = counted_game(sample, Encoder.fit(sample.states) if measured else None)
    model, shares = replace(model, gamma=min(model.gamma, 1 - _ROUGH)), []
    for player in (0, 1):
        duel = seated(model.best_response(policies[1 - player], player, _ROUGH)[1], policies[1 - player], player)
        flow = model.visits(duel, _ROUGH)[:, None, None] * model.played(duel)
        shares.append(flow[dynamics.untried if dynamics else sample.cell_counts == 0].sum() / flow.sum())
    return {"overlap/untried_against_response": float(np.mean(shares))}
