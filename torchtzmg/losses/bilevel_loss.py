"""Zhou's bi-level loss. With d = q(s, a) - r - gamma q(s', pi), in units of the rewards' spread:

    lower = min_q max_tau  q(s_1, pi) + (c |mean(tau d)| - lambda mean(D(tau))) / (1 - gamma)

and the upper end is `max_q min_tau` with the bracket negated. For D(x) = (x - 1)^2 / 2 the best tau is known, and the
bracket is `c |mean d| + c^2 / (2 lambda) mean(E[d | s, a]^2)`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from torchtzmg.config import BilevelSettings
from torchtzmg.data.cells import Shape, joint
from torchtzmg.data.sample import Sample
from torchtzmg.data.schema import Pair

Detection = Callable[[Tensor], Tensor]
LOWER, UPPER = -1, 1


def quadratic(ratio: Tensor) -> Tensor:
    return (ratio - 1) ** 2 / 2


@dataclass(frozen=True)
class Penalty:
    """The bracket over (1 - gamma), in the logs' units."""

    c: float
    lam: float
    unit: float
    span: float  # 1 / (1 - gamma); where games end undiscounted, their mean length

    @classmethod
    def of(cls, sample: Sample, config: BilevelSettings) -> Penalty:
        rule = float(sample.usable.sum()) ** 0.25
        # The zeros that follow an ending count too, or a constant reward for surviving would have no spread.
        spread = np.append(sample.logs.reward, np.zeros(sample.ended.sum())).std()
        span = 1 / (1 - sample.gamma) if sample.gamma < 1 else float(sample.logs.lengths.mean())
        return cls(config.c or rule, config.lam or rule, max(float(spread), 1e-3 * sample.scale), span)

    @property
    def slope(self) -> float:
        return self.c * self.span

    @property
    def curvature(self) -> float:
        return self.c**2 / self.lam * self.span / self.unit

    def __call__(self, mean: Any, mean_square: Any) -> Any:
        """From `mean d` and `mean(E[d | s, a]^2)`."""
        return self.slope * abs(mean) + self.curvature / 2 * mean_square


class Play(NamedTuple):
    """A profile as critics see it. For discrete actions the features are one-hot pairs."""

    features: np.ndarray  # [S, k]: the expected features of its action
    policies: Pair | None = None

    @classmethod
    def discrete(cls, policies: Pair, shape: Shape) -> Play:
        return cls(joint(policies, shape).reshape(len(policies[0]), -1), policies)


class Solved(NamedTuple):
    objective: float
    q: np.ndarray  # [S, k]: q(s, a) is this times the action's features


class Critic(ABC):
    """The lower level, for one class of q."""

    @abstractmethod
    def solve(self, play: Play, side: int) -> Solved:
        """`side` is LOWER or UPPER."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        """A closed form has nothing to restore."""


class ExactCritic(Critic):
    """One whose optimum is exact, so that it can bound a value."""

    @abstractmethod
    def noise(self, play: Play, multipliers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The unpenalised state values, and the penalty that noise alone gives in each bootstrap draw.

        `multipliers` is `[draws, units]`, with mean 0 and variance 1.
        """
