"""The built-in policy networks as NumPy matrices. For a single state, torch's overhead is most of the time."""

from itertools import accumulate
from math import exp

import numpy as np
from scipy.linalg import block_diag

from torchtzmg.networks.building import StackedMlp
from torchtzmg.networks.coordinates import NEAR
from torchtzmg.networks.encoding import Encoder


class SingleStep:
    """Both players' layers side by side, with the encoder's scaling folded into the first."""

    def __init__(self, encoder: Encoder, networks: list[StackedMlp]) -> None:
        layout, scaled = encoder.layout, len(encoder.scaled)
        weights = [[weight[0].detach().cpu().double().numpy() for weight in net.weights] for net in networks]
        biases = [[bias[0, 0].detach().cpu().double().numpy() for bias in net.biases] for net in networks]
        first, *later = zip(*weights, strict=True)
        self._scaled, self._mean, self._level_column, self._level = (
            np.array(layout[key]) for key in ("scaled", "mean", "level_column", "level")
        )
        self._numbers, self._levels = (
            np.hstack(first)[:scaled] / np.array(layout["spread"])[:, None],
            np.hstack(first)[scaled:],
        )
        self._bias, *later_biases = map(np.concatenate, zip(*biases, strict=True))
        self._later = [(block_diag(*layer), bias) for layer, bias in zip(later, later_biases, strict=True)]
        self._coordinates = layout["coordinates"] and {
            key: np.asarray(value) for key, value in layout["coordinates"].items()
        }
        taming = encoder.coordinates.taming if encoder.coordinates else encoder.taming
        self._fences = taming.limits[2:4].cpu().numpy() if taming.active else np.array([-1e300, 1e300])
        self._slack, self._split = encoder.slack.cpu().numpy(), len(biases[0][-1])

    def cumulative(self, obs: np.ndarray) -> list[list[float]] | None:
        """Each player's cumulative probabilities, or None where the observation is not finite or needs taming."""
        if not ((self._fences[0] <= obs) & (obs <= self._fences[1])).all():
            return None
        if self._coordinates:
            own = self._coordinates
            values = obs.dot(own["weights"])
            np.copyto(values, (values[:, None] > own["edges"]).sum(1), where=own["discrete"])
            gaps = values.dot(own["contrasts"]) + own["shifts"]
            obs = np.concatenate(
                [values, np.where(own["stepwise"], np.minimum(np.maximum(gaps, -NEAR), NEAR), abs(gaps))]
            )
        hidden = (obs[self._scaled] - self._mean).dot(self._numbers) + self._bias
        if len(self._level):
            hidden += (abs(obs[self._level_column] - self._level) <= self._slack).dot(self._levels)
        for weight, bias in self._later:
            hidden = np.maximum(hidden, 0.0).dot(weight) + bias
        logits, found = hidden.tolist(), []
        for player in (logits[: self._split], logits[self._split :] or [0.0]):
            top = max(player)
            totals = list(accumulate([exp(logit - top) for logit in player]))
            found.append([total / totals[-1] for total in totals])
        return found
