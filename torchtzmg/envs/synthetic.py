"""Games for checking that a learner is not fitted to soccer."""

import numpy as np

from torchtzmg.data.schema import Feature, Pair, Schema
from torchtzmg.envs.game import Game, Step


class Pursuit(Game):
    """A guard with five moves chases a slower thief with three, on a ring of `length` with `lanes`.

    Every step pays the guard for being near and the thief for being in an outer lane. A catch pays 1 and ends the game.
    """

    schema = Schema(
        tuple(map(Feature, ("obs_guard_place", "obs_guard_lane", "obs_thief_place", "obs_thief_lane"))),
        (("back", "forward", "in", "out", "wait"), ("forward", "in", "out")),
    )
    chances = 4
    max_steps = 30
    _guard_moves = np.array([[-1, 0], [1, 0], [0, -1], [0, 1], [0, 0]])
    _thief_moves = np.array([[1, 0], [0, -1], [0, 1]])

    def __init__(self, length: int = 8, lanes: int = 3) -> None:
        self.length, self.lanes, self.bounds = length, lanes, (0.0, float(max(length, lanes)))

    def starts(self) -> Pair:
        return np.array([[0, 0, self.length // 2, self.lanes - 1]], dtype=float), np.ones(1)

    def transition(self, obs: np.ndarray, first: np.ndarray, second: np.ndarray, chance: np.ndarray) -> Step:
        slipped = (chance == 0)[:, None]
        moved = obs + np.hstack([self._guard_moves[first] * ~slipped, self._thief_moves[second]])
        moved[:, ::2] %= self.length
        moved[:, 1::2] = moved[:, 1::2].clip(0, self.lanes - 1)
        around = np.abs(moved[:, 0] - moved[:, 2])
        distance = np.minimum(around, self.length - around) + np.abs(moved[:, 1] - moved[:, 3])
        return Step(moved, np.where(distance == 0, 1.0, (3 - distance - moved[:, 3]) / 20), distance == 0)


class RandomGame(Game):
    """Random rewards and successors, so that a state's number says nothing about it."""

    max_steps = 20

    def __init__(self, states: int = 60, actions: tuple[int, int] = (3, 4), branching: int = 3, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        self.schema = Schema((Feature("obs_state"),), (tuple(range(actions[0])), tuple(range(actions[1]))))
        self.chances, self.bounds = branching, (0.0, float(states))
        self._successors = rng.integers(states, size=(states, *actions, branching))
        self._rewards = rng.uniform(-1, 1, (states, *actions, 1)) + rng.normal(0, 0.2, self._successors.shape)

    def starts(self) -> Pair:
        return np.zeros((1, 1)), np.ones(1)

    def transition(self, obs: np.ndarray, first: np.ndarray, second: np.ndarray, chance: np.ndarray) -> Step:
        case = obs[:, 0].astype(int), first, second, chance
        return Step(self._successors[case][:, None].astype(float), self._rewards[case], np.zeros(len(obs), dtype=bool))
