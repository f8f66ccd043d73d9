"""Inference from independent scores."""

import numpy as np
from scipy.special import stdtrit

_HEAVY_SHAPE, _DOMINANT_SHARE, _LARGEST_FEW = 0.35, 0.2, 3
FED_BACK = 2**0.5  # on a margin, where parts of the logs choose replies to each other's noise and so err together
_Z, _COCHRAN = 1.96, 25
_LEAST_TAIL, _OUTSIZED = 8, 6.0  # distinct values; times the usual size


def standard_error(scores: np.ndarray) -> float:
    return float(scores.std(ddof=1) / np.sqrt(len(scores)))


def half_width(scores: np.ndarray, extra_variance: float = 0.0) -> float:
    """Of the 95% Student interval for the mean."""
    return float(stdtrit(len(scores) - 1, 0.975) * np.sqrt(standard_error(scores) ** 2 + extra_variance))


def jackknife_error(by_fold: np.ndarray) -> np.ndarray:
    """From fits that each left one fold out, along the first axis."""
    return np.sqrt(len(by_fold) - 1) * by_fold.std(0)


def sampling_error(values: np.ndarray, shares: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Of the mean of the values along the last axis, where their shares were counted from so many rows."""
    return np.sqrt((shares * (values - (shares * values).sum(-1, keepdims=True)) ** 2).sum(-1) / rows.clip(1))


def units_within(key: np.ndarray, unit: np.ndarray, block: np.ndarray) -> np.ndarray:
    """The rows' units. Where the keys are the groups themselves, or lie within them, errors go by block."""
    nested = len(np.unique(key * (unit.max(initial=0) + 1) + unit)) == len(np.unique(key))
    return block if nested else unit


def clustered_means(
    values: np.ndarray, key: np.ndarray, unit: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, ...]:
    """For each key: its rows, their mean, and the half-width of its interval by units. With one unit that is NaN."""
    total = np.bincount(key, weight)
    mean = np.bincount(key, weight * values) / total
    _, first, piece = np.unique(key * (unit.max(initial=0) + 1) + unit, return_index=True, return_inverse=True)
    squares, units = (
        np.bincount(key[first], np.bincount(piece, weight * (values - mean[key])) ** 2),
        np.bincount(key[first]),
    )
    return np.bincount(key), mean, stdtrit(units - 1, 0.975) * np.sqrt(squares * units / (units - 1).clip(1)) / total


def lean(scores: np.ndarray) -> float:
    """How much further the interval must reach on the side of the scores' long tail: Edgeworth's first term.

    It is 0 where Cochran's rule finds the scores many enough for their skew.
    """
    spread = scores.std()
    skew = np.mean(((scores - scores.mean()) / spread) ** 3) if spread > 1e-12 * np.abs(scores).max() else 0.0
    needed = len(scores) < _COCHRAN * skew**2
    return float(needed * standard_error(scores) * skew * (2 * _Z**2 + 1) / (6 * np.sqrt(len(scores))))


def effective_size(weights: np.ndarray) -> float:
    """Kish's: how many equally weighted episodes these are worth."""
    relative = weights / (weights.max() or 1.0)
    return float(relative.sum() ** 2 / max(relative @ relative, 1e-300))


def heavy_tailed(values: np.ndarray) -> bool:
    """Whether a few values hold much of the variance, and the tail looks as if larger ones are still to come.

    The tail's shape is a generalised Pareto's, by probability-weighted moments. From 0.5 the variance is infinite.
    """
    sizes = np.sort(np.abs(values - np.median(values)))
    sizes = sizes[sizes > 0]
    tail = sizes[-1 - int(min(len(sizes) / 5, 3 * np.sqrt(len(sizes)))) :]
    if not (sizes[-_LARGEST_FEW:] ** 2).sum() > _DOMINANT_SHARE * (sizes @ sizes):
        return False
    if len(np.unique(tail)) < _LEAST_TAIL:  # too few to show a shape
        return bool(sizes[-1] > _OUTSIZED * np.median(sizes))
    excess = tail[1:] - tail[0]
    mean, weighted = excess.mean(), np.mean(excess * np.linspace(1, 0, len(excess)))
    return bool(2 - mean / (mean - 2 * weighted) > _HEAVY_SHAPE)
