"""Inference by episode."""

import numpy as np
from scipy.special import stdtrit


def standard_error(scores: np.ndarray) -> float:
    return float(scores.std(ddof=1) / np.sqrt(len(scores)))


def half_width(scores: np.ndarray, extra_variance: float = 0.0) -> float:
    """Of the 95% Student interval for the mean."""
    return float(stdtrit(len(scores) - 1, 0.975) * np.sqrt(standard_error(scores) ** 2 + extra_variance))


def effective_size(weights: np.ndarray) -> float:
    """Kish's: how many equally weighted episodes these are worth."""
    relative = weights / (weights.max() or 1.0)
    return float(relative.sum() ** 2 / max(relative @ relative, 1e-300))
