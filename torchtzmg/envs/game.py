"""Rules as batched functions of the observation. Sampling, exact tables and envs all derive from them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from torchtzmg.data.cells import cell_index, cell_shape, take_turns
from torchtzmg.data.limits import check_limit
from torchtzmg.data.schema import Pair, Schema
from torchtzmg.data.states import States, find_keys, row_keys
from torchtzmg.errors import InputError
from torchtzmg.exact.tables import EXACT, Table

MAX_EXACT_STATES, MAX_EXACT_BRANCHES = 1_000_000, 20_000_000
MAX_EXACT_CELLS = 3_000_000  # states times action pairs, where both players' choices are left open
_CELLS_AT_ONCE = 100_000
_SURVEY_FROM, _SURVEY_GAMES = 30_000, 400  # past so many states, so many random games tell whether to go on


class Step(NamedTuple):
    obs: np.ndarray
    reward: np.ndarray
    ended: np.ndarray


class Game(ABC):
    """Subclass this for a game of your own: set the attributes and write `starts` and `transition`."""

    schema: Schema
    bounds: tuple[float, float]  # of every observation column
    gamma: float = 0.9
    max_steps: int = 100  # where collected games are cut off
    chances: int = 1  # equally likely cases of each transition
    finite: bool = True  # whether the states can be listed
    quick_to_tabulate: bool = True
    tolerance: float = EXACT  # of exact scores, relative to the values

    @abstractmethod
    def starts(self) -> Pair:
        """The first observations, and their probabilities."""

    @abstractmethod
    def transition(self, obs: np.ndarray, first: np.ndarray, second: np.ndarray, chance: np.ndarray) -> Step:
        """What follows each row, given both actions' positions and a case from `range(chances)`."""

    def legal(self, obs: np.ndarray) -> Pair | None:
        return None

    def reset(self, count: int, rng: np.random.Generator) -> np.ndarray:
        obs, probs = self.starts()
        return obs[rng.choice(len(obs), count, p=probs)]

    def step(self, obs: np.ndarray, first: np.ndarray, second: np.ndarray, rng: np.random.Generator) -> Step:
        return self.transition(obs, first, second, rng.integers(self.chances, size=len(obs)))

    def branches(self, obs: np.ndarray, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, Step]:
        """Everything that can follow: the row that it follows, its probability, and the step."""
        rows, chance = np.divmod(np.arange(len(obs) * self.chances), self.chances)
        return rows, np.full(len(rows), 1 / self.chances), self.transition(obs[rows], first[rows], second[rows], chance)

    def states(self, obs: np.ndarray, step: np.ndarray | None = None) -> States:
        return States(self.schema, obs, self.legal(obs), step)

    def views(self, listed: States) -> list[States]:
        """What the players may see of the listed states: equally likely versions of them all."""
        return [listed]

    def locate(self, seen: States) -> States:
        """The listed states behind what the players see."""
        return seen

    @cached_property
    def tabulated(self) -> Tabulated:
        if not self.finite:
            raise InputError("This game has continuous states, so it has no exact scores. Use a trained best response.")
        return _tabulate(self)


@dataclass(frozen=True, eq=False)
class Tabulated:
    """Every reachable state, and one entry per branch, ordered by cell (a state with a pair of actions)."""

    states: States
    start: np.ndarray
    cell: np.ndarray
    prob: np.ndarray
    reward: np.ndarray
    next_state: np.ndarray  # -1 where the game ends

    def over(self, horizon: int | None) -> Tabulated:
        """The game that ends after `horizon` steps. State s at step t is row t * S + s."""
        states, count = replace(self.states, masks=self.states.legal), len(self.states)
        if horizon is None:
            return replace(self, states=states)
        _check_size(count * horizon, len(self.cell) * horizon)
        (step, rows), at = np.divmod(np.arange(count * horizon), count), np.arange(horizon)[:, None]
        following = np.where((self.next_state >= 0) & (at < horizon - 1), (at + 1) * count + self.next_state, -1)
        cell = at * count * np.prod(states.schema.n_actions) + self.cell
        prob, reward = np.tile(self.prob, horizon), np.tile(self.reward, horizon)
        start = np.pad(self.start, (0, (horizon - 1) * count))
        return Tabulated(replace(states[rows], step=step), start, cell.ravel(), prob, reward, following.ravel())

    @cached_property
    def moves(self) -> tuple[np.ndarray, ...]:
        """Each branch's state and both actions."""
        return np.unravel_index(self.cell, (len(self.states), *self.states.schema.n_actions))

    def table(self, gamma: float, horizon: int | None = None) -> tuple[States, Table]:
        """The states and their tables."""
        whole = self.over(horizon)
        cells = len(whole.states) * int(
            np.prod(cell_shape(self.states.schema.n_actions, take_turns(self.states.legal)))
        )
        check_limit(cells, MAX_EXACT_CELLS, "states times action pairs", "The game is too large to solve exactly.")
        return whole.states, whole.given(gamma, (None, None))

    def given(self, gamma: float, policies: Sequence[np.ndarray | None]) -> Table:
        """A player whose policy is given becomes part of the game, with one action. So the table stays small."""
        (state, *actions), prob, legal = self.moves, self.prob, list(self.states.legal)
        for player, policy in enumerate(policies):
            if policy is not None:
                prob = prob * policy[state, actions[player]]
                actions[player], legal[player] = 0 * state, np.ones((len(policy), 1), dtype=bool)
        widths, in_turns = (legal[0].shape[1], legal[1].shape[1]), take_turns((legal[0], legal[1]))
        shape, on = (len(self.states), *cell_shape(widths, in_turns)), self.next_state >= 0
        cells = int(np.prod(shape))
        cell = state * (cells // len(self.states)) + cell_index(actions[0], actions[1], widths, in_turns)
        transitions = sparse.csr_array((prob[on], (cell[on], self.next_state[on])), (cells, len(self.states)))
        reward = np.bincount(cell, prob * self.reward, cells).reshape(shape)
        return Table(transitions, reward, self.start, (legal[0], legal[1]), gamma)


def _check_size(states: int, branches: int) -> None:
    if states > MAX_EXACT_STATES or branches > MAX_EXACT_BRANCHES:
        raise InputError(
            f"The game is too large for exact scores: over {MAX_EXACT_STATES:,} states, or {MAX_EXACT_BRANCHES:,} "
            "outcomes of moves. For a lower bound, pass --search or --trained-response."
        )


def _least_states(game: Game) -> int:
    """From how seldom random games meet late in play. Uneven visits only lower the figure."""
    rng, visits = np.random.default_rng(0), list[np.ndarray]()
    obs, who = game.reset(_SURVEY_GAMES, rng), np.arange(_SURVEY_GAMES)
    while len(obs) and len(visits) < game.max_steps:
        visits.append(np.column_stack([row_keys(game.locate(game.states(obs)).obs), who]))
        first, second = ((mask * (1 + rng.random(mask.shape))).argmax(1) for mask in game.states(obs).legal)
        step = game.step(obs, first, second, rng)
        obs, who = step.obs[~step.ended], who[~step.ended]
    counts = (
        np.unique(np.unique(np.vstack(visits[start:]), axis=0)[:, 0], return_counts=True)[1]
        for start in range(len(visits))
    )
    return int(max(own.sum() ** 2 / (own @ (own - 1) + 6) for own in counts))  # 6 allows for three unseen meetings


def _tabulate(game: Game) -> Tabulated:
    level, start = game.starts()
    level, pairs = level.astype(float), int(np.prod(game.schema.n_actions))
    levels, keys, parts, least = [level], row_keys(level), list[tuple[np.ndarray, ...]](), 0
    while len(level):
        reached = []
        for begin in range(0, len(level), size := max(1, _CELLS_AT_ONCE // pairs)):
            least = least or (_least_states(game) + 1 if len(keys) > _SURVEY_FROM else 0)
            _check_size(max(len(keys), least), sum(len(part[0]) for part in parts))
            frontier = game.states(level[begin : begin + size])
            state, first, second = np.nonzero(frontier.legal_pairs)
            rows, prob, step = game.branches(frontier.obs[state], first, second)
            cell = (len(keys) - len(level) + begin) * pairs + np.flatnonzero(frontier.legal_pairs)[rows]
            parts.append((cell, prob, step.reward, row_keys(step.obs), step.ended))
            reached.append(States(game.schema, step.obs[~step.ended]).distinct()[0].obs)
        level = States(game.schema, np.vstack(reached)).distinct()[0].obs
        level = level[find_keys(row_keys(level), keys) < 0]
        levels, keys = [*levels, level], np.append(keys, row_keys(level))
    cell, prob, reward, following, ended = (np.concatenate(part) for part in zip(*parts, strict=True))
    start, next_state = np.pad(start, (0, len(keys) - len(start))), np.where(ended, -1, find_keys(following, keys))
    return Tabulated(game.states(np.vstack(levels)), start, cell, prob, reward, next_state)
