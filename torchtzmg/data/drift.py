"""Logs pooled from players or periods that differ.

If the players change while the outcomes do, an action is credited with the times at which it was in fashion. Weighing
each row by the inverse of its own probability, within its cell, undoes that.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from torchtzmg.data.checks import contradictions
from torchtzmg.data.dependence import Evidence, codes, depends, means_by, neighbourhoods, thinned
from torchtzmg.data.logs import Logs
from torchtzmg.data.sample import Sample

_PERIODS = (10, 70)
_MOST_ROWS, _LEAST_ROWS, _MOST_ACTIONS = 60_000, 200, 6
_EFFECT = Evidence(errors=4.0, share=1e-3)  # for each of two tests
_SORTED = 0.002  # returns that rise, or fall, less often than this from one game to the next have been sorted
_ROUNDING = 0.02  # in a log-probability


def balanced(sample: Sample, trust_probabilities: bool) -> Sample:
    logs = sample.logs
    if logs.controls is not None:
        return sample
    probs = {p: own for p, own in enumerate(logs.probs) if own is not None and trust_probabilities}
    log_prob = sum(map(np.log, probs.values()), np.zeros(len(logs)))
    varies = sample.states_recur and np.abs(log_prob - means_by(log_prob, sample.cell)).max() > _ROUNDING
    # Shards are fair samples, so what the first piece lacks is not looked for again.
    suspect = sample.reference is None or np.ptp(sample.reference.balance) or sample.reference.doubts
    period = next((own for own in _periods(logs) if suspect and _confounds(sample, own)), None)
    drifts = period is not None
    if not (varies or drifts):
        return sample
    wrong = contradictions(logs)
    probs = {p: own for p, own in probs.items() if p not in wrong}
    unlogged = [p for p in range(logs.schema.players) if p not in probs]
    place = sample.state if sample.states_recur else neighbourhoods(logs.obs)[0]
    inverse = np.prod([np.ones(len(logs)), *(1 / own for own in probs.values())], axis=0)
    if period is not None and unlogged:
        situation = codes(place, period)
        inverse *= _times(situation) / _times(codes(situation, *logs.actions[:, unlogged].T))
    balance = inverse / means_by(inverse, codes(place, *logs.actions.T), sample.weight)
    # Probabilities correct for what was played, but not for where the players' earlier moves had led.
    several_steps = bool(logs.lengths.max() > 1)
    pooled = several_steps and varies and _confounds(sample, codes((log_prob / _ROUNDING).round()))
    doubt = (
        "Drift: the players and the outcomes of the same moves both differ between parts of the logs. Use one part, "
        "or add what changed as an obs_* column."
    )
    unsure = pooled or (drifts and (several_steps or bool(unlogged)))
    return replace(sample, balance=balance, doubts=sample.doubts + (doubt,) * unsure)


def _periods(logs: Logs) -> Iterator[np.ndarray]:
    """Each row's period, by the order of the ids and by that of the source. An order by result is not one of time."""
    orders = [np.arange(logs.n_episodes)]
    if logs.arrival is not None and (np.diff(logs.arrival) < 0).any():
        orders.append(np.argsort(logs.arrival))
    for order in orders:
        steps = np.diff(logs.returns()[order])
        if logs.n_episodes < _LEAST_ROWS or min((steps > 0).mean(), (steps < 0).mean()) > _SORTED:
            before = np.empty(logs.n_episodes, dtype=np.int64)
            before[order] = logs.lengths[order].cumsum() - logs.lengths[order]
            yield from ((before[logs.episode] + logs.step) * count // len(logs) for count in _PERIODS)


def _times(labels: np.ndarray) -> np.ndarray:
    return np.bincount(labels)[labels]


def _confounds(sample: Sample, part: np.ndarray) -> bool:
    """Whether both the outcomes of a move and the choice of moves depend on the part of the logs."""
    rows = np.flatnonzero(sample.usable & (sample.donor < 0))
    rows = thinned(rows, _MOST_ROWS)
    if len(rows) < _LEAST_ROWS:
        return False
    (place, exact), part = neighbourhoods(sample.states.rows[sample.state[rows]]), part[rows]
    # Within a neighbourhood, an episode's rows are alike merely because its state lasts.
    actions, block = sample.logs.actions[rows], rows if exact else sample.logs.episode[rows]

    def differs(values: np.ndarray, given: np.ndarray) -> bool:
        return depends(values, [given], [part, codes(given, part)], block, _EFFECT)

    following = np.random.default_rng(0).normal(size=len(sample.states) + 1)[sample.next_state[rows]]
    outcomes = [sample.logs.reward[rows], *[following] * exact]
    played = (1.0 * (own == action) for own in actions.T for action in np.argsort(-np.bincount(own))[:_MOST_ACTIONS])
    cell = codes(place, *actions.T)
    return any(differs(own, cell) for own in outcomes) and any(differs(own, place) for own in played)
