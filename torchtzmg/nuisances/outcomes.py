"""Logged steps as two labels: how the step ended and paid, and how the coordinates changed."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.cluster.vq import kmeans2, vq

from torchtzmg.data.axes import FEW_VALUES, between, entropy, valleys
from torchtzmg.data.dependence import thinned
from torchtzmg.data.sample import Sample
from torchtzmg.data.states import find_keys, row_keys
from torchtzmg.networks.coordinates import Coordinates

_MOST_REWARDS = 6  # for steps that go on, and again for those that end
_PROTOTYPES = 96  # shared among the discrete changes
_ROWS_PER_PROTOTYPE, _CLUSTERED_ROWS = 8, 6000
_MOST_CHANGES, _MOST_PAIRINGS = 2048, 30_000_000  # the second counts states times changes
_MOST_JOINT_CHANGES = 256
_JUDGED_ROWS = 200_000
_TIE = 0.01  # nats
_BUMPS = 8  # features of a continuous change's size
_BLOCK = 2_000_000  # numbers worked on at once


@dataclass(frozen=True)
class Endings:
    """A step's class says whether the game ended, and which mode of the rewards it paid."""

    of_row: np.ndarray
    reward: np.ndarray  # per class
    goes_on: np.ndarray
    remainder: np.ndarray  # per row: the reward less its class's

    @classmethod
    def of(cls, sample: Sample) -> Endings:
        reward, level = sample.logs.reward, np.zeros(len(sample.ended), dtype=np.int64)
        for rows in (sample.ended, ~sample.ended):
            edges = between(reward[rows])
            edges = edges if len(edges) < _MOST_REWARDS else valleys(reward[rows])[: _MOST_REWARDS - 1]
            level[rows] = np.searchsorted(edges, reward[rows])
        classes, of_row = np.unique(level + _MOST_REWARDS * sample.ended, return_inverse=True)
        means = np.bincount(of_row, sample.weight * reward) / np.bincount(of_row, sample.weight)
        remainder = reward - means[of_row]
        return cls(of_row, means, classes < _MOST_REWARDS, remainder * (np.abs(remainder) > 1e-9 * sample.scale))


@dataclass(frozen=True)
class Changes:
    """The ways in which a point can move: every logged one on discrete axes, and prototypes on the others."""

    steps: np.ndarray  # [changes, axes]
    exact: np.ndarray  # per axis: whether its changes are listed, not clustered
    jumps: np.ndarray  # per axis: whether a step is 0 for staying or else 1 + the new level, as suits an id
    of_row: np.ndarray  # -1 where the game ended, or the change is too rare to list

    @classmethod
    def of(cls, sample: Sample, points: np.ndarray, coordinates: Coordinates, seed: int) -> Changes:
        discrete = coordinates.discrete.cpu().numpy()
        on = np.flatnonzero(sample.next_state >= 0)
        after = points[sample.next_state[on]]
        shift, of_row = after - points[sample.state[on]], np.full(len(sample.state), -1)
        if not len(on):
            return cls(np.zeros((1, len(discrete))), discrete, discrete & False, of_row)
        jump = (after + 1) * (shift != 0)
        discrete = discrete & ~roaming_axes(sample, points, coordinates)
        jumps = discrete & np.array(
            [entropy(a) < entropy(b) - _TIE for a, b in zip(jump.T, shift.T, strict=True)], bool
        )
        exact = jumps | (discrete & np.array([len(np.unique(column)) <= FEW_VALUES for column in shift.T], bool))
        moves = np.where(jumps, jump, shift)
        _, group, sizes = np.unique(row_keys(moves * exact), return_inverse=True, return_counts=True)
        room = np.clip(_MOST_PAIRINGS // len(np.unique(row_keys(points * exact))), _PROTOTYPES, _MOST_CHANGES)
        listed = np.argsort(-sizes, kind="stable")[:room]
        shares = np.sqrt(sizes[listed]) / np.sqrt(sizes[listed]).sum()
        members, scale = np.split(np.argsort(group, kind="stable"), sizes.cumsum()), points.std(0).clip(1e-300)
        steps: list[np.ndarray] = []
        for rows, share in zip((members[index] for index in listed), shares, strict=True):
            labels = _clusters((moves[rows] / scale)[:, ~exact], int(share * _PROTOTYPES), seed)
            of_row[on[rows]] = len(steps) + labels
            steps += [moves[rows[labels == label]].mean(0) for label in range(labels.max() + 1)]
        return cls(np.where(coordinates.discrete.cpu().numpy(), np.round(steps), steps), exact, jumps, of_row)

    def __len__(self) -> int:
        return len(self.steps)

    def applied(self, points: np.ndarray, change: np.ndarray) -> np.ndarray:
        steps = self.steps[change]
        return np.where(self.jumps & (steps != 0), steps - 1, points + steps)

    def factors(self) -> np.ndarray:
        """`[factors, changes]`. A change's logit sums terms for each axis's step, and one of its own."""
        parts = [np.eye(len(self))] if len(self) <= _MOST_JOINT_CHANGES else []
        for steps, exact in zip(self.steps.T, self.exact, strict=True):
            centres, spacing = np.linspace(steps.min(), steps.max(), _BUMPS, retstep=True)
            bumps = np.exp(-(((steps - centres[:, None]) / (spacing or 1)) ** 2))
            parts.append(np.unique(steps)[:, None] == steps if exact else bumps)
        return np.vstack(parts)

    def novelty(self, points: np.ndarray, logged: np.ndarray) -> np.ndarray:
        """`[points, changes]`, on the exact axes: 0 if a logged point is reached, 1 if a new one, 2 if out of range."""
        keys, highest = np.unique(row_keys(logged * self.exact)), logged.max(0) * self.exact

        def of_block(block: np.ndarray) -> np.ndarray:
            reached = self.applied(block[:, None], np.arange(len(self))) * self.exact
            outside = ((reached < 0) | (reached > highest)).any(2)
            return np.add(find_keys(row_keys(reached), keys) < 0, outside, dtype=np.int8)

        return np.vstack([of_block(block) for block in np.array_split(points, 1 + points.size * len(self) // _BLOCK)])


def roaming_axes(sample: Sample, points: np.ndarray, coordinates: Coordinates) -> np.ndarray:
    """The positions that change by many different steps, and so are as good as continuous."""
    on = np.flatnonzero(sample.next_state >= 0)[:_JUDGED_ROWS]
    shift = points[sample.next_state[on]] - points[sample.state[on]]
    return np.array([len(np.unique(own)) > FEW_VALUES for own in shift.T], bool) & ~coordinates.few_levels


def _clusters(values: np.ndarray, count: int, seed: int) -> np.ndarray:
    some = thinned(values, _CLUSTERED_ROWS)
    count = min(count, len(values) // _ROWS_PER_PROTOTYPE, len(np.unique(row_keys(some))))
    if count < 2:
        return np.zeros(len(values), dtype=np.int64)
    with warnings.catch_warnings(action="ignore"):  # a cluster may run empty, and is then simply not used
        centres = kmeans2(some, count, minit="++", seed=seed)[0]
    return np.unique(vq(values, centres)[0], return_inverse=True)[1]
