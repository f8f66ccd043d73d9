"""The pieces of the logs that count as independent: usually episodes, but not if they are copies, or few and long."""

import numpy as np

from torchtzmg.data.axes import FEW_VALUES
from torchtzmg.data.dependence import codes
from torchtzmg.data.logs import Logs
from torchtzmg.data.provenance import content_keys
from torchtzmg.data.states import row_keys

ENOUGH_EPISODES = 30  # below this many effective episodes, a Student interval on weighted scores is too narrow
_MOST_COPIES = 5  # more alike games than this are a habit of the players
_BEYOND_CHANCE = 5.0  # nats, on top of the number of pairs of games
_ROWS_FOR_HABITS = 20  # at a state, to tell how predictable play is there
_BLOCK_HORIZONS, _MOST_BLOCKS, _LEAST_BLOCK = 2.0, 400, 20


def originals(logs: Logs) -> np.ndarray:
    """For each episode, the first of those that are the same game logged again. Short games repeat by chance."""
    _, first, game, times = np.unique(content_keys(logs), return_index=True, return_inverse=True, return_counts=True)
    own, repeated = np.arange(logs.n_episodes), (times[game] > 1) & (times[game] <= _MOST_COPIES)
    if not repeated.any():
        return own
    return np.where(repeated & (_surprise(logs) > 2 * np.log(logs.n_episodes) + _BEYOND_CHANCE), first[game], own)


def _surprise(logs: Logs) -> np.ndarray:
    """In nats, how unlikely each game is to be played again: from its choices, and from its finest measurement."""
    state, ones = codes(row_keys(logs.obs)), np.ones(len(logs))
    state = np.where(np.bincount(state)[state] >= _ROWS_FOR_HABITS, state + 1, 0)
    cell = codes(state, *logs.actions.T)
    choices = np.log(np.bincount(state, ones)[state] / np.bincount(cell, ones)[cell])
    if logs.probs[0] is not None and logs.controls is None:
        choices = np.minimum(choices, -np.log(logs.probs[0] * (1 if logs.probs[1] is None else logs.probs[1])))
    precision = np.zeros(len(logs))
    for values in (logs.reward, *logs.obs.T[:FEW_VALUES], *([] if logs.controls is None else logs.controls.T)):
        distinct, which, rows = np.unique(values, return_inverse=True, return_counts=True)
        if len(distinct) > FEW_VALUES:
            steps = np.log(np.median(np.diff(distinct)) * len(distinct) / np.diff(distinct).min())
            precision += steps * (rows[which] <= _MOST_COPIES)
    return logs.per_episode(choices + precision)


def blocks(logs: Logs, gamma: float, horizon: int | None, folds: int) -> tuple[np.ndarray, int]:
    """Each row's block, from 0, and how many episodes are copies.

    Bellman residuals are uncorrelated in a Markov game, so a few long games can be cut into many blocks.
    """
    original = originals(logs)
    copies, game = int((original != np.arange(len(original))).sum()), codes(original)[logs.episode]
    games = logs.n_episodes - copies
    if games >= ENOUGH_EPISODES or gamma == 1 or horizon or logs.group is not None:
        return game, copies
    length = max(_BLOCK_HORIZONS / (1 - gamma), len(logs) / _MOST_BLOCKS)
    length = max(_LEAST_BLOCK, int(length if games >= folds else min(length, logs.lengths.max() // folds)))
    if logs.lengths.max() < 2 * length:
        return game, copies
    return codes(game * len(logs) + logs.step // length), copies
