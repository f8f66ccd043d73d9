"""Calibrating a classifier on held-out rows.

Regularising a network blurs rules that are certain, and memorising sharpens coin tosses. One rising curve, applied to
the log-probabilities, undoes both.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import optimize, special
from torch import Tensor

_KNOTS = np.array([-12, -6, -4, -3, -2, -1.3, 0])  # log-probabilities at which the curve may bend
_LIKELIEST = 32  # classes kept per row
_NEGLIGIBLE = 2e-3
_MOST_ENTRIES = 400_000
_STEEPEST = 20


def _likeliest(logits: Tensor) -> tuple[np.ndarray, np.ndarray]:
    log_probs, classes = logits.T.log_softmax(0).T.topk(min(_LIKELIEST, logits.shape[1]))
    return log_probs.cpu().numpy(), classes.cpu().numpy()


@dataclass(frozen=True)
class Calibration:
    curve: np.ndarray  # its values at the knots

    @classmethod
    def fit(cls, logits: Tensor, labels: np.ndarray) -> Calibration:
        """From out-of-fold logits, `[rows, classes]`. The slopes have a unit Gaussian prior around 1."""
        log_probs, classes = _likeliest(logits)
        happened = classes == labels[:, None]
        # Rows that were foreseen with certainty say nothing about the curve.
        telling = np.flatnonzero(happened.any(1) & ((log_probs[:, 0] < -1e-3) | ~happened[:, 0]))
        width = max(2, int((log_probs[telling] > -7).sum(1).max(initial=0)))
        telling = telling[happened[telling, :width].any(1)]
        telling = telling[:: 1 + len(telling) * width // _MOST_ENTRIES]
        spans = log_probs[telling, :width, None].clip(_KNOTS[:-1], _KNOTS[1:]) - _KNOTS[1:]
        observed, count = spans[happened[telling, :width]].sum(0), len(_KNOTS) - 1

        def loss(slopes: np.ndarray) -> tuple[float, np.ndarray]:
            bent, excess = spans @ slopes, slopes - 1
            totals = special.logsumexp(bent, axis=1)
            expected = np.exp(bent - totals[:, None]).ravel() @ spans.reshape(-1, count)
            return totals.sum() - observed @ slopes + excess @ excess / 2, expected - observed + excess

        bounds = [(0, _STEEPEST)] * count
        slopes = optimize.minimize(loss, np.ones(count), jac=True, bounds=bounds, options={"maxiter": 60}).x
        return cls(np.append(0.0, np.cumsum(slopes * np.diff(_KNOTS))))

    def __call__(self, logits: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The row, class and probability of all that is not negligible."""
        log_probs, classes = _likeliest(logits)
        probs = special.softmax(np.interp(log_probs, _KNOTS, self.curve, left=-np.inf), axis=1)
        row, rank = np.nonzero(probs > _NEGLIGIBLE)
        return row, classes[row, rank], probs[row, rank] / np.bincount(row, probs[row, rank])[row]

    def sampled(self, logits: Tensor, count: int, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Like a call, from so many evenly spaced draws. Rows with equal offsets and chances get equal classes."""
        bent = np.interp(logits.log_softmax(1).cpu().numpy(), _KNOTS, self.curve, left=-np.inf)
        cumulative = torch.from_numpy(bent).softmax(1).cumsum(1)
        drawn = torch.searchsorted(cumulative, torch.from_numpy((np.arange(count) + offsets[:, None]) / count))
        classes = drawn.clamp(max=logits.shape[1] - 1).numpy().ravel()
        return np.arange(len(logits)).repeat(count), classes, np.full(len(classes), 1 / count)
