"""Quick tests of whether one thing in the logs depends on another, without a model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from torchtzmg.data.states import row_keys

_ROWS_PER_NEIGHBOURHOOD, _MOST_NEIGHBOURHOODS = 200, 256
_ROWS_PER_STATE = 4  # with fewer, states are too thin to compare rows within them
_BACKFITS = 10
_MOST_AXES = 16  # wider observations are projected onto this many
_SLACK = 0.5  # how much further than the nearest a neighbour may be: exact search is slow on many axes
_TREE_AXES, _MOST_COMPARED = 8, 10_000  # on more axes, a tree is slower than comparing with so many rows
_DISTANCES_AT_ONCE = 500_000


class Evidence(NamedTuple):
    """What an effect must reach."""

    errors: float  # standard errors
    share: float  # of the variance


def codes(*columns: np.ndarray) -> np.ndarray:
    """Each row's number among the distinct rows, from 0. Those of one column keep its order."""
    return np.unique(columns[0] if len(columns) == 1 else row_keys(np.column_stack(columns)), return_inverse=True)[1]


def copy_number(labels: np.ndarray) -> np.ndarray:
    """For each row, how many before it have its label."""
    return pl.DataFrame({"label": labels}).select(pl.int_range(pl.len()).over("label")).to_series().to_numpy()


def means_by(values: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """For each row, the mean of the rows with its label."""
    totals = np.bincount(labels, values if weights is None else weights * values)
    return (totals / np.bincount(labels, weights).clip(1e-300))[labels]


def residuals(values: np.ndarray, factors: Sequence[np.ndarray], weights: np.ndarray | None = None) -> np.ndarray:
    """What a sum of one effect for each factor leaves."""
    for labels in list(factors) * (_BACKFITS if len(factors) > 1 else 1):
        values = values - means_by(values, labels, weights)
    return values


def explained(values: np.ndarray, labels: np.ndarray) -> float:
    """The share of the variance that the labels account for, less what as many random ones would."""
    left, spare = residuals(values, [labels]), len(values) - labels.max() - 1
    return float(1 - left @ left / spare / values.var(ddof=1)) if spare > 0 and np.ptp(values) else float(spare <= 0)


def depends(
    values: np.ndarray, given: Sequence[np.ndarray], on: Sequence[np.ndarray], block: np.ndarray, evidence: Evidence
) -> bool:
    """Whether any labelling in `on` adds to the `given` factors. Rows of one block may be alike for other reasons."""
    left = residuals(values, given)
    found = (clustering(left, labels, block) for labels in on)
    least = evidence.share * values.var()
    return bool(np.ptp(values)) and any(errors > evidence.errors and variance > least for errors, variance in found)


def clustering(left: np.ndarray, labels: np.ndarray, block: np.ndarray) -> tuple[float, float]:
    """How alike residuals with one label but from different blocks are: in standard errors, and as shared variance."""
    _, first, piece = np.unique(labels * (block.max() + 1) + block, return_index=True, return_inverse=True)
    sums, pairs = np.bincount(piece, left), (np.bincount(labels) - 1).clip(1)
    total, squares, fourths = (np.bincount(labels[first], sums**power) for power in (1, 2, 4))
    shared = ((total**2 - squares) / pairs).sum()
    return float(shared / np.sqrt(2 * ((squares**2 - fourths).clip(0) / pairs**2).sum() + 1e-300)), float(
        shared / len(left)
    )


def thinned(rows: np.ndarray, most: int) -> np.ndarray:
    """At most so many, in order. They are drawn, since a stride could keep step with turns or with games' lengths."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]


def nearest(points: np.ndarray, among: np.ndarray, count: int = 1) -> np.ndarray:
    """`[points, count]`: the nearest rows of `among`."""
    from scipy.cluster.vq import vq
    from scipy.spatial import KDTree

    if count == 1 and among.shape[1] > _TREE_AXES and len(among) <= _MOST_COMPARED:
        blocks = np.array_split(points, 1 + len(points) * len(among) // _DISTANCES_AT_ONCE)
        return np.concatenate([vq(block, among, check_finite=False)[0] for block in blocks])[:, None]
    return KDTree(among, balanced_tree=False).query(points, list(range(1, count + 1)), eps=_SLACK)[1]


def comparable(obs: np.ndarray) -> np.ndarray:
    """Points whose distances make sense: each column by its ranks, which no wild value stretches."""
    if obs.shape[1] > _MOST_AXES:
        standardised = (obs - obs.mean(0)) / obs.std(0).clip(1e-300)
        obs = standardised @ np.random.default_rng(0).normal(size=(obs.shape[1], _MOST_AXES))
    ranks = np.column_stack([np.zeros(len(obs)), *map(codes, obs.T)])
    return ranks / ranks.std(0).clip(1e-300)


def neighbourhoods(obs: np.ndarray) -> tuple[np.ndarray, bool]:
    """A label for each row that is equal for like observations, and whether those are all equal."""
    state = codes(row_keys(obs))
    if (state.max() + 1) * _ROWS_PER_STATE <= len(obs):
        return state, True
    points, count = comparable(obs), int(np.clip(len(obs) // _ROWS_PER_NEIGHBOURHOOD, 1, _MOST_NEIGHBOURHOODS))
    centres = points[np.random.default_rng(0).choice(len(obs), count, replace=False)]
    return codes(nearest(points, centres)[:, 0]), False
