"""Rules as batched functions of the observation. Sampling, exact tables and envs all derive from them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from torchtzmg.data.schema import Pair, Schema
from torchtzmg.data.states import States, find_keys, row_keys
from torchtzmg.errors import InputError
from torchtzmg.exact.tables import EXACT, Table

MAX_EXACT_CELLS = 3_000_000  # states times action pairs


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
    def tabulated(self) -> "Tabulated":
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

    def table(self, gamma: float, horizon: int | None = None, reward: np.ndarray | None = None) -> tuple[States, Table]:
        """The states and their tables. `reward` replaces each branch's reward."""
        states, shape, on = self.states, self.states.legal_pairs.shape, self.next_state >= 0
        cells = int(np.prod(shape))
        transitions = sparse.csr_array((self.prob[on], (self.cell[on], self.next_state[on])), (cells, len(states)))
        expected = np.bincount(self.cell, self.prob * (self.reward if reward is None else reward), cells)
        table = Table(transitions, expected.reshape(shape), self.start, states.legal, gamma)
        states = replace(states, masks=states.legal)
        if horizon is None:
            return states, table
        _check_size(cells * horizon)
        step, rows = np.divmod(np.arange(len(states) * horizon), len(states))
        return replace(states[rows], step=step), table.unrolled(horizon)


def _check_size(cells: int) -> None:
    if cells > MAX_EXACT_CELLS:
        raise InputError(f"The game is too large for exact scores: over {MAX_EXACT_CELLS:,} states times action pairs.")


def _tabulate(game: Game) -> Tabulated:
    obs, start = game.starts()
    obs, pairs = obs.astype(float), int(np.prod(game.schema.n_actions))
    keys, explored, parts = row_keys(obs), 0, []
    while explored < len(obs):
        _check_size(len(obs) * pairs)
        frontier = game.states(obs[explored : explored + max(1, 100_000 // pairs)])
        state, first, second = np.nonzero(frontier.legal_pairs)
        rows, prob, step = game.branches(frontier.obs[state], first, second)
        cell = explored * pairs + np.flatnonzero(frontier.legal_pairs)[rows]
        reached = row_keys(step.obs)
        unseen = np.flatnonzero(~step.ended & (find_keys(reached, keys) < 0))
        fresh = unseen[np.unique(reached[unseen], return_index=True)[1]]
        explored += len(frontier)
        obs, keys = np.vstack([obs, step.obs[fresh]]), np.concatenate([keys, reached[fresh]])
        parts.append((cell, prob, step.reward, np.where(step.ended, -1, find_keys(reached, keys))))
    columns = (np.concatenate(part) for part in zip(*parts, strict=True))
    return Tabulated(game.states(obs), np.pad(start, (0, len(obs) - len(start))), *columns)
