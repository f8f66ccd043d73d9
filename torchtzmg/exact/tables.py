"""A Markov game as tables, and dynamic programming on it. True rules and fitted models share this form."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, bicgstab, spsolve

from torchtzmg.data.cells import expected, joint
from torchtzmg.data.schema import Pair
from torchtzmg.errors import InputError
from torchtzmg.exact.matrix_games import Solution, solve_matrix_games

EXACT = 1e-13
_MAX_SWEEPS = 100_000
_SWEEPS_BEFORE_SOLVING, _KRYLOV_STEPS, _DIVERGED = 40, 200, 1e6
_LARGE = 100_000  # transitions: smaller tables are solved sooner than a thread starts
_LEAPS = range(40, 200, 10)
_ENDLESS = "Values do not settle: with a discount of 1, play must end. Give a --gamma below 1, or a --horizon."


def state_values(q: np.ndarray, policies: Pair) -> np.ndarray:
    return (action_values(q, policies[1], 0) * policies[0]).sum(-1)


def action_values(q: np.ndarray, opponent: np.ndarray, player: int) -> np.ndarray:
    """What each of a player's actions is worth to that player against the opponent's policy."""
    return expected(q, opponent, 0) if player == 0 else -expected(q, opponent, 1)


def solve_stages(q: np.ndarray, legal: Pair) -> Solution:
    if q.shape[-1] == legal[1].shape[1]:
        return solve_matrix_games(q, legal)
    first, second = (greedy(action_values(q, legal[1 - p], p), legal[p]) for p in (0, 1))
    return Solution(state_values(q, (first, second)), first, second)


def greedy(values: np.ndarray, legal: np.ndarray) -> np.ndarray:
    return 1.0 * (np.where(legal, values, -np.inf).argmax(-1)[..., None] == np.arange(values.shape[-1]))


def seated(own: np.ndarray, opponent: np.ndarray, player: int) -> Pair:
    return (own, opponent) if player == 0 else (opponent, own)


def _settled(new: np.ndarray, old: np.ndarray, tolerance: float) -> bool:
    return bool(np.abs(new - old).max() <= tolerance * np.abs(new).max())


def accumulate(chain: sparse.sparray, source: np.ndarray, tolerance: float = EXACT) -> np.ndarray:
    """Solve x = source + chain @ x."""
    total = source
    for _ in range(_SWEEPS_BEFORE_SOLVING // 8):
        for _ in range(8):
            previous, total = total, source + chain @ total
        if _settled(total, previous, tolerance):
            return total
    system, size = LinearOperator(chain.shape, lambda own: own - chain @ own, dtype=float), np.abs(total).max()
    with np.errstate(all="ignore"):
        total = (
            size * bicgstab(system, source / size, total / size, rtol=0, atol=tolerance / 10, maxiter=_KRYLOV_STEPS)[0]
        )
    if np.abs(total).max() < _DIVERGED * size and _settled(following := source + chain @ total, total, tolerance):
        return following
    # The leak keeps the system solvable where undiscounted play can circle for ever at no reward.
    return spsolve((sparse.eye_array(len(source)) - (1 - EXACT) * chain).tocsc(), source)


@dataclass(frozen=True, eq=False)
class Views:
    """What the players see of a table's states, where one state can look many ways."""

    state: np.ndarray  # the state behind each view; every state has at least one
    weight: np.ndarray  # how often each view comes up, beside the others of its state

    @cached_property
    def averaging(self) -> sparse.csr_array:
        share = self.weight / np.bincount(self.state, self.weight)[self.state]
        return sparse.csr_array((share, (self.state, np.arange(len(share)))))


@dataclass(frozen=True, eq=False)
class Table:
    """With `views`, policies have a row per view. Values and Q always have a row per state."""

    transitions: sparse.csr_array  # [cells, S]; what a row lacks of 1 is the chance that the game ends
    reward: np.ndarray  # expected, for each cell: see `data.cells`
    start: np.ndarray
    legal: Pair
    gamma: float
    views: Views | None = None

    @property
    def is_large(self) -> bool:
        return bool(self.transitions.nnz > _LARGE)

    def by_view(self, per_state: np.ndarray) -> np.ndarray:
        return per_state if self.views is None else per_state[self.views.state]

    def by_state(self, per_view: np.ndarray) -> np.ndarray:
        """The mean over each state's views."""
        if self.views is None:
            return per_view
        return (self.views.averaging @ per_view.reshape(len(per_view), -1)).reshape(-1, *per_view.shape[1:])

    def by_states_alone(self, most_gamma: float = 1.0) -> Table:
        """For policies that have a row per state. A lower discount keeps play that could circle for ever finite."""
        return replace(self, views=None, gamma=min(self.gamma, most_gamma))

    def played(self, policies: Pair) -> np.ndarray:
        """The probability of each cell at its state."""
        return self.by_state(joint(policies, self.reward.shape))

    def backup(self, values: np.ndarray) -> np.ndarray:
        """Q = R + gamma P V."""
        return self.reward + self.gamma * (self.transitions @ values).reshape(self.reward.shape)

    def chain(self, policies: Pair) -> sparse.csr_array:
        """Discounted state-to-state probabilities under the policies."""
        weights = self.gamma * self.played(policies).ravel()
        starts = np.arange(0, weights.size + 1, self.reward[0].size, dtype=self.transitions.indices.dtype)
        return sparse.csr_array((weights, np.arange(weights.size, dtype=starts.dtype), starts)) @ self.transitions

    def values(self, policies: Pair, tolerance: float = EXACT) -> np.ndarray:
        reward = self.by_state(state_values(self.by_view(self.reward), policies))
        values = accumulate(self.chain(policies), reward, tolerance)
        if np.abs(values).max() > 1e9 * np.abs(self.reward).max():
            raise InputError(_ENDLESS)
        return values

    def q(self, policies: Pair, tolerance: float = EXACT) -> np.ndarray:
        return self.backup(self.values(policies, tolerance))

    def value(self, policies: Pair, tolerance: float = EXACT) -> float:
        return float(self.start @ self.values(policies, tolerance))

    def visits(self, policies: Pair, tolerance: float = EXACT) -> np.ndarray:
        """Expected discounted visits to each state."""
        return accumulate(self.chain(policies).T, self.start, tolerance)

    def fixed_point(
        self,
        improve: Callable[[np.ndarray], np.ndarray],
        tolerance: float = EXACT,
        leap: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> np.ndarray:
        """Iterate V <- improve(Q(V)) from zero. Where that is slow, `leap` now and then gives better values."""
        values = np.zeros(len(self.start))
        for sweep in range(_MAX_SWEEPS):
            if leap and sweep in _LEAPS:
                values = leap(values)
            previous, values = values, improve(self.backup(values))
            if _settled(values, previous, tolerance):
                return values
        raise InputError(_ENDLESS)

    def best_response(self, opponent: np.ndarray, player: int, tolerance: float = EXACT) -> tuple[float, np.ndarray]:
        """The most that a player can get against the opponent's policy, and a policy that gets it."""
        values = self.response_values(opponent, player, tolerance)
        return float((1 - 2 * player) * self.start @ values), self._reply(values, opponent, player)

    def _reply(self, values: np.ndarray, opponent: np.ndarray, player: int) -> np.ndarray:
        gains = action_values(self.by_view(self.backup(values)), opponent, player)
        return greedy(gains, self.by_view(self.legal[player]))

    def response_values(
        self, opponent: np.ndarray, player: int, tolerance: float, limits: tuple[float, float] | None = None
    ) -> np.ndarray:
        """Each state's value to player 1 under that response. With `limits`, no cell is worth less or more."""
        if self.views is None and self.is_large and min(self.reward.shape[1:]) > 1 and (self.gamma < 1 or not limits):
            values = self._facing(opponent, player)._swept_response(np.ones((len(opponent), 1)), player, tolerance)
            if not limits or np.array_equal(q := self.backup(values), q.clip(*limits)):
                return values
        return self._swept_response(opponent, player, tolerance, limits)

    def _facing(self, opponent: np.ndarray, player: int) -> Table:
        """The player's own decision problem, with the opponent's policy averaged in: a sweep is then far shorter."""
        states, cells = len(opponent), np.arange(self.reward.size, dtype=self.transitions.indices.dtype)
        cells = np.moveaxis(cells.reshape(self.reward.shape), 1 + player, 1)
        weights = np.broadcast_to(opponent[:, None], cells.shape).ravel()
        starts = np.arange(0, cells.size + 1, cells.shape[-1], dtype=cells.dtype)
        averaging = sparse.csr_array((weights, cells.ravel(), starts), (len(starts) - 1, cells.size))
        reward = np.expand_dims(expected(self.reward, opponent, player), 2 - player)
        legal = seated(self.legal[player], np.ones((states, 1), dtype=bool), player)
        return replace(self, transitions=averaging @ self.transitions, reward=reward, legal=legal)

    def _swept_response(
        self, opponent: np.ndarray, player: int, tolerance: float, limits: tuple[float, float] | None = None
    ) -> np.ndarray:
        barred = np.where(self.by_view(self.legal[player]), 0.0, -np.inf)

        def best(q: np.ndarray) -> np.ndarray:
            gains = action_values(self.by_view(q.clip(*limits) if limits else q), opponent, player)
            return (1 - 2 * player) * self.by_state((gains + barred).max(1))

        def evaluated(values: np.ndarray) -> np.ndarray:
            return self.values(seated(self._reply(values, opponent, player), opponent, player), tolerance)

        return self.fixed_point(best, tolerance, evaluated if self.gamma < 1 and not limits else None)

    def exploitability(self, policies: Pair) -> float:
        return self.best_response(policies[1], 0)[0] + self.best_response(policies[0], 1)[0]

    def equilibrium(self, tolerance: float = 1e-11) -> Pair:
        """Shapley iteration. A Newton step, the value of the stage solutions, is taken whenever it does better."""
        values = np.zeros(len(self.start))
        best_error, retreat = np.inf, None
        for _ in range(_MAX_SWEEPS):
            stage = solve_stages(self.backup(values), self.legal)
            if _settled(stage.value, values, tolerance):
                return stage.row, stage.column
            error = np.abs(stage.value - values).max()
            if retreat is not None and error > best_error:
                values, retreat = retreat, None
            elif self.gamma < 1:
                best_error, retreat = error, stage.value
                values = self.values((stage.row, stage.column), max(EXACT, 1e-3 * min(1.0, error) ** 2))
            else:
                values = stage.value
        raise InputError(_ENDLESS)
