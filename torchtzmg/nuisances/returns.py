"""State values regressed on whole returns. One-step fits miss what lasting causes outside the state add."""

import numpy as np
import torch
from torch import Tensor

from torchtzmg.config import FitConfig
from torchtzmg.data.sample import Sample, sum_to_go
from torchtzmg.data.symmetries import shared_states
from torchtzmg.networks.building import build_network, predict, seeded
from torchtzmg.networks.fitting import Fitter, take, training_weights
from torchtzmg.nuisances.bundle import Fitted

_HIDDEN, _RATE, _PRIOR = (32, 32), 0.01, 10.0  # the last over the number of rows
_STEPS_PER_ROOT_ROW, _STEPS, _BATCHES = 4, (300, 2400), 4  # returns are noisy, so each step takes several batches


def return_targets(fitted: Fitted) -> np.ndarray:
    """Each row's out-of-fold value, plus its residual and later ones as far as the profile would have played alike."""
    sample, trace = fitted.sample, np.minimum(1, fitted.step_ratio)
    to_go = sum_to_go(fitted.residuals, sample.gamma * sample.logs.following(sample.usable * trace, np.array(0.0)))
    return sample.at_rows(fitted.values, sample.state) + trace * to_go


def regressed_values(fitted: Fitted, targets: np.ndarray, shown: list[Sample], config: FitConfig) -> np.ndarray:
    """`[folds, S]`. `shown` holds the sample, and any images that share its targets."""
    sample, encoder, unit = fitted.sample, fitted.nuisances.encoder, float(targets.std()) or 1.0
    states, places = shared_states(shown)
    # Rows at one state are merged, which takes noise out of every step, and values are learned from the mover's side.
    side = np.ones(len(states)) if states.mover is None else 1 - 2 * states.mover
    rows, totals = np.zeros((2, sample.n_folds, len(states)))
    for fold, weights in enumerate(training_weights(sample.fold, sample.n_folds, sample.evidence)):
        for place, image in zip(places[:, sample.state], shown, strict=True):
            rows[fold] += np.bincount(place, weights, len(states))
            totals[fold] += np.bincount(place, weights * targets * (1 - 2 * image.swapped), len(states))
    with seeded(config.seed, 12):
        network = build_network(None, "", sample.n_folds, encoder.shape, 1, _HIDDEN)
        fitter = Fitter(network, config, _RATE)
        inputs = encoder.encode(states).to(fitter.device)
        wanted = torch.tensor(side * totals / rows.clip(1e-300) / unit, dtype=torch.float32, device=fitter.device)

        def loss(drawn: Tensor) -> Tensor:
            misfit = ((network(take(inputs, drawn))[..., 0] - wanted.gather(1, drawn)) ** 2).mean()
            return misfit + _PRIOR * network.squared_norm() / (len(targets) * len(drawn))

        steps = config.steps(np.clip(_STEPS_PER_ROOT_ROW * len(targets) ** 0.5, *_STEPS))
        fitter.fit(loss, rows, steps, anneal=True, batches=_BATCHES)
    return (predict(network, inputs, sample.n_folds)[..., 0].cpu().numpy() * side * unit)[:, places[0]]
