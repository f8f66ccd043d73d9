"""Littman's Markov soccer, on a grid or with continuous positions."""

import numpy as np

from torchtzmg.data.schema import Feature, Pair, Schema
from torchtzmg.envs.game import Game, Step
from torchtzmg.errors import InputError

MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1], [0, 0]], dtype=float)  # up, down, left, right, stay
_COLUMNS = ("obs_a_row", "obs_a_col", "obs_b_row", "obs_b_col", "obs_ball")


class Soccer(Game):
    """A (player 1) attacks the right goal and B the left. The two moves run in random order."""

    schema = Schema(tuple(map(Feature, _COLUMNS)), ((0, 1, 2, 3, 4), (0, 1, 2, 3, 4)))
    chances = 2
    reach = 0.5  # a move that ends this near the other player runs into them

    def __init__(self, rows: int = 4, columns: int = 5) -> None:
        if rows < 2 or columns < 2:
            raise InputError("A pitch needs at least 2 rows and 2 columns.")
        self.rows, self.columns = rows, columns
        self.goal_rows = (rows // 2 - 1, (rows + 1) // 2) if rows > 3 else ((rows - 1) // 2, rows // 2)
        self.bounds = (-0.5, max(rows, columns) - 0.5)

    def starts(self) -> Pair:
        a_column = (self.columns - 2) // 2
        obs = [self.rows // 2, a_column, (self.rows - 1) // 2, self.columns - 1 - a_column, 0]
        return np.array([obs], dtype=float), np.ones(1)

    def transition(self, obs: np.ndarray, first: np.ndarray, second: np.ndarray, chance: np.ndarray) -> Step:
        return self._play(obs, np.stack([MOVES[first], MOVES[second]], axis=1), chance)

    def _play(self, obs: np.ndarray, moves: np.ndarray, opener: np.ndarray) -> Step:
        games = np.arange(len(obs))
        places, ball, reward = obs[:, :4].reshape(-1, 2, 2).astype(float), obs[:, 4], np.zeros(len(obs))
        for mover in (opener, 1 - opener):
            move = moves[games, mover]
            target = places[games, mover] + move
            row, column = target.T
            left, right = column < -0.5, column > self.columns - 0.5
            off = left | right | (row < -0.5) | (row > self.rows - 0.5)
            in_goal = (
                np.where(mover == 0, right, left) & (row > self.goal_rows[0] - 0.5) & (row < self.goal_rows[1] + 0.5)
            )
            reward = np.where((reward == 0) & in_goal & (ball == mover), 1.0 - 2 * mover, reward)
            moving = (reward == 0) & ~off & move.any(1)
            blocked = moving & (((target - places[games, 1 - mover]) ** 2).sum(1) < self.reach**2)
            ball = np.where(blocked, 1 - mover, ball)
            places[games, mover] = np.where((moving & ~blocked)[:, None], target, places[games, mover])
        return Step(np.column_stack([places.reshape(-1, 4), ball]), reward, reward != 0)


class ContinuousSoccer(Soccer):
    """The same rules with noisy starts and strides, so that no state occurs twice."""

    finite = False
    reach = 0.7

    def reset(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return super().reset(count, rng) + np.pad(rng.uniform(-0.4, 0.4, (count, 4)), ((0, 0), (0, 1)))

    def step(self, obs: np.ndarray, first: np.ndarray, second: np.ndarray, rng: np.random.Generator) -> Step:
        moves = np.stack([MOVES[first], MOVES[second]], axis=1)
        moves += rng.uniform(-0.2, 0.2, moves.shape) * moves.any(2, keepdims=True)
        return self._play(obs, moves, rng.integers(2, size=len(obs)))
