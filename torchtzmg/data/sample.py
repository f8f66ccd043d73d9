"""Logs prepared for learning: rows indexed by state, under a discount and a horizon, in folds."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_banded

from torchtzmg.config import FitConfig
from torchtzmg.data.limits import MAX_CELLS, check_limit
from torchtzmg.data.logs import Logs
from torchtzmg.data.schema import Pair
from torchtzmg.data.states import States
from torchtzmg.errors import InputError

_MOSTLY = 0.6


def sum_to_go(terms: np.ndarray, carry: np.ndarray) -> np.ndarray:
    """Solve x[i] = terms[i] + carry[i] * x[i + 1]. The carry must be 0 on each episode's last row."""
    return solve_banded((0, 1), np.stack([-np.roll(carry, 1), np.ones(len(carry))]), terms, check_finite=False)


@dataclass(frozen=True, eq=False)
class Sample:
    logs: Logs
    gamma: float
    horizon: int | None
    n_folds: int
    states: States
    # One entry per row.
    state: np.ndarray
    next_state: np.ndarray  # -1 where the game ended, or nothing is known
    ended: np.ndarray
    fold: np.ndarray
    reference: "Sample | None" = None  # for a shard: the first shard, whose scaling all of them share
    point: np.ndarray | None = None  # per row, where states were merged: equal for rows that were truly alike

    @property
    def basis(self) -> "Sample":
        return self.reference or self

    @cached_property
    def usable(self) -> np.ndarray:
        """Rows whose outcome is known: all but cut-off rows without a next state."""
        return self.ended | (self.next_state >= 0)

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        return len(self.states), *self.states.schema.n_actions

    @cached_property
    def n_cells(self) -> int:
        return int(np.prod(self.shape))

    @cached_property
    def cell(self) -> np.ndarray:
        """Each row's state and pair of actions, as one index."""
        return np.ravel_multi_index((self.state, *self.logs.actions.T), self.shape)

    @cached_property
    def cell_counts(self) -> np.ndarray:
        return self.by_cell(self.usable)

    @cached_property
    def state_counts(self) -> np.ndarray:
        return self.cell_counts.sum((1, 2))

    @cached_property
    def start(self) -> np.ndarray:
        return np.bincount(self.state[self.logs.first_rows], minlength=len(self.states)) / self.logs.n_episodes

    @cached_property
    def scale(self) -> float:
        """Learners divide rewards by this. Centring them would change the best policy where games end."""
        return float(np.abs(self.logs.reward).max()) or 1.0

    @cached_property
    def value_range(self) -> tuple[float, float]:
        """The least and the most that any state can be worth, if rewards stay within those logged."""
        reward = np.append(self.logs.reward, 0.0)
        along = reward[np.append(~self.ended, True)]
        steps = self.horizon or (self.logs.lengths.max() if self.gamma == 1 else np.inf)
        before = steps - 1 if self.gamma == 1 else (1 - self.gamma ** (steps - 1)) / (1 - self.gamma)
        last = self.gamma ** (steps - 1)
        least, most = self.reference.value_range if self.reference else (0.0, 0.0)
        return (
            float(min(least, reward.min(), along.min() * before + last * reward.min())),
            float(max(most, reward.max(), along.max() * before + last * reward.max())),
        )

    def episodes_visiting(self, label: np.ndarray) -> np.ndarray:
        """For each label, from a label per row."""
        return np.bincount(np.unique(label * self.logs.n_episodes + self.logs.episode) // self.logs.n_episodes)

    @cached_property
    def recurring(self) -> np.ndarray:
        """The rows at a state that another episode visits too."""
        label = self.state if self.point is None else self.point
        return self.episodes_visiting(label)[label] > 1

    @cached_property
    def states_recur(self) -> bool:
        """Whether most rows do, so that tables say something."""
        return self.reference.states_recur if self.reference else bool(self.recurring.mean() > _MOSTLY)

    def merged(self, states: States, which: np.ndarray, point: np.ndarray) -> "Sample":
        """With each state replaced by one of `states`. `point` is equal for those that are truly alike."""
        next_state = np.where(self.next_state >= 0, which[self.next_state], -1)
        point = np.unique(point, return_inverse=True)[1][self.state]
        return replace(self, states=states, state=which[self.state], next_state=next_state, point=point, reference=None)

    @cached_property
    def blind_spots(self) -> np.ndarray:
        """Legal cells that the logged players avoid, as opposed to those that the logs merely happen to miss."""
        rows, legal = self.cell_counts, self.states.legal_pairs
        played = (rows.sum((0, 2)) > 0)[:, None] & (rows.sum((0, 1)) > 0)
        well_visited = self.state_counts >= 50 * legal.sum((1, 2))
        return legal & (rows == 0) & (~played | well_visited[:, None, None])

    def returns_to_go(self) -> np.ndarray:
        return sum_to_go(self.logs.reward, self.gamma * self.logs.following(self.usable, np.array(False)))

    def by_cell(self, values: np.ndarray) -> np.ndarray:
        """Sum rows into `[S, A1, A2]`."""
        return np.bincount(self.cell, values, self.n_cells).reshape(self.shape)

    def at_rows(self, values: np.ndarray, index: np.ndarray) -> np.ndarray:
        """Each row's out-of-fold entry of `[folds or 1, ...]`; 0 where the flat index is -1."""
        flat = values.reshape(len(values), -1)
        return np.where(index >= 0, flat[self.fold % len(flat), index], 0.0)

    def taken(self, policies: Pair) -> np.ndarray:
        """The probability that policies of shape `[folds or 1, S, A]` give each row's pair of actions."""
        first, second = (
            self.at_rows(policy, self.state * policy.shape[-1] + action)
            for policy, action in zip(policies, self.logs.actions.T, strict=True)
        )
        return first * second


def make_sample(logs: Logs, gamma: float, horizon: int | None = None, folds: int = 5, seed: int = 0) -> Sample:
    if not 0 <= gamma <= 1:
        raise InputError(f"The discount gamma must be between 0 and 1, not {gamma}.")
    if horizon is not None:
        if horizon < 1:
            raise InputError(f"The horizon must be at least 1, not {horizon}.")
        logs = logs.select(np.ones(logs.n_episodes, dtype=bool), horizon)
        if not logs.terminated.any():
            raise InputError(
                f"No episode reaches the horizon of {horizon}; the longest has {logs.lengths.max()} steps."
            )
    if gamma == 1 and not logs.terminated.any():
        raise InputError(
            "A discount of 1 needs games that end, and these are all cut off. Lower gamma, or give a horizon."
        )
    if folds > logs.n_episodes:
        raise InputError(f"{folds} folds need at least {folds} episodes, but the logs have {logs.n_episodes}.")
    open_ended = ~logs.terminated & ~np.isnan(logs.last_obs).any(1)
    masks = None
    if logs.legal and logs.last_legal:
        open_ended &= logs.last_legal[0].any(1) & logs.last_legal[1].any(1)
        first, second = (
            np.vstack([now, last[open_ended]]) for now, last in zip(logs.legal, logs.last_legal, strict=True)
        )
        masks = first, second
    step = None if horizon is None else np.concatenate([logs.step, logs.lengths[open_ended]])
    states, which = States(logs.schema, np.vstack([logs.obs, logs.last_obs[open_ended]]), masks, step).distinct()
    cells = len(states) * int(np.prod(logs.schema.n_actions))
    check_limit(cells, MAX_CELLS, "states times pairs of actions", "Work in smaller pieces with --shard-rows.")
    state, last_state = which[: len(logs)], np.full(logs.n_episodes, -1)
    last_state[open_ended] = which[len(logs) :]
    ended = logs.following(np.zeros(len(logs), dtype=bool), logs.terminated)
    fold = (np.random.default_rng(seed).permutation(logs.n_episodes) % folds)[logs.episode]
    sample = Sample(logs, gamma, horizon, folds, states, state, logs.following(state, last_state), ended, fold)
    if horizon is None:
        _refuse_hidden_clock(sample)
    return sample if sample.usable.all() or not ended.any() else _balance_cut_offs(sample, seed)


def sample_of(logs: Logs, config: FitConfig, reference: Sample | None = None) -> Sample:
    if config.gamma is None:
        raise TypeError("The discount must be settled before a sample is made.")
    return replace(make_sample(logs, config.gamma, config.horizon, config.folds, config.seed), reference=reference)


def _balance_cut_offs(sample: Sample, seed: int) -> Sample:
    """Only rows that go on can lack their next state, so leaving those out would overstate the chance of ending."""
    unknown, logs = ~sample.usable, sample.logs
    if sample.states_recur:  # each borrows the next state of a random row of its cell, if one went on
        donors = np.flatnonzero(sample.next_state >= 0)
        donors = donors[np.argsort(sample.cell[donors], kind="stable")]
        first, last = (np.searchsorted(sample.cell[donors], sample.cell[unknown], side) for side in ("left", "right"))
        drawn = first + (np.random.default_rng(seed).random(len(first)) * (last - first)).astype(int)
        next_state = sample.next_state.copy()
        next_state[np.flatnonzero(unknown)[last > first]] = sample.next_state[donors[drawn[last > first]]]
        return replace(sample, next_state=next_state)
    at_cut = logs.step == logs.lengths.max() - 1
    if unknown[at_cut].mean() > 0.5 and (sample.ended & ~at_cut).any():  # a step limit: all of that step is left out
        return replace(sample, ended=sample.ended & ~at_cut)
    return sample


def _refuse_hidden_clock(sample: Sample) -> None:
    """Games that end at a fixed step, unseen in the state, would be valued as if they ended at random."""
    logs = sample.logs
    limit = int(logs.lengths.max())
    at_limit = logs.step == limit - 1
    ends = at_limit & sample.ended
    if limit == 1 or ends.sum() < max(3, 0.05 * sample.ended.sum()) or (at_limit & ~sample.ended).any():
        return
    all_at_limit = ends.sum() == sample.ended.sum()
    if sample.states_recur:
        hazard = (np.bincount(sample.state, sample.ended) / np.bincount(sample.state).clip(1))[sample.state[ends]]
        hidden = (hazard < 1).any() if all_at_limit else np.log(hazard).sum() < -25
    else:
        late, early = logs.obs[ends], logs.obs[~at_limit]
        shown = ((late.min(0) > early.max(0)) | (late.max(0) < early.min(0))).any()
        categories = np.flatnonzero(logs.schema.categorical)
        shown |= any(not np.isin(late[:, column], early[:, column]).any() for column in categories)
        hidden = not shown and (all_at_limit or ends.sum() >= 20)
    if hidden:
        raise InputError(
            f"Games end at step {limit}, and the observations do not show it. Pass --horizon {limit}. "
            "If the log was only cut there, mark those rows truncated."
        )
