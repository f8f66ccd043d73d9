"""The profile's Q, per fold: from a model, from a network, or as given."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchtzmg import threads
from torchtzmg.config import FitConfig
from torchtzmg.data.sample import Sample, sum_to_go
from torchtzmg.data.schema import Pair
from torchtzmg.exact.tables import state_values
from torchtzmg.networks.building import Factory, build_network, pair_head, pick_device, predict
from torchtzmg.networks.encoding import Encoder
from torchtzmg.networks.fitting import Fitter, take, training_weights
from torchtzmg.nuisances.behaviour import Behaviour
from torchtzmg.nuisances.dynamics import Dynamics

_TRACE_DECAY = 0.9  # at full pace. Long traces carry rewards back quickly, and short ones are less noisy
_HORIZONS, _SWEEPS, _TAUGHT_SWEEPS = 2, (20, 60), 8  # a final fit sweeps for two effective horizons, within limits
_ROWS_PER_STEP, _STEPS = 400, (40, 400)  # per sweep
_SETTLED = 0.05  # of the returns' size: the most that the value may drift over the last quarter of the sweeps
_RATE, _OWN_NETWORK_RATE, _DECAY, _LASSO = 1.5e-2, 3e-3, 0.1, 3e-4


def of_fold(policies: Pair, fold: int) -> Pair:
    """One fold's policies out of `[folds or 1, S, A]`."""
    return policies[0][fold % len(policies[0])], policies[1][fold % len(policies[1])]


class Nuisance:
    """A nuisance that depends on the policies, which come as `[folds or 1, S, A]`."""

    instant = True  # whether one call reaches the answer
    pace = 1.0  # multiplies the rate of a call that is not final
    of_states = np.zeros(1)  # of a ratio: the part of the last answer that is the states' own, for each row
    settled = True  # whether the last final call converged

    def follow(self, policies: Pair, final: bool) -> np.ndarray:
        """Move toward the policies; all the way if `final`."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Nuisances without weights have nothing to restore."""


class Given(Nuisance):
    """Values from outside: exact ones, or wrong ones to test double robustness."""

    def __init__(self, values: Callable[[Pair], np.ndarray]) -> None:
        self._values = values

    @classmethod
    def fixed(cls, values: np.ndarray) -> Given:
        return cls(lambda _: values)

    def follow(self, policies: Pair, final: bool) -> np.ndarray:
        return self._values(policies)


def tolerance(final: bool) -> float:
    return 1e-13 if final else 1e-5


class ModelQ(Nuisance):
    def __init__(self, dynamics: Dynamics) -> None:
        self._tables = dynamics.tables

    def follow(self, policies: Pair, final: bool) -> np.ndarray:
        def solved(fold: int) -> np.ndarray:
            return self._tables[fold].by_view(self._tables[fold].q(of_fold(policies, fold), tolerance(final)))

        return np.stack(threads.each(solved, range(len(self._tables)), self._tables[0].is_large))


class NetworkQ(Nuisance):
    """Fitted Q evaluation with a squared loss, on Retrace targets, or on a model's Q where there is a model."""

    instant = False

    def __init__(
        self,
        sample: Sample,
        config: FitConfig,
        encoder: Encoder,
        behaviour: Behaviour | None,
        factory: Factory | None,
        teacher: ModelQ | None = None,
    ) -> None:
        self._sample, self._config, self._behaviour, self._teacher = sample, config, behaviour, teacher
        self._device = pick_device(config.device)
        encoder, (_, *self._actions) = encoder.suited_to(factory, sample.basis.states).to(self._device), sample.shape
        self._inputs, pairs = encoder.encode(sample.states), int(np.prod(self._actions))
        self._state, self._pair = (torch.tensor(part, device=self._device) for part in (sample.state, sample.pair))
        hidden = [(config.width + 1) // 2] * 2  # gated units come in pairs
        network = build_network(factory, "q_network", sample.n_folds, encoder.shape, pairs, hidden, "gated")
        self._network, self._fitter = network, Fitter(network, config, _OWN_NETWORK_RATE if factory else _RATE, _DECAY)
        self._weights = training_weights(sample.fold, sample.n_folds, sample.evidence)
        self._groups = encoder.groups
        self._goes_on = sample.logs.following(sample.usable, np.array(False))
        self._unit = sample.basis.usual_return

    def follow(self, policies: Pair, final: bool) -> np.ndarray:
        if not final:
            return self.sweep(policies, self.pace)
        horizons = _HORIZONS / max(1 - self._sample.gamma, 1e-9)
        sweeps = _TAUGHT_SWEEPS if self._teacher else int(np.clip(horizons, *_SWEEPS))
        starts = [
            state_values(self.sweep(policies, min(1, 2 - 2 * k / sweeps)), policies) @ self._sample.start
            for k in range(sweeps)
        ]
        drift = np.abs(np.mean(starts[-1] - starts[-1 - sweeps // 4]))
        self.settled = bool(drift < _SETTLED * max(self._unit, np.abs(starts[-1]).mean()))
        return self.q

    def sweep(self, policies: Pair, pace: float) -> np.ndarray:
        """Fix the targets once, then take many steps toward them."""
        self.regress(self._teacher.follow(policies, False) if self._teacher else self._targets(policies), pace)
        return self.q

    def regress(self, targets: np.ndarray, pace: float, steps: int | None = None) -> None:
        """Fit `[folds, rows]` targets for the actions taken, or `[folds, S, A1, A2]` targets for all."""
        wanted = torch.tensor(targets / self._unit, dtype=torch.float32, device=self._device)
        legal = torch.tensor(self._sample.states.legal_pairs, device=self._device)
        members = torch.arange(len(wanted), device=self._device)[:, None]

        def loss(rows: Tensor) -> Tensor:
            state = self._state.take(rows)
            q = pair_head(
                self._fitter.network(take(self._inputs, state)),
                *self._actions,
            )
            if wanted.dim() > 2:
                return ((q - wanted[members, state]) ** 2 * legal[state]).mean()
            taken = q.flatten(-2).gather(-1, self._pair.take(rows)[..., None])[..., 0]
            lasso = _LASSO * self._network.input_norms(self._groups, per_unit=True) / len(rows)
            return torch.nn.functional.mse_loss(taken, wanted.gather(1, rows)) + lasso

        usual = np.clip(len(self._state) / _ROWS_PER_STEP, *_STEPS)
        self._fitter.fit(loss, self._weights, steps or self._config.steps(usual), pace)
        vars(self).pop("q", None)

    def _targets(self, policies: Pair) -> np.ndarray:
        sample, targets = self._sample, []
        for fold, q in enumerate(self.q):
            own = of_fold(policies, fold)
            taken = q.ravel()[sample.cell]
            following = np.where(sample.next_state >= 0, state_values(q, own)[sample.next_state], 0.0)
            errors = sample.usable * (sample.logs.reward + sample.gamma * following - taken)
            if self._behaviour is not None:
                trace = (
                    _TRACE_DECAY
                    * self.pace**2
                    * np.minimum(1, sample.taken((own[0][None], own[1][None])) / self._behaviour.taken)
                )
                errors = sum_to_go(errors, sample.gamma * self._goes_on * np.roll(trace, -1))
            targets.append(taken + errors)
        return np.array(targets)

    @cached_property
    def q(self) -> np.ndarray:
        """Every member's predictions. They are dropped whenever the weights change."""
        outputs = predict(self._fitter.network, self._inputs, self._sample.n_folds)
        q = pair_head(outputs, *self._actions).cpu().numpy() * np.float64(self._unit)
        return q.clip(*self._sample.value_range, out=q)

    def state_dict(self) -> dict[str, Any]:
        return self._fitter.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._fitter.load_state_dict(state)
        vars(self).pop("q", None)
