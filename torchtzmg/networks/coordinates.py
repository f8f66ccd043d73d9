"""A state's coordinates: what is left of its columns once noise and irrelevant ones are gone."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchtzmg.data.axes import FEW_VALUES
from torchtzmg.data.states import find_keys
from torchtzmg.networks.building import in_blocks
from torchtzmg.networks.taming import Taming

MOST_CONTRASTS = 24
NEAR = 3  # levels further apart than this are simply "far"
_LIKE_RANGES = 0.7  # the overlap, over the union, from which two ranges seem to measure the same thing


@dataclass(frozen=True, eq=False)
class Axis:
    """One coordinate: a weighted sum of columns, then, if it has `edges`, the level that the sum falls in."""

    weights: np.ndarray
    edges: np.ndarray | None = None
    ordered: bool = True  # whether its size means something
    named: bool = False  # whether each level gets an input of its own

    @property
    def n_levels(self) -> int:
        return 0 if self.edges is None else len(self.edges) + 1

    def of(self, rows: np.ndarray) -> np.ndarray:
        values = rows @ self.weights
        return values if self.edges is None else np.searchsorted(self.edges, values).astype(float)


class Coordinates(nn.Module):
    """From `States.rows` to points. Contrasts say how like coordinates compare, such as two players' lanes."""

    weights: Tensor
    edges: Tensor
    discrete: Tensor
    contrasts: Tensor
    shifts: Tensor
    stepwise: Tensor

    def __init__(self, layout: dict[str, Any]) -> None:
        super().__init__()
        self.layout, self.taming = layout, Taming(layout.get("limits"))
        for name in ("weights", "edges", "discrete", "contrasts", "shifts", "stepwise"):
            self.register_buffer(name, torch.tensor(np.array(np.asarray(layout[name]), order="C")), persistent=False)

    @classmethod
    def along(cls, axes: Sequence[Axis], rows: np.ndarray, limits: np.ndarray | None = None) -> Coordinates:
        """The axes and the rows are of values that were tamed within the limits."""
        edges = np.full((len(axes), max([1, *(axis.n_levels - 1 for axis in axes)])), np.inf)
        for own, axis in zip(edges, axes, strict=True):
            own[: max(0, axis.n_levels - 1)] = [] if axis.edges is None else axis.edges
        offered = list(islice(_contrasts(axes, rows), MOST_CONTRASTS**2))
        cells = sum(stepwise for _, _, stepwise in offered) > MOST_CONTRASTS  # so many like axes are a board's
        contrasts = [own for own in offered if not (cells and own[2])][:MOST_CONTRASTS]
        return cls(
            {
                "weights": np.array([axis.weights for axis in axes]).reshape(len(axes), rows.shape[1]).T,
                "limits": limits,
                "edges": edges,
                "discrete": np.array([axis.n_levels > 0 for axis in axes], dtype=bool),
                "ordered": [axis.ordered for axis in axes],
                "named": [axis.named for axis in axes],
                "contrasts": np.array([weights for weights, _, _ in contrasts]).reshape(len(contrasts), len(axes)).T,
                "shifts": np.array([shift for _, shift, _ in contrasts], dtype=float),
                "stepwise": np.array([stepwise for _, _, stepwise in contrasts], dtype=bool),
            }
        )

    def forward(self, rows: Tensor) -> Tensor:
        values = self.taming(rows) @ self.weights
        return torch.where(self.discrete, torch.searchsorted(self.edges, values.T.contiguous()).T, values)

    def of(self, rows: np.ndarray) -> np.ndarray:
        return in_blocks(self, rows, self.weights.device).cpu().numpy()

    def with_contrasts(self, points: Tensor) -> Tensor:
        gaps = points @ self.contrasts + self.shifts
        return torch.cat([points, torch.where(self.stepwise, gaps.clamp(-NEAR, NEAR), gaps.abs())], dim=1)

    @property
    def ranked(self) -> np.ndarray:
        """Which axes are levels in an order."""
        return self.discrete.cpu().numpy() & np.array(self.layout["ordered"], dtype=bool)

    @property
    def few_levels(self) -> np.ndarray:
        """Which axes are flags, or have an input for each level."""
        flags = self.discrete & (self.edges.isfinite().sum(1) == 1)
        return flags.cpu().numpy() | np.array(self.layout["named"], dtype=bool)

    @property
    def is_board(self) -> bool:
        """Whether every axis has few levels, each of them a thing of its own."""
        return bool(self.few_levels.all() and self.edges.shape[1] < FEW_VALUES)

    def rows_at(self, points: np.ndarray, known: np.ndarray) -> np.ndarray:
        """The inverse, for new combinations of the values that the `known` rows have."""
        weights, rows, wanted = self.weights.cpu().numpy(), np.tile(known[0], (len(points), 1)), np.zeros(points.shape)
        for axis, (values, new) in enumerate(zip(self.of(known).T, points.T, strict=True)):
            example, sources = known[find_keys(new, values)], weights[:, axis] != 0
            rows[:, sources], wanted[:, axis] = example[:, sources], example @ weights[:, axis]
        return rows + (wanted - rows @ weights) @ np.linalg.pinv(weights)  # for axes that share columns

    def roles(self) -> tuple[np.ndarray, np.ndarray]:
        """Which of `with_contrasts`' columns are fed as numbers, and which as one-hot."""
        stepwise = self.stepwise.numpy()
        return np.append(self.layout["ordered"], ~stepwise) > 0, np.append(self.layout["named"], stepwise) > 0


def _contrasts(axes: Sequence[Axis], rows: np.ndarray) -> Any:
    """For each pair of like axes: the weights and shift of their gap, and whether it is counted in single levels."""
    unit = np.eye(len(axes))
    ranges = {i: np.quantile(axis.of(rows), [0.01, 0.99]) for i, axis in enumerate(axes) if _has_extent(axis)}
    for i, j in combinations(ranges, 2):
        first, second = axes[i], axes[j]
        (low, inner_low), (inner_high, high) = np.sort([ranges[i], ranges[j]], axis=0).T
        if first.named and second.named and first.n_levels == second.n_levels:
            yield unit[i] - unit[j], 0, True
            if np.count_nonzero(first.weights) > 1:  # an axis made of several columns may point either way
                yield unit[i] + unit[j], 1 - first.n_levels, True
        elif not (first.named or second.named) and inner_high - inner_low > _LIKE_RANGES * (high - low):
            yield unit[i] - unit[j], 0, False


def _has_extent(axis: Axis) -> bool:
    return axis.ordered and axis.n_levels not in (1, 2)
