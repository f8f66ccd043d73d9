"""The table update of Littman's minimax-Q, for many steps at once."""

import numpy as np


def minimax_q_update(q: np.ndarray, cells: np.ndarray, targets: np.ndarray, rate: float) -> np.ndarray:
    """Q <- Q + rate (target - Q). A cell met n times moves as far toward its mean target as n single updates would."""
    met = np.bincount(cells, minlength=q.size).reshape(q.shape)
    mean = np.bincount(cells, targets, q.size).reshape(q.shape) / met.clip(1)
    return q + (1 - (1 - rate) ** met) * (mean - q)
