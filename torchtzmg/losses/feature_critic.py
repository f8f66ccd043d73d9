"""The bi-level problem in closed form, where q and tau are linear in the same features."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from torchtzmg.data.limits import check_limit
from torchtzmg.data.sample import Sample
from torchtzmg.losses.bilevel_loss import ExactCritic, Penalty, Play, Solved
from torchtzmg.losses.features import Features

_BLOCK = 8192
_MOST_WEIGHTS = 6000


def _products(states: Tensor, actions: Tensor) -> Tensor:
    return (states[:, :, None] * actions[:, None, :]).flatten(1)


class FeatureCritic(ExactCritic):
    """The projected Bellman error is `A theta - b`, so each side of the problem is one linear solve."""

    def __init__(
        self, sample: Sample, penalty: Penalty, features: Features, device: torch.device, steadied: bool = True
    ) -> None:
        self._sample, self._penalty, self._device = sample, penalty, device
        self._rows = np.flatnonzero(sample.usable)
        check_limit(
            features.states.shape[1] * features.taken.shape[1], _MOST_WEIGHTS, "weights in Q", "Use --method minimax."
        )
        self._states = self._whitened(self._tensor(features.states))
        self._taken, self._reward = (
            self._tensor(features.taken[self._rows]),
            self._tensor(sample.logs.reward[self._rows]),
        )
        self._here, self._next = (torch.tensor(i[self._rows], device=device) for i in (sample.state, sample.next_state))
        self._gram = self._moments(self._own)
        self._mean, self._target = self._moments(
            lambda rows: torch.stack([torch.ones_like(self._reward[rows]), self._reward[rows]], 1)
        ).T
        # Off-policy, A can be nearly singular. The ridge is some rows' worth of belief that q is the logged players'.
        # Only bootstrapping causes that, so rows that end need none.
        onward = float(np.mean(sample.next_state[self._rows] >= 0))
        self._ridge = (
            (0.01 + steadied * onward * 3 * len(self._rows) ** 0.5)
            / len(self._rows)
            * torch.eye(len(self._gram), device=device, dtype=torch.float64)
        )
        self._whiten = torch.linalg.inv(
            torch.linalg.cholesky(self._gram + self._ridge + 1e-6 * self._gram.diag().diag())
        )
        logged = torch.zeros((len(self._states), self._taken.shape[1]), device=device).index_add(
            0, self._here, self._taken
        )
        visits = self._tensor(sample.state_counts)[:, None]
        habit = self._system(
            Play(torch.where(visits > 0, logged / visits.clamp(min=1), self._taken.mean(0)).cpu().numpy())
        )
        prior = torch.zeros_like(self._target)
        for _ in range(12):  # each pass leaves less of the pull toward 0
            prior = torch.linalg.solve(habit, self._whiten @ (self._target + self._ridge @ prior))
        self._target = self._target + self._ridge @ prior

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self._device)

    def _whitened(self, states: Tensor) -> Tensor:
        """Uncorrelated state features, without the directions that single precision cannot resolve."""
        logged = states[torch.tensor(self._sample.state, device=self._device)].double()
        variance, axes = torch.linalg.eigh(logged.T @ logged / len(logged))
        kept = variance > 1e-7 * variance[-1]
        return (states.double() @ (axes[:, kept] / variance[kept].sqrt())).float()

    def _own(self, rows: slice) -> Tensor:
        return _products(self._states[self._here[rows]], self._taken[rows])

    def _moments(self, other: Callable[[slice], Tensor]) -> Tensor:
        blocks = (slice(start, start + _BLOCK) for start in range(0, len(self._rows), _BLOCK))
        return torch.stack([(self._own(rows).T @ other(rows)).double() for rows in blocks]).sum(0) / len(self._rows)

    def _system(self, play: Play) -> Tensor:
        """Whitened A."""
        actions, goes_on = self._tensor(play.features), self._sample.gamma * (self._next >= 0)
        following = self._moments(
            lambda rows: _products(self._states[self._next[rows]] * goes_on[rows, None], actions[self._next[rows]])
        )
        return self._whiten @ (self._gram - following + self._ridge)

    def solve(self, play: Play, side: int) -> Solved:
        penalty, factors = self._penalty, torch.linalg.lu_factor(self._system(play))
        start = ((self._states.T * self._tensor(self._sample.start)) @ self._tensor(play.features)).flatten().double()
        # With e = A theta - b, the start's value moves by ratio . e, and the mean of d is constant . e.
        ratio, constant = torch.linalg.lu_solve(*factors, start[:, None], adjoint=True)[:, 0], self._whiten @ self._mean
        level = (ratio @ constant / (constant @ constant)).clamp(-penalty.slope, penalty.slope)
        error = side * (ratio - level * constant) / penalty.curvature
        theta = torch.linalg.lu_solve(*factors, (self._whiten @ self._target + error)[:, None])[:, 0]
        return Solved(float(start @ theta - side * penalty(constant @ error, error @ error)), self._q(theta))

    def _q(self, theta: Tensor) -> np.ndarray:
        return (self._states.double() @ theta.view(self._states.shape[1], -1)).cpu().numpy()

    def noise(self, play: Play, multipliers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sample, rows = self._sample, self._rows
        q = self._q(torch.linalg.solve(self._system(play), self._whiten @ self._target))
        values = (q * play.features).sum(1)
        target = sample.logs.reward + sample.gamma * sample.at_rows(values[None], sample.next_state)
        errors = self._tensor((q[sample.state[rows]] * self._taken.cpu().numpy()).sum(1) - target[rows])
        draws, episode = self._tensor(multipliers.T), torch.tensor(sample.unit[rows], device=self._device)
        moments = self._whiten @ self._moments(lambda block: errors[block, None] * draws[episode[block]])
        means = (errors.new_zeros(len(draws)).index_add(0, episode, errors) @ draws) / len(rows)
        return values, self._penalty(means, (moments**2).sum(0)).cpu().numpy()
