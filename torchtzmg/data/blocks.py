"""The pieces of the logs that count as independent: usually episodes, but not if they are copies, or few and long."""

from functools import cache, partial

import numpy as np

from torchtzmg.data.axes import FEW_VALUES
from torchtzmg.data.dependence import codes
from torchtzmg.data.logs import Logs
from torchtzmg.data.provenance import content_keys, move_keys
from torchtzmg.data.states import row_keys

ENOUGH_EPISODES = 30  # below this many effective episodes, a Student interval on weighted scores is too narrow
_DECIMALS, _UNROUNDED = 5, 10.0  # a reward with more decimals adds this many nats
_FEW_LONG = 10  # games, weighed by their lengths
_BEYOND_CHANCE = 5.0  # nats, on top of the number of pairs of games
_ROWS_FOR_HABITS = 20  # so many alike are the players' habit, not copies
_BLOCK_HORIZONS, _MOST_BLOCKS, _LEAST_BLOCK = 2.0, 400, 20


def originals(logs: Logs) -> np.ndarray:
    """For each episode, the first of those that are the same game logged again. Short games repeat by chance."""
    own, enough = np.arange(logs.n_episodes), 2 * np.log(logs.n_episodes) + _BEYOND_CHANCE
    choices = cache(partial(_choices, logs))
    # The same long run of choices gives away a copy that has been rounded. Equal measurements give away a short one.
    for keys, measures in ((move_keys, False), (content_keys, True)):
        _, first, game, times = np.unique(keys(logs), return_index=True, return_inverse=True, return_counts=True)
        if times.max() == 1:
            break
        if (repeated := (times[game] > 1) & (times[game] < _ROWS_FOR_HABITS)).any():
            surprise = logs.per_episode(choices() + (_precision(logs) if measures else 0))
            own = np.minimum(own, np.where(repeated & (surprise > enough), first[game], own))
    return own


def _choices(logs: Logs) -> np.ndarray:
    """In nats, how unlikely each row's actions are to be chosen again."""
    state = codes(row_keys(logs.obs))
    state = np.where(np.bincount(state)[state] >= _ROWS_FOR_HABITS, state + 1, 0)
    cell = codes(state, *logs.actions.T)
    choices = np.log(np.bincount(state)[state] / np.bincount(cell)[cell])
    if logs.probs[0] is None or logs.controls is not None:
        return choices
    stated: np.ndarray = logs.probs[0] if logs.probs[1] is None else logs.probs[0] * logs.probs[1]
    return np.minimum(choices, -np.log(stated))


def _precision(logs: Logs) -> np.ndarray:
    """The same for its measurements. States may come from a pool, so their digits count for less than a reward's."""
    nats = _UNROUNDED * (logs.reward.round(_DECIMALS) != logs.reward) * (len(np.unique(logs.reward)) > FEW_VALUES)
    for values in (logs.reward, *logs.obs.T[:FEW_VALUES], *([] if logs.controls is None else logs.controls.T)):
        distinct, which, rows = np.unique(values, return_inverse=True, return_counts=True)
        if len(distinct) > FEW_VALUES:
            steps = np.log(np.median(np.diff(distinct)) * len(distinct) / np.diff(distinct).min())
            nats = nats + steps * (rows[which] < _ROWS_FOR_HABITS)
    return nats


def blocks(logs: Logs, gamma: float, horizon: int | None, folds: int) -> tuple[np.ndarray, int]:
    """Each row's block, from 0, and how many episodes are copies.

    Bellman residuals are uncorrelated in a Markov game, so a few long games can be cut into many blocks.
    """
    original = originals(logs)
    copies, game = int((original != np.arange(len(original))).sum()), codes(original)[logs.episode]
    games = logs.n_episodes - copies
    few = games < ENOUGH_EPISODES or len(logs) ** 2 < _FEW_LONG * (logs.lengths @ logs.lengths)
    if not few or gamma == 1 or horizon or logs.group is not None:
        return game, copies
    length = max(_BLOCK_HORIZONS / (1 - gamma), len(logs) / _MOST_BLOCKS)
    length = max(_LEAST_BLOCK, int(length if games >= folds else min(length, logs.lengths.max() // folds)))
    if logs.lengths.max() < 2 * length:
        return game, copies
    return codes(game * len(logs) + logs.step // length), copies
