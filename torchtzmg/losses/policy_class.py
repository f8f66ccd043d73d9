"""A profile being learned: its class decides which policies it can hold, and fitting projects onto that class."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchtzmg.config import FitConfig, PolicyKind
from torchtzmg.data.sample import Sample
from torchtzmg.data.schema import Pair
from torchtzmg.data.states import uniform_over
from torchtzmg.errors import InputError
from torchtzmg.exact.matrix_games import solve_matrix_games
from torchtzmg.losses.mirror import ILLEGAL, log_policy
from torchtzmg.networks.building import Factory, pick_device, seeded
from torchtzmg.networks.encoding import Encoder
from torchtzmg.networks.fitting import Fitter
from torchtzmg.policies.learned import LearnedProfile, PolicyModule, masked_softmax, mixed
from torchtzmg.policies.profiles import Profile

Components = Sequence[Sequence[Profile]]


class PolicyClass:
    """`legal`, logits and stage games here range over a player's *choices*: actions, or a mixture's components."""

    def __init__(
        self,
        sample: Sample,
        config: FitConfig,
        kind: PolicyKind,
        factory: Factory | None = None,
        components: Components = (),
        remember: bool = True,
    ) -> None:
        states, self.kind, self._sample, self._config = sample.states, kind, sample, config
        if bool(components) != kind.endswith("mixture"):
            raise InputError("Components go with the policy classes 'mixture' and 'state-mixture', which need them.")
        if factory is not None and kind != "network":
            raise InputError(f"The policy class {kind!r} has no use for policy_network. Leave it out.")
        widths = [len(own) for own in components] or states.schema.n_actions
        self.remembers = kind in ("table", "state-mixture") or (
            kind == "network" and sample.states_recur and not factory and remember
        )
        self._device = pick_device(config.device)
        with seeded(config.seed, 4):
            encoder = Encoder.fit(sample.basis.states) if kind == "network" else None
            keys = states.keys() if self.remembers else np.zeros(0)
            self._module = PolicyModule(widths, encoder, factory, keys, states.masks is not None).to(self._device)
        self.profile = LearnedProfile(states.schema, self._module, sample.gamma, sample.horizon, components)
        self.basis = self.profile.basis(states) if components else None
        first, second = (np.ones((len(states), width), dtype=bool) for width in widths)
        self.legal = (first, second) if components else states.legal
        self._rows = torch.tensor(states.rows, dtype=torch.float64, device=self._device)
        self._fitters = [Fitter(network, self._device, decay=0.01) for network in self._module.networks.values()]
        self._inputs = encoder(self._rows) if encoder else self._rows
        self._rate = 3e-3 if factory else 5e-3

    def logits(self) -> Pair:
        return self.profile.logits(self._sample.states)

    def policies(self, logits: Pair) -> Pair:
        """Policies over actions."""
        if self.basis is not None:
            return mixed(logits, self.basis)
        return masked_softmax(logits[0], self.legal[0]), masked_softmax(logits[1], self.legal[1])

    def damped(self, old: Pair, new: Pair, round_index: int) -> Pair:
        """Logits part of the way from old to new, and less each round.

        Where the stage games swing with the policies, whole steps toward their solutions would circle.
        """
        share = 2 / (round_index + 2)
        first, second = (
            log_policy((1 - share) * masked_softmax(before, legal) + share * masked_softmax(after, legal))
            for before, after, legal in zip(old, new, self.legal, strict=True)
        )
        return first, second

    def over_choices(self, games: np.ndarray) -> np.ndarray:
        return games if self.basis is None else self.basis[0] @ games @ self.basis[1].transpose(0, 2, 1)

    def safest(self, games: np.ndarray) -> Pair:
        """For mixtures: the weights that concede least to a rival who may play any action."""
        if self.basis is None:
            raise TypeError("Only a mixture has components to weigh.")
        actions = self._sample.states.legal
        first = solve_matrix_games(self.basis[0] @ games, (self.legal[0], actions[1])).row
        second = solve_matrix_games(games @ self.basis[1].transpose(0, 2, 1), (actions[0], self.legal[1])).column
        return first + 1e-3, second + 1e-3

    def uniform(self) -> Pair:
        return uniform_over(self.legal)

    def fit_policies(self, policies: Pair, steps: int = 1000) -> None:
        self.fit((log_policy(policies[0]), log_policy(policies[1])), steps=steps, anneal=True)

    def fit(
        self, logits: Pair, visits: np.ndarray | None = None, steps: int = 30, pace: float = 1.0, anneal: bool = False
    ) -> None:
        """Come as near to the logits as the class allows, minding visited states most.

        A best response leaves the profile's own path, so logged states and all states keep a share of the weight.
        """
        shares = [self._sample.state_counts, np.ones(len(self._rows)), *([] if visits is None else [visits])]
        weights = np.sum([share / max(share.sum(), 1e-300) for share in shares], axis=0)
        targets = [masked_softmax(own, legal) for own, legal in zip(logits, self.legal, strict=True)]
        for player in map(int, self._module.networks):
            self._fit_network(player, targets[player], weights, self._config.steps(steps), pace, anneal)
        with torch.no_grad():
            if self.basis is not None:
                mean = log_policy(np.average(np.hstack(targets), axis=0, weights=weights))
                self._module.bias.copy_(torch.tensor(mean))
            if self.remembers:  # the sample's states are in key order, like the offsets
                self._module.offsets.zero_()
                self._module.offsets.copy_(torch.tensor(np.hstack(logits) - np.hstack(self.logits())))

    def _fit_network(
        self, player: int, target: np.ndarray, weights: np.ndarray, steps: int, pace: float, anneal: bool
    ) -> None:
        network, illegal = self._module.networks[str(player)], torch.tensor(~self.legal[player], device=self._device)
        wanted = torch.tensor(target, dtype=torch.float32, device=self._device)

        def loss(rows: Tensor) -> Tensor:
            log_probs = network(self._inputs[rows]).masked_fill(illegal[rows], ILLEGAL).log_softmax(-1)
            return -(wanted[rows] * log_probs).sum(-1).mean()

        self._fitters[player].fit(loss, weights[None], steps, self._rate * pace, anneal)

    def state_dict(self) -> dict[str, Any]:
        optimisers = [fitter.optimiser.state for fitter in self._fitters]
        return {"module": dict(self._module.state_dict()), "optimisers": optimisers}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._module.load_state_dict(state["module"])
        for fitter, stored in zip(self._fitters, state["optimisers"], strict=True):
            fitter.optimiser.load(stored)
