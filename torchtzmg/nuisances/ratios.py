"""Each row's marginal ratio: the profile's discounted visits to its cell over the logged visits per episode."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchtzmg import threads
from torchtzmg.config import FitConfig
from torchtzmg.data.sample import Sample
from torchtzmg.data.schema import Pair
from torchtzmg.networks.building import Factory, build_network, pick_device, predict
from torchtzmg.networks.encoding import Encoder
from torchtzmg.networks.fitting import Fitter, training_weights
from torchtzmg.nuisances.behaviour import Behaviour
from torchtzmg.nuisances.dynamics import Dynamics
from torchtzmg.nuisances.q_functions import Nuisance, of_fold, tolerance

_LOG_BOUND = 7.0
_FINAL_SWEEPS, _STEPS, _HIDDEN = 20, 30, (32, 32)
_SETTLED = 0.1  # the share of the weight that the last sweep may move
_RATE, _DECAY = 3e-3, 0.3


def leaving(sample: Sample) -> np.ndarray:
    """The share of a row's weight that goes no further. Right weights times this sum to 1 per episode."""
    return sample.usable * (1 - sample.gamma * ~sample.ended)


class ModelRatio(Nuisance):
    """Visits from each fold's model, over counted visits. It cannot diverge.

    How often a move is made is taken from the whole state, since the players may have heeded columns that the model
    ignores: counted where the state recurs, and from the behaviour elsewhere.
    """

    def __init__(
        self, sample: Sample, dynamics: Dynamics, behaviour: Behaviour, visits: np.ndarray | None = None
    ) -> None:
        """With `visits` that are known already, nothing is solved."""
        self._sample, self._dynamics, self._behaviour, self._known = sample, dynamics, behaviour, visits
        self.visits = np.zeros((sample.n_folds, len(dynamics.sample.states)))

    @cached_property
    def _logged(self) -> np.ndarray:
        """Visits to each row's cell, per episode."""
        sample, counted = self._sample, self._dynamics.sample
        visits, anchor_visits = (own.cell_evidence.sum((1, 2))[own.state].clip(1e-100) for own in (sample, counted))
        chosen = sample.cell_evidence.ravel()[sample.cell].clip(1e-100) / visits / sample.balance
        if (self._dynamics.prior_rows or sample is not counted) and not sample.states_recur:
            chosen = np.where(sample.recurring, chosen, self._behaviour.taken)
        return anchor_visits * chosen / sample.logs.n_episodes

    def follow(self, policies: Pair, final: bool) -> np.ndarray:
        sample, tables = self._sample, self._dynamics.tables

        def solved(fold: int) -> np.ndarray:
            return tables[fold].visits(of_fold(policies, fold), tolerance(final))

        folds = range(len(tables))
        self.visits = np.stack(threads.each(solved, folds, tables[0].is_large)) if self._known is None else self._known
        reached = sample.at_rows(self.visits, self._dynamics.sample.state)
        counted = self._dynamics.sample
        self.of_states = (
            reached * sample.logs.n_episodes / counted.cell_evidence.sum((1, 2))[counted.state].clip(1e-100)
        )
        return sample.usable * reached * sample.taken(policies) / self._logged


class NetworkRatio(Nuisance):
    """w(s) times the one-step ratio eta. First steps have w = 1; a network gives log w for later ones.

    With a copy w' held fixed it minimises `sum_later w(s) - gamma * sum_continuing w'(s) eta log w(s')`, whose fixed
    point is the flow equation. After each sweep w is rescaled so that as much weight leaves as enters.
    """

    def __init__(
        self, sample: Sample, config: FitConfig, encoder: Encoder, behaviour: Behaviour, factory: Factory | None
    ) -> None:
        self._sample, self._config, self._behaviour, self._device = (
            sample,
            config,
            behaviour,
            pick_device(config.device),
        )
        encoder = encoder.suited_to(factory, sample.basis.states).to(self._device)
        self._inputs = encoder.encode(sample.states)
        self._ends = torch.tensor(np.column_stack([sample.state, sample.next_state.clip(0)]), device=self._device)
        self._later = sample.usable & (sample.logs.step > 0)
        network = build_network(factory, "ratio_network", sample.n_folds, encoder.shape, 1, _HIDDEN)
        self._fitter = Fitter(network, config, _RATE, _DECAY)
        self._training = training_weights(sample.fold, sample.n_folds, sample.usable * sample.weight)

    def follow(self, policies: Pair, final: bool) -> np.ndarray:
        sample = self._sample
        own = (of_fold(policies, fold) for fold in range(sample.n_folds))
        eta = np.stack([sample.taken((first[None], second[None])) for first, second in own]) / self._behaviour.taken
        sweeps, history = _FINAL_SWEEPS if final else 1, []
        for sweep in range(sweeps):
            self._sweep(self._weights(eta), min(1, 2 - 2 * sweep / sweeps), stop_early=final)
            history.append(self._weights(eta)[sample.fold, np.arange(len(sample.fold))] if sweep >= sweeps - 2 else 0)
        if final:
            self.settled = bool(np.abs(history[-1] - history[-2]).sum() < _SETTLED * np.sum(history[-1]))
        self.of_states = self._state_weights(eta)[sample.fold, np.arange(len(sample.fold))]
        return np.asarray(history[-1])

    def _sweep(self, weights: np.ndarray, pace: float, stop_early: bool) -> None:
        sample = self._sample
        inflow = torch.tensor(
            sample.gamma * weights * (sample.next_state >= 0), dtype=torch.float32, device=self._device
        )
        later = torch.tensor(self._later, device=self._device)

        def loss(rows: Tensor) -> Tensor:
            log_w = _bounded(self._fitter.network(self._inputs[self._ends[rows].flatten(1)])).view(*rows.shape, 2)
            return (later[rows] * log_w[..., 0].exp() - inflow.gather(1, rows) * log_w[..., 1]).mean()

        held_out = sample.usable * sample.weight * (self._training == 0) if stop_early else None
        self._fitter.fit(loss, self._training, self._config.steps(_STEPS), pace, held_out=held_out, checks=2)

    def _weights(self, eta: np.ndarray) -> np.ndarray:
        """Every member's weight for every row."""
        return eta * self._state_weights(eta)

    def _state_weights(self, eta: np.ndarray) -> np.ndarray:
        sample = self._sample
        log_w = _bounded(predict(self._fitter.network, self._inputs, sample.n_folds))[..., 0].double().cpu().numpy()
        first, later = sample.usable & ~self._later, self._later * np.exp(log_w)[:, sample.state]
        entering = (self._training * eta * first * sample.gamma * ~sample.ended).sum(1, keepdims=True)
        left = (self._training * eta * later * leaving(sample)).sum(1, keepdims=True)
        return first + later * entering / left.clip(1e-300)

    def state_dict(self) -> dict[str, Any]:
        return self._fitter.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._fitter.load_state_dict(state)


def _bounded(outputs: Tensor) -> Tensor:
    return _LOG_BOUND * torch.tanh(outputs / _LOG_BOUND)
