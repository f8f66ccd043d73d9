"""Whether logged probabilities agree with the actions beside them."""

import numpy as np

from torchtzmg.data.dependence import codes, comparable, nearest, thinned
from torchtzmg.data.logs import Logs
from torchtzmg.data.states import States

_MOST_ROWS, _NEIGHBOURS, _PARTS = 5000, 15, 4  # for looking at parts of the states
_SLACK, _ROUNDING, _ROUNDING_LOSS = 1.02, 1e-3, 0.005  # for rounded probabilities
_LEAST_VISITS = 10
_SIGMAS = 5.0  # many things are tested at once, and a false alarm discards good probabilities


def contradictions(logs: Logs) -> dict[int, str]:
    """For each player (from 0) whose probabilities the data contradict, the evidence in words."""
    if logs.controls is not None or all(probs is None for probs in logs.probs):
        return {}
    state = States(logs.schema, logs.obs, logs.legal).distinct()[1]
    found = {p: _contradiction(logs, state, p, probs) for p, probs in enumerate(logs.probs) if probs is not None}
    return {p: f"The data contradict prob_{p + 1}: {evidence}." for p, evidence in found.items() if evidence}


def _contradiction(logs: Logs, state: np.ndarray, player: int, probs: np.ndarray) -> str | None:
    labels, action = logs.schema.actions[player], logs.actions[:, player]
    # Under any logging policy, 1(action) / probability averages at most 1 wherever the action is legal.
    weight = logs.relative_weight[logs.episode]
    offered = weight @ logs.legal[player] if logs.legal else np.full(len(labels), weight.sum())
    total, squares = (np.bincount(action, (weight / probs) ** power, len(labels)) for power in (1, 2))
    excess = (total - _SLACK * offered) / np.sqrt(squares + 1)
    if excess.max() > _SIGMAS:
        worst = int(excess.argmax())
        return f"{labels[worst]!r} was played {total[worst] / offered[worst]:.2f} times as often as they imply"
    if np.bincount(state).mean() < _NEIGHBOURS and (share := _foreseen(logs, action, probs, weight)) is not None:
        return f"the action that like states favour was played {share:.2f} times as often as they imply"
    if logs.weight is not None:
        return None
    # Where a state and action always carry one probability, it must match the count.
    cells, cell, played = np.unique(state * len(labels) + action, return_inverse=True, return_counts=True)
    stated = np.bincount(cell, probs) / played
    if np.abs(probs - stated[cell]).max() > _ROUNDING:
        return None
    visits = np.bincount(state)[cells // len(labels)]
    gap = (np.abs(played - visits * stated) - _ROUNDING_LOSS * visits) / np.sqrt(
        visits * stated * (1 - stated).clip(0) + 4
    )
    if gap.max() > _SIGMAS + 1:
        worst = int(gap.argmax())
        label = labels[cells[worst] % len(labels)]
        count = f"{played[worst]} times in {visits[worst]}"
        return f"in one state {label!r} is given {stated[worst]:.3g} but was played {count}"
    return None


def _foreseen(logs: Logs, action: np.ndarray, probs: np.ndarray, weight: np.ndarray) -> float | None:
    """The same bound holds for an action guessed from other games. Returns the mean of a guess that breaks it."""
    half = logs.episode % 2 if logs.n_episodes > _PARTS else np.arange(len(logs)) * 2 // len(logs)
    taught, tried = (np.flatnonzero(half == own) for own in (0, 1))
    taught, tried = (thinned(own, _MOST_ROWS) for own in (taught, tried))
    if len(taught) < _NEIGHBOURS or not len(tried) or not logs.obs.shape[1]:
        return None
    points, actions = np.split(comparable(logs.obs[np.append(taught, tried)]), [len(taught)]), action.max() + 1
    votes = np.eye(actions, dtype=np.float32)[action[taught]] * (weight / probs)[taught, None].astype(np.float32)
    guesses = [votes[nearest(points[1], points[0], _NEIGHBOURS)].sum(1).argmax(1)]
    for column in np.vstack(points).T:  # one column at a time, since neighbours say little among many columns of noise
        part = codes(column) * _PARTS // (codes(column).max() + 1)
        guesses.append((np.eye(_PARTS)[part[: len(taught)]].T @ votes).argmax(1)[part[len(taught) :]])
    for guess in guesses:
        ratio = (action[tried] == guess) / probs[tried]
        excess = weight[tried] * (ratio - _SLACK)
        if excess.sum() > _SIGMAS * np.sqrt(excess @ excess + 1):
            return float(np.average(ratio, weights=weight[tried]))
    return None


def players_correlated(logs: Logs) -> bool:
    """Whether the two actions depend on each other given the state: a chi-squared test over well-visited states."""
    if logs.schema.players == 1 or logs.weight is not None:  # sampling by result correlates any players
        return False
    state = States(logs.schema, logs.obs, logs.legal).distinct()[1]
    first, second = logs.schema.n_actions
    common = np.bincount(state)[state] >= _LEAST_VISITS
    state, actions = np.unique(state[common], return_inverse=True)[1], logs.actions[common]
    cell = (state * first + actions[:, 0]) * second + actions[:, 1]
    counts = np.bincount(cell, minlength=(state.max(initial=-1) + 1) * first * second).reshape(-1, first, second)
    rows, columns, visits = (
        counts.sum(2, keepdims=True),
        counts.sum(1, keepdims=True),
        counts.sum((1, 2), keepdims=True),
    )
    expected = rows * columns / visits
    statistic = ((counts - expected) ** 2 / np.where(expected > 0, expected, 1)).sum()
    freedom = (((rows > 0).sum((1, 2)) - 1) * ((columns > 0).sum((1, 2)) - 1) * (visits / (visits - 1)).ravel()).sum()
    return bool(statistic > 1.1 * freedom + 2 * _SIGMAS * np.sqrt(2 * freedom) + 10)
