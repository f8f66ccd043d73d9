"""Logs prepared for learning: rows indexed by state, under a discount and a horizon, in folds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from scipy.linalg import solve_banded

from torchtzmg.data.cells import cell_index, has_choice, marginal
from torchtzmg.data.dependence import comparable, nearest
from torchtzmg.data.logs import Logs
from torchtzmg.data.schema import Pair
from torchtzmg.data.states import States, join_states

_MOSTLY, _OFTEN_NEW = 0.6, 0.1  # shares of rows
_OTHER_CATEGORY = 1e3  # a distance
_ROWS_PER_MOVE = 50  # at a state with so many, a move without any is being avoided


def sum_to_go(terms: np.ndarray, carry: np.ndarray) -> np.ndarray:
    """Solve x[i] = terms[i] + carry[i] * x[i + 1]. The carry must be 0 on each episode's last row."""
    return solve_banded((0, 1), np.stack([-np.roll(carry, 1), np.ones(len(carry))]), terms, check_finite=False)


def discounted_steps(gamma: float, steps: Any) -> Any:
    """What a reward of 1 on each of so many steps is worth."""
    return steps if gamma == 1 else (1 - gamma**steps) / (1 - gamma)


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
    block: np.ndarray  # its episode, or a stretch of a long one; copies of a game share theirs
    unit: np.ndarray  # what folds and errors go by: its group, or else its block
    donor: np.ndarray  # the row whose next state it borrowed, or -1
    balance: np.ndarray  # its weight against drift, with a mean of 1 in each cell
    centre: float = 0.0  # taken out of every reward
    game_length: float = 0.0  # if there is a centre
    masks_guessed: bool = False  # if so, a policy cannot count on being told which moves are legal
    swapped: bool = False  # whether it is an image in which the players have changed places
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()  # reasons to trust no result
    reference: Sample | None = None  # for a shard: the first shard, whose scaling all of them share
    counted_range: tuple[float, float] = (0.0, 0.0)  # of the values that other shards allow, if they were counted
    point: np.ndarray | None = None  # per row, where states were merged: equal for rows that were truly alike

    @property
    def basis(self) -> Sample:
        return self.reference or self

    @property
    def offset(self) -> float:
        """What the centre adds to any profile's value."""
        return float(self.centre * discounted_steps(self.gamma, self.game_length))

    @cached_property
    def offsets(self) -> np.ndarray:
        """What it adds to each state's. In games of one length, that depends on the step at which the state comes."""
        rows = np.bincount(self.state, minlength=len(self.states))
        step = np.bincount(self.state, self.logs.step, len(rows)) / rows.clip(1)
        step = step if self.states.step is None else self.states.step
        return self.centre * discounted_steps(self.gamma, self.game_length - step) if self.centre else 0.0 * step

    @cached_property
    def weight(self) -> np.ndarray:
        """Per row: its episode's, with a mean of 1 over episodes."""
        return self.logs.relative_weight[self.logs.episode]

    @cached_property
    def evidence(self) -> np.ndarray:
        """Per row: how much it counts toward the outcomes of its move."""
        return self.usable * self.weight * self.balance

    @cached_property
    def usable(self) -> np.ndarray:
        """Rows whose outcome is known: all but cut-off rows without a next state."""
        return self.ended | (self.next_state >= 0)

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        self.states.check_size()
        return len(self.states), *self.states.cell_shape

    @cached_property
    def n_cells(self) -> int:
        return int(np.prod(self.shape))

    @cached_property
    def cell(self) -> np.ndarray:
        """Each row's state and pair of actions, as one index."""
        return self.state * self.states.cells_per_state + self.pair

    @cached_property
    def pair(self) -> np.ndarray:
        """Each row's cell among those of its state."""
        first, second = self.logs.actions.T
        return cell_index(first, second, self.states.schema.n_actions, self.states.in_turns)

    @cached_property
    def cell_counts(self) -> np.ndarray:
        """Of usable rows, whatever their weights."""
        return self.by_cell(self.usable)

    @cached_property
    def cell_evidence(self) -> np.ndarray:
        return self.by_cell(self.evidence)

    @cached_property
    def state_counts(self) -> np.ndarray:
        return self.cell_counts.sum((1, 2))

    @cached_property
    def start(self) -> np.ndarray:
        logs = self.logs
        return np.bincount(self.state[logs.first_rows], logs.relative_weight, len(self.states)) / logs.n_episodes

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
        before = discounted_steps(self.gamma, steps - 1)
        last = self.gamma ** (steps - 1)
        least, most = self.reference.value_range if self.reference else self.counted_range
        return (
            float(min(least, reward.min(), along.min() * before + last * reward.min())),
            float(max(most, reward.max(), along.max() * before + last * reward.max())),
        )

    def blocks_visiting(self, label: np.ndarray) -> np.ndarray:
        """For each label, from a label per row."""
        return np.bincount(pl.Series(label * len(label) + self.block).unique().to_numpy() // len(label))

    def drawn(self, rows: np.ndarray, count: int) -> np.ndarray:
        """So many of the rows, evenly by their evidence. Without weights they are spread through the rows."""
        total = self.evidence[rows].cumsum()
        return rows[np.searchsorted(total, (np.arange(count) + 0.5) * total[-1] / count)] if count else rows[:0]

    @cached_property
    def recurring(self) -> np.ndarray:
        """The rows at a state that another episode visits too."""
        label = self.state if self.point is None else self.point
        return self.blocks_visiting(label)[label] > 1

    @cached_property
    def states_recur(self) -> bool:
        """Whether most rows do, so that tables say something."""
        return self.reference.states_recur if self.reference else bool(self.recurring.mean() > _MOSTLY)

    def like_logged(self, states: States) -> States:
        """Asked states with their mover. Without legal moves of their own, they get the likest logged state's."""
        if self.states.mover is None:
            return states
        mover, masks = 1.0 * has_choice(states.legal[1]), tuple(mask.copy() for mask in states.legal)
        for player in (0, 1):
            asked, known = np.flatnonzero(mover == player), np.flatnonzero(self.states.mover == player)
            if masks[player][asked].all() and len(asked) and not self.states.legal[player][known].all():
                obs = np.vstack([states.obs[asked], self.states.obs[known]])
                points = np.column_stack([comparable(obs), _OTHER_CATEGORY * obs[:, states.schema.categorical]])
                likest = known[nearest(points[: len(asked)], points[len(asked) :])[:, 0]]
                masks[player][asked] = self.states.legal[player][likest]
        return replace(states, masks=(masks[0], masks[1]), mover=mover)

    def including(self, more: States) -> Sample:
        """With further states, which have no rows."""
        states, which = join_states(self.states, more).distinct()
        return replace(self.merged(states, which, which), reference=self.reference)

    def merged(self, states: States, which: np.ndarray, point: np.ndarray) -> Sample:
        """With each state replaced by one of `states`. `point` is equal for those that are truly alike."""
        next_state = np.where(self.next_state >= 0, which[self.next_state], -1)
        point = np.unique(point, return_inverse=True)[1][self.state]
        return replace(self, states=states, state=which[self.state], next_state=next_state, point=point, reference=None)

    @cached_property
    def blind_spots(self) -> np.ndarray:
        """Legal cells that the logged players avoid, as opposed to those that the logs merely happen to miss."""
        rows, legal = self.cell_counts, self.states.legal_pairs
        played = (rows.sum((0, 2)) > 0)[:, None] & (rows.sum((0, 1)) > 0)
        well_visited = self.state_counts >= _ROWS_PER_MOVE * self.states.n_legal_pairs
        return legal & (rows == 0) & (~played | well_visited[:, None, None])

    @cached_property
    def open_ended(self) -> bool:
        """Whether an untried move is likely to lead where no log has been, as moves tried once show (Good-Turing)."""
        once = (self.cell_counts.ravel()[self.cell] == 1) & (self.next_state >= 0)
        arrivals = np.bincount(self.next_state + 1)[self.next_state[once] + 1]
        return bool(self.states_recur and once.any() and np.mean(arrivals == 1) > _OFTEN_NEW)

    def targets(self, values: np.ndarray) -> np.ndarray:
        """r + gamma V(s') for each row, from values `[S]` or each row's own of `[folds, S]`."""
        return self.logs.reward + self.gamma * self.at_rows(np.atleast_2d(values), self.next_state)

    def returns_to_go(self) -> np.ndarray:
        return sum_to_go(self.logs.reward, self.gamma * self.logs.following(self.usable, np.array(False)))

    @cached_property
    def usual_return(self) -> float:
        """The root mean square of the returns from each row on, or 1 if they are all 0."""
        return float(np.sqrt(np.mean(self.returns_to_go() ** 2))) or 1.0

    def by_cell(self, values: np.ndarray) -> np.ndarray:
        """Sum rows into `[S, A1, A2]`."""
        return np.bincount(self.cell, values, self.n_cells).reshape(self.shape)

    def by_action(self, cells: np.ndarray, player: int) -> np.ndarray:
        """Sum cells into `[..., S, A]`."""
        return marginal(cells, self.states.schema.n_actions, player)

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
