"""A smooth Q regressed on whole returns. One-step fits miss what lasting causes outside the state add."""

import numpy as np
import torch
from torch import Tensor

from torchtzmg.config import FitConfig
from torchtzmg.data.sample import Sample, sum_to_go
from torchtzmg.networks.building import build_network, pair_head, predict, seeded
from torchtzmg.networks.fitting import Fitter, take, training_weights
from torchtzmg.nuisances.bundle import Fitted

_HIDDEN, _RATE, _PRIOR = (32, 32), 0.01, 10.0  # the last over the number of rows
_STEPS_PER_ROOT_ROW, _STEPS, _BATCHES = 3, (300, 2000), 4  # returns are noisy, so each step takes several batches


def retrace_targets(fitted: Fitted) -> np.ndarray:
    """Each row's out-of-fold Q, plus the later residuals as far as the profile would have played the same."""
    sample = fitted.sample
    trace = sample.logs.following(sample.usable * np.minimum(1, fitted.step_ratio), np.array(0.0))
    return sample.at_rows(fitted.q, sample.cell) + sum_to_go(fitted.residuals, sample.gamma * trace)


def regressed_q(fitted: Fitted, targets: np.ndarray, shown: list[Sample], config: FitConfig) -> np.ndarray:
    """`[folds, cells...]` at the sample's states. `shown` holds the sample, and any images that share its targets."""
    sample, encoder, unit = fitted.sample, fitted.nuisances.encoder, float(targets.std()) or 1.0
    with seeded(config.seed, 12):
        network = build_network(
            None, "", sample.n_folds, encoder.shape, sample.states.cells_per_state, _HIDDEN, "smooth"
        )
        fitter = Fitter(network, config, _RATE)
        inputs = torch.cat([encoder.encode(own.states) for own in shown]).to(fitter.device)
        state, pair, wanted = (
            torch.tensor(np.array(values), device=fitter.device)
            for values in (
                [own.state + index * len(sample.states) for index, own in enumerate(shown)],
                [own.pair for own in shown],
                [(targets / unit * (1 - 2 * own.swapped)).astype(np.float32) for own in shown],
            )
        )

        def loss(rows: Tensor) -> Tensor:
            at = rows + len(targets) * torch.randint_like(rows, len(shown))
            q = pair_head(network(take(inputs, state.take(at))), *sample.states.cell_shape).flatten(-2)
            misfit = ((q.gather(-1, pair.take(at)[..., None])[..., 0] - wanted.take(at)) ** 2).mean()
            return misfit + _PRIOR * network.squared_norm() / (len(targets) * len(rows))

        steps = config.steps(np.clip(_STEPS_PER_ROOT_ROW * len(targets) ** 0.5, *_STEPS))
        weights = training_weights(sample.fold, sample.n_folds, sample.evidence)
        fitter.fit(loss, weights, steps, anneal=True, batches=_BATCHES)
    outputs = predict(network, inputs[: len(sample.states)], sample.n_folds)
    return pair_head(outputs, *sample.states.cell_shape).cpu().numpy() * np.float64(unit)
