"""Features of states and of actions. A linear or kernel q is a weighted sum of their products."""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from torchtzmg.data.sample import Sample
from torchtzmg.networks.encoding import Encoder

_MOST_PRODUCTS = 640
_ROWS_PER_WEIGHT = 8
_FEW_INPUTS = 8


def silverman_bandwidth(points: int, dimensions: int) -> float:
    """For standardised data."""
    return float((4 / ((dimensions + 2) * points)) ** (1 / (dimensions + 4)))


def kernel_features(data: np.ndarray, count: int, rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
    """Gaussian bumps on `count` of the points, scaled to sum to 1. The low rank keeps the cost linear in rows."""
    mean, spread = data.mean(0), data.std(0).clip(1e-9)
    centres = np.unique((data[rng.choice(len(data), min(count, len(data)), replace=False)] - mean) / spread, axis=0)
    width = silverman_bandwidth(len(centres), data.shape[1])

    def features(points: np.ndarray) -> np.ndarray:
        closeness = ((points - mean) / spread) @ centres.T - (centres**2).sum(1) / 2
        weights = softmax(closeness / width**2, axis=-1)
        return np.where(weights > 1e-7, weights, 0).astype(np.float32)  # denormal numbers are slow

    return features


class Features:
    def __init__(self, sample: Sample, kernel: bool, seed: int) -> None:
        rng, controls = np.random.default_rng([seed, 8]), sample.logs.controls
        if controls is None:
            self.taken = np.eye(sample.states.cells_per_state, dtype=np.float32)[sample.pair]
        else:
            self._centre, self._spread = controls.mean(0), controls.std(0).clip(1e-9)
            self.taken = self.of_controls(controls)
        encoded = Encoder.fit(sample.states).encode(sample.states).flatten(1).numpy()
        parts = [np.ones((len(encoded), 1)), encoded]
        if controls is not None and sample.ended.all() and encoded.shape[1] <= _FEW_INPUTS:
            # Logged actions follow the state, so without these the action's square would stand in for the state's.
            # Under bootstrapping they extrapolate too wildly, so they are for one-step problems only.
            parts = [_quadratic(encoded)]
        if kernel:
            rows, width = len(sample.state), self.taken.shape[1]
            count = max(4, int(min(3 * np.sqrt(rows), min(_MOST_PRODUCTS, rows / _ROWS_PER_WEIGHT) / width)))
            parts.append(kernel_features(encoded[sample.state], count, rng)(encoded))
        self.states = np.hstack(parts, dtype=np.float32)

    def of_controls(self, controls: np.ndarray) -> np.ndarray:
        """A quadratic in the action, `[..., k]`."""
        return _quadratic((controls - self._centre) / self._spread)


def _quadratic(values: np.ndarray) -> np.ndarray:
    left, right = np.triu_indices(values.shape[-1])
    parts = [np.ones_like(values[..., :1]), values, values[..., left] * values[..., right]]
    return np.concatenate(parts, axis=-1, dtype=np.float32)
