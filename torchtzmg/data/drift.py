"""Logs pooled from players or periods that differ.

If the players change while the outcomes do, an action is credited with the times at which it was in fashion. Weighing
each row by the inverse of its own probability, within its cell, undoes that.
"""

from dataclasses import replace

import numpy as np

from torchtzmg.data.checks import contradictions
from torchtzmg.data.dependence import codes, depends, explained, means_by, neighbourhoods
from torchtzmg.data.sample import Sample

_PERIODS, _MOST_ROWS, _LEAST_ROWS, _MOST_ACTIONS = 10, 60_000, 200, 6
_ERRORS, _LEAST_SHARE = 4.0, 1e-3  # each of two tests must find this much
_SORTED = 0.6  # the share of the returns' variance past which the order is by result, not by time
_ROUNDING = 0.02  # in a log-probability


def balanced(sample: Sample, trust_probabilities: bool) -> Sample:
    logs = sample.logs
    if logs.controls is not None:
        return sample
    probs = {p: own for p, own in enumerate(logs.probs) if own is not None and trust_probabilities}
    log_prob = sum(map(np.log, probs.values()), np.zeros(len(logs)))
    varies = sample.states_recur and np.abs(log_prob - means_by(log_prob, sample.cell)).max() > _ROUNDING
    period = np.arange(len(logs)) * _PERIODS // len(logs)
    drifts = explained(logs.returns(), period[logs.first_rows]) < _SORTED and _confounds(sample, period)
    if not (varies or drifts):
        return sample
    probs = {p: own for p, own in probs.items() if p not in contradictions(logs)}
    unlogged = [p for p in range(logs.schema.players) if p not in probs]
    place = sample.state if sample.states_recur else neighbourhoods(logs.obs)[0]
    inverse = np.prod([np.ones(len(logs)), *(1 / own for own in probs.values())], axis=0)
    if drifts and unlogged:
        situation = codes(place, period)
        inverse *= np.bincount(situation)[situation] / _times(codes(situation, *logs.actions[:, unlogged].T))
    balance = inverse / means_by(inverse, codes(place, *logs.actions.T), sample.weight)
    # Probabilities correct for what was played, but not for where the players' earlier moves had led.
    several_steps = logs.lengths.max() > 1
    pooled = several_steps and varies and _confounds(sample, codes((log_prob / _ROUNDING).round()))
    doubt = (
        "Drift: the players and the outcomes of the same moves both differ between parts of the logs. Use one part, "
        "or add what changed as an obs_* column."
    )
    unsure = pooled or (drifts and (several_steps or bool(unlogged)))
    return replace(sample, balance=balance, doubts=sample.doubts + (doubt,) * unsure)


def _times(labels: np.ndarray) -> np.ndarray:
    return np.bincount(labels)[labels]


def _confounds(sample: Sample, part: np.ndarray) -> bool:
    """Whether both the outcomes of a move and the choice of moves depend on the part of the logs."""
    rows = np.flatnonzero(sample.usable & (sample.donor < 0))
    rows = rows[:: 1 + len(rows) // _MOST_ROWS]
    if len(rows) < _LEAST_ROWS:
        return False
    (place, exact), actions, part = (
        neighbourhoods(sample.states.rows[sample.state[rows]]),
        sample.logs.actions[rows],
        part[rows],
    )

    def differs(values: np.ndarray, given: np.ndarray) -> bool:
        return depends(values, [given], [part, codes(given, part)], _ERRORS, _LEAST_SHARE)

    outcomes = [sample.logs.reward[rows], *[1.0 * sample.ended[rows], sample.next_state[rows] % 2.0] * exact]
    played = (1.0 * (own == action) for own in actions.T for action in np.argsort(-np.bincount(own))[:_MOST_ACTIONS])
    cell = codes(place, *actions.T)
    return any(differs(own, cell) for own in outcomes) and any(differs(own, place) for own in played)
