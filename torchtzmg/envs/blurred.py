"""Games that look continuous to a learner and can still be solved exactly."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from torchtzmg.data.schema import Pair
from torchtzmg.data.states import States
from torchtzmg.envs.game import Game, Step
from torchtzmg.policies.profiles import sample_rows

_DRAWS = 4  # views of each state over which a score is averaged


class Blurred(Game):
    """The state is a point of whole numbers. Players see each as `unit * (number + u)`, with u drawn afresh from ±0.5.

    `starts`, `odds` and `transition` work on points; `reset` and `step` on what is seen.
    """

    sizes: tuple[int, ...]  # each number runs from 0 to its size less 1
    unit: float
    quick_to_tabulate = False
    tolerance = 1e-7

    @abstractmethod
    def may_start(self, points: np.ndarray) -> np.ndarray:
        """Which points begin a game. They are equally likely."""

    @abstractmethod
    def odds(self, points: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The probability of each of `transition`'s cases, `[rows, cases]`."""

    def show(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.unit * (points + rng.uniform(-0.5, 0.5, points.shape))

    def points(self, obs: np.ndarray) -> np.ndarray:
        return self.inside(np.round(obs[:, : len(self.sizes)] / self.unit))

    def inside(self, points: np.ndarray) -> np.ndarray:
        return points.clip(0, np.subtract(self.sizes, 1))

    def starts(self) -> Pair:
        points = np.indices(self.sizes, dtype=float).reshape(len(self.sizes), -1).T
        points = points[self.may_start(points)]
        return points, np.full(len(points), 1 / len(points))

    def reset(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.show(super().reset(count, rng), rng)

    def step(self, obs: np.ndarray, first: np.ndarray, second: np.ndarray, rng: np.random.Generator) -> Step:
        points = self.points(obs)
        step = self.transition(points, first, second, sample_rows(self.odds(points, first, second), rng))
        return step._replace(obs=self.show(step.obs, rng))

    def branches(self, obs: np.ndarray, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, Step]:
        odds = self.odds(obs, first, second)
        rows, chance = np.nonzero(odds)
        return rows, odds[rows, chance], self.transition(obs[rows], first[rows], second[rows], chance)

    def views(self, listed: States) -> list[States]:
        rng = np.random.default_rng(0)
        return [replace(listed, obs=self.show(listed.obs, rng)) for _ in range(_DRAWS)]

    def locate(self, seen: States) -> States:
        return replace(seen, obs=self.points(seen.obs))
