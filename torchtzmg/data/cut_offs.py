"""Logs that stop before the game does, and games that stop at a step which the state does not show."""

from dataclasses import replace

import numpy as np

from torchtzmg.data.dependence import codes, comparable, nearest
from torchtzmg.data.logs import Logs
from torchtzmg.data.sample import Sample
from torchtzmg.errors import InputError

_NEGLIGIBLE = 0.005  # a share of the rows that may be left out, sooner than borrow from states that are only near
_ERRORS = 5.0
_LEAST_ENDS, _MANY_ENDS, _NOTABLE_ENDS = 3, 20, 0.05  # endings at the last step: two counts, and a share of all
_FITTED_ROWS, _ROWS_PER_WEIGHT = 10_000, 4
_UNLIKELY = 25.0  # nats
_ODD_GAMES = 0.02  # a share that may run past a step limit without disproving it


def completed(sample: Sample, seed: int) -> Sample:
    """A cut-off row without its next state borrows that of a like row which went on.

    Leaving it out would lose its reward and overstate the chance of ending, since only rows that go on can lack one.
    """
    unknown, donors, logs = np.flatnonzero(~sample.usable), np.flatnonzero(sample.next_state >= 0), sample.logs
    if not len(unknown) or not len(donors):
        return sample
    donor = sample.donor.copy()
    donor[unknown] = _in_same_cell(sample, unknown, donors, seed)
    near = donor[unknown]
    if (near < 0).any():
        near = np.where(near >= 0, near, _nearby(sample, unknown, donors))
    gap = (logs.reward[unknown] - logs.reward[near]) * (near >= 0)
    informative = bool(abs(gap.sum()) > _ERRORS * np.linalg.norm(gap))
    if informative or (not sample.states_recur and len(unknown) > _NEGLIGIBLE * len(logs)):
        donor[unknown] = near
    next_state = np.where(donor >= 0, sample.next_state[donor], sample.next_state)
    at_cut = logs.step == logs.lengths.max() - 1
    # At a step limit whose rows found no donors, the endings go too.
    lost = (next_state[at_cut & ~sample.ended] < 0).sum() > at_cut.sum() / 2 and (sample.ended & ~at_cut).any()
    doubt = "Logs stop after unusual rewards, and never show what follows those. Give next_obs_* on cut-off rows."
    return replace(
        sample,
        donor=donor,
        next_state=next_state,
        ended=sample.ended & ~(at_cut & lost & (not sample.states_recur)),
        doubts=sample.doubts + (doubt,) * (informative and len(sample.states) > 1),
    )


def _in_same_cell(sample: Sample, rows: np.ndarray, donors: np.ndarray, seed: int) -> np.ndarray:
    """A random donor with each row's state and actions, or -1."""
    donors = donors[np.argsort(sample.cell[donors], kind="stable")]
    first, last = (np.searchsorted(sample.cell[donors], sample.cell[rows], side) for side in ("left", "right"))
    drawn = first + (np.random.default_rng(seed).random(len(rows)) * (last - first)).astype(int)
    return np.where(last > first, donors[drawn.clip(max=len(donors) - 1)], -1)


def _nearby(sample: Sample, rows: np.ndarray, donors: np.ndarray) -> np.ndarray:
    """The nearest donor with each row's actions, or -1. None is near if a clock has run past them all."""
    logs = sample.logs
    if (((logs.obs[rows] > logs.obs[donors].max(0)) | (logs.obs[rows] < logs.obs[donors].min(0))).mean(0) > 0.5).any():
        return np.full(len(rows), -1)
    kind = codes(*logs.actions.T, logs.step * bool(sample.horizon))
    points, found = comparable(sample.states.obs), np.full(len(rows), -1)
    asking, giving = (np.argsort(kind[own], kind="stable") for own in (rows, donors))
    kinds, starts = np.unique(kind[rows[asking]], return_index=True)
    spans = np.searchsorted(kind[donors[giving]], [kinds, kinds + 1]).T
    for asked, (start, stop) in zip(np.split(asking, starts[1:]), spans, strict=True):
        if len(alike := donors[giving[start:stop]]):
            found[asked] = alike[nearest(points[sample.state[rows[asked]]], points[sample.state[alike]])[:, 0]]
    return found


def _step_as_shown(logs: Logs) -> np.ndarray:
    """The weighted sum of the columns that is nearest to the step, as the number of pieces on a board may be."""
    inputs, some = np.column_stack([np.ones(len(logs)), logs.obs]), slice(None, None, 1 + len(logs) // _FITTED_ROWS)
    if inputs.shape[1] * _ROWS_PER_WEIGHT > len(inputs[some]):
        return np.zeros(len(logs))
    return inputs @ np.linalg.lstsq(inputs[some], logs.step[some])[0]


def refuse_hidden_clock(sample: Sample) -> None:
    """Games that end at a fixed step, unseen in the state, would be valued as if they ended at random."""
    logs = sample.logs
    limit = int(np.quantile(logs.lengths, 1 - _ODD_GAMES, method="higher"))
    limit = limit if np.mean(logs.lengths == limit) > 1 / 2 else int(logs.lengths.max())
    at_limit, odd = logs.step == limit - 1, (logs.lengths > limit)[logs.episode]
    ends = at_limit & sample.ended
    if (
        limit == 1
        or ends.sum() < max(_LEAST_ENDS, _NOTABLE_ENDS * sample.ended.sum())
        or (at_limit & ~sample.ended & ~odd).any()
    ):
        return
    all_at_limit = ends.sum() == (sample.ended & ~odd).sum()
    if sample.states_recur:
        hazard = (np.bincount(sample.state, sample.ended & ~odd) / np.bincount(sample.state, ~odd).clip(1))[
            sample.state[ends]
        ]
        hidden = (hazard < 1).any() if all_at_limit else np.log(hazard).sum() < -_UNLIKELY
    else:
        clocks = np.column_stack([logs.obs, _step_as_shown(logs)])
        late, early = clocks[ends], clocks[~at_limit & ~odd]
        shown = ((late.min(0) > early.max(0)) | (late.max(0) < early.min(0))).any()
        categories = np.flatnonzero(logs.schema.categorical)
        shown |= any(not np.isin(late[:, column], early[:, column]).any() for column in categories)
        hidden = not shown and (all_at_limit or ends.sum() >= _MANY_ENDS)
    if hidden:
        raise InputError(
            f"Games end at step {limit}, and the observations do not show it. Pass --horizon {limit}. "
            "If the log was only cut there, mark those rows truncated."
        )
