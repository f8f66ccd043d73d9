"""From logs to a sample."""

from dataclasses import replace

import numpy as np

from torchtzmg.config import FitConfig
from torchtzmg.data.blocks import blocks
from torchtzmg.data.cells import has_choice, take_turns
from torchtzmg.data.cut_offs import completed, refuse_hidden_clock
from torchtzmg.data.drift import balanced
from torchtzmg.data.logs import Logs
from torchtzmg.data.sample import Sample, discounted_steps
from torchtzmg.data.states import States
from torchtzmg.errors import InputError


def make_sample(
    logs: Logs, gamma: float, horizon: int | None = None, folds: int = 5, seed: int = 0, reference: Sample | None = None
) -> Sample:
    """With a `reference` the logs are a later piece, which need not be enough to learn from by itself."""
    alone = reference is None
    if not 0 <= gamma <= 1:
        raise InputError(f"The discount gamma must be between 0 and 1, not {gamma}.")
    if horizon is not None:
        if horizon < 1:
            raise InputError(f"The horizon must be at least 1, not {horizon}.")
        logs = logs.select(np.ones(logs.n_episodes, dtype=bool), horizon)
        if alone and not logs.terminated.any():
            raise InputError(
                f"No episode reaches the horizon of {horizon}; the longest has {logs.lengths.max()} steps."
            )
    if alone and gamma == 1 and not logs.terminated.any():
        raise InputError(
            "A discount of 1 needs games that end, and these are all cut off. Lower gamma, or give a horizon."
        )
    block, copies = blocks(logs, gamma, horizon, folds)
    unit, what = (block, "episodes") if logs.group is None else (logs.group_index[logs.episode], "groups")
    if alone and folds > unit.max() + 1:
        raise InputError(f"{folds} folds need at least {folds} {what}, but the logs have {unit.max() + 1}.")
    continued = ~logs.terminated & ~np.isnan(logs.last_obs).any(1)
    masks = None
    if logs.legal and logs.last_legal:
        continued &= logs.last_legal[0].any(1) & logs.last_legal[1].any(1)
        first, second = (
            np.vstack([now, last[continued]]) for now, last in zip(logs.legal, logs.last_legal, strict=True)
        )
        masks = first, second
    step = None if horizon is None else np.concatenate([logs.step, logs.lengths[continued]])
    states, which = States(logs.schema, np.vstack([logs.obs, logs.last_obs[continued]]), masks, step).distinct()
    states = replace(states, mover=_movers(states, which[: len(logs)], logs.step))
    state, last_state = which[: len(logs)], np.full(logs.n_episodes, -1)
    last_state[continued] = which[len(logs) :]
    ended = logs.following(np.zeros(len(logs), dtype=bool), logs.terminated)
    fold = (np.random.default_rng(seed).permutation(unit.max() + 1) % folds)[unit]
    following, no_donor = logs.following(state, last_state), np.full(len(logs), -1)
    by_row = state, following, ended, fold, block, unit, no_donor, np.ones(len(logs))
    notes = (f"{copies:,} episodes are copies of others, and add no evidence.",) * bool(copies)
    sample = Sample(logs, gamma, horizon, folds, states, *by_row, notes=notes, doubts=logs.doubts)
    if horizon is None:
        refuse_hidden_clock(sample)
    return replace(completed(sample, seed), reference=reference)


def _movers(states: States, state: np.ndarray, step: np.ndarray) -> np.ndarray | None:
    """1 where player 2 moves, if the players take turns.

    Masks cannot tell a player who waits from one whose only move is the first action. There turns go as usual.
    """
    if not states.masks or not take_turns(states.masks):
        return None
    first, second = map(has_choice, states.masks)
    before, after, mover, known = state[:-1][step[1:] > 0], state[1:][step[1:] > 0], second.copy(), first | second
    changes = (mover[before] != mover[after])[known[before] & known[after]]
    while (settled := known[before] & ~known[after]).any():
        mover[after[settled]], known[after[settled]] = mover[before[settled]] ^ (2 * changes.sum() > len(changes)), True
    return 1.0 * mover


def sample_of(logs: Logs, config: FitConfig, reference: Sample | None = None) -> Sample:
    """As learners and estimators take it: centred, and balanced against drift."""
    if config.gamma is None:
        raise TypeError("The discount must be settled before a sample is made.")
    sample = make_sample(logs, config.gamma, config.horizon, config.folds, config.seed, reference)
    return balanced(_centred(sample), config.behaviour != "fitted")


def _centred(sample: Sample) -> Sample:
    """Where every game lasts equally long, a constant in the rewards means nothing, so their median is taken out.

    Otherwise a model that ends such a game by mistake, even rarely, would take that constant for a gain or a loss.
    """
    logs, gamma = sample.logs, sample.gamma
    ended = logs.lengths[logs.terminated]
    steps = sample.horizon or (logs.lengths.max() if logs.terminated.all() else np.inf)
    centre = float(np.quantile(logs.reward, 0.5, method="lower")) if (ended == steps).all() else 0.0
    centre, steps = (sample.reference.centre, sample.reference.game_length) if sample.reference else (centre, steps)
    if not centre:
        return sample
    # A game that ends early, as one in a later shard might, forgoes the constant for the steps that were left.
    paid_for = np.where(sample.ended, discounted_steps(gamma, steps - logs.step), 1.0)
    return replace(sample, logs=replace(logs, reward=logs.reward - centre * paid_for), centre=centre, game_length=steps)
