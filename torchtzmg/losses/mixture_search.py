"""Max-min over mixtures that use one set of weights at every state.

The value is neither concave nor convex in such weights, so the two players' max-mins may differ and gradient play can
settle anywhere. The weights are few, so they are searched directly.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from torchtzmg.data.schema import Pair


def corners_and_centre(components: int) -> np.ndarray:
    return np.unique(np.vstack([np.eye(components), np.full(components, 1 / components)]), axis=0)


def nearby(weights: np.ndarray, radius: float, rng: np.random.Generator) -> np.ndarray:
    """Two candidates: weight moved from one component to another, and back the other way."""
    if len(weights) == 1:
        return weights[None]
    giver, taker = rng.choice(len(weights), 2, replace=False)
    direction = np.eye(len(weights))[taker] - np.eye(len(weights))[giver]
    return weights + np.array([[min(radius, weights[giver])], [-min(radius, weights[taker])]]) * direction


class MixtureSearch:
    """Pools of candidate weights for both players, and the value of each pairing."""

    def __init__(self, first: np.ndarray, second: np.ndarray) -> None:
        self.pools, self.values = [first, second], np.full((len(first), len(second)), np.nan)

    def widen(self, round_index: int, rng: np.random.Generator) -> None:
        """Add candidates around each player's choice, ever closer."""
        for player, chosen in enumerate(self.max_min()):
            radius = 0.5 ** (2 + round_index // max(1, len(chosen) * (len(chosen) - 1) // 2))
            found = nearby(chosen, radius, rng)
            fresh = found[np.abs(found[:, None] - self.pools[player]).max(2).min(1) > 1e-9]
            self.pools[player] = np.vstack([self.pools[player], fresh])
        growth = [(0, len(pool) - size) for pool, size in zip(self.pools, self.values.shape, strict=True)]
        self.values = np.pad(self.values, growth, constant_values=np.nan)

    def evaluate(self, value: Callable[[np.ndarray, np.ndarray], float]) -> None:
        for row, column in np.argwhere(np.isnan(self.values)):
            self.values[row, column] = value(self.pools[0][row], self.pools[1][column])

    def max_min(self) -> Pair:
        return self.pools[0][self.values.min(1).argmax()], self.pools[1][self.values.max(0).argmin()]

    def state_dict(self) -> dict[str, Any]:
        return {"pools": [pool.tolist() for pool in self.pools], "values": self.values.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.pools, self.values = [np.array(pool) for pool in state["pools"]], np.array(state["values"])
