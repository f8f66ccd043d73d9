"""A profile being learned: its class decides which policies it can hold, and fitting projects onto that class."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchtzmg.config import FitConfig, PolicyKind
from torchtzmg.data.cells import as_tables
from torchtzmg.data.sample import Sample
from torchtzmg.data.schema import Pair
from torchtzmg.data.states import uniform_over
from torchtzmg.errors import InputError
from torchtzmg.exact.matrix_games import solve_matrix_games
from torchtzmg.losses.mirror import ILLEGAL, log_policy
from torchtzmg.networks.building import Factory, pick_device, predict, seeded
from torchtzmg.networks.encoding import Encoder
from torchtzmg.networks.fitting import Fitter, take
from torchtzmg.nuisances.representation import lossless_encoder
from torchtzmg.policies.learned import LearnedProfile, PolicyModule, masked_softmax, mixed
from torchtzmg.policies.profiles import Profile

Components = Sequence[Sequence[Profile]]

COPYING_STEPS = 1500  # to fit a network to a policy that is already known
_RATE, _OWN_NETWORK_RATE = 1e-2, 4e-3
_SLACK, _RARE_WEIGHT = 0.5, 1e-3  # in nats
_TOO_OFTEN, _FEW_MISTAKES = 3.0, 1e-4  # times the wanted probability; a share of the play
_TIE_BREAK = 0.005  # of a stage game's range
_LEAST_WEIGHT = 1e-3  # of any component in the safest mixture


class PolicyClass(ABC):
    """`legal`, logits and stage games here range over a player's *choices*: actions, or a mixture's components."""

    basis: Pair | None = None  # a mixture's components, `[S, components, A]`
    holds_any_policy = False

    def __init__(self, sample: Sample, config: FitConfig, module: PolicyModule, components: Components = ()) -> None:
        self._sample, self._config, self._module = sample, config, module.to(pick_device(config.device))
        self.profile = LearnedProfile(sample.states.schema, module, sample.gamma, sample.horizon, components)
        self.legal = sample.states.legal

    def logits(self) -> Pair:
        return self.profile.logits(self._sample.states)

    def choices(self, logits: Pair) -> Pair:
        return masked_softmax(logits[0], self.legal[0]), masked_softmax(logits[1], self.legal[1])

    def policies(self, logits: Pair) -> Pair:
        """Policies over actions."""
        return self.choices(logits)

    def uniform(self) -> Pair:
        return uniform_over(self.legal)

    def regularised(self, games: np.ndarray, clone: Pair, kl_weight: np.ndarray) -> tuple[np.ndarray, Pair, np.ndarray]:
        """The stage games over this class's choices, the priors to stay near, and the weight of the KL terms."""
        return games, clone, kl_weight

    def blended(self, old: Pair, new: Pair, share: float) -> Pair:
        """The logits of policies that are `share` of the way from old to new."""
        pairs = zip(self.choices(old), self.choices(new), strict=True)
        first, second = (log_policy((1 - share) * before + share * after) for before, after in pairs)
        return first, second

    def copy(self, policies: Pair, steps: int = COPYING_STEPS) -> None:
        for player, policy in enumerate(policies):
            self.fit(player, log_policy(policy), steps=steps, anneal=True)

    def revert(self, player: int, clone: np.ndarray) -> None:
        """Go back to the clone. At unlogged states that is itself a guess, so there the class makes its own."""
        counts = self._sample.state_counts
        weights = counts / counts.sum() + (counts > 0) / (counts > 0).sum()
        self._project(player, log_policy(clone), weights, self._config.steps(COPYING_STEPS), 1.0, True)

    def fit(
        self,
        player: int,
        logits: np.ndarray,
        visits: np.ndarray | None = None,
        *,
        steps: int = 1,
        pace: float = 1.0,
        anneal: bool = False,
    ) -> None:
        """Bring one player as near to the logits as the class allows, minding visited states most.

        A best response leaves the profile's own path, so logged states and all states keep a share of the weight.
        """
        shares = [self._sample.state_counts, np.ones(len(logits)), *([] if visits is None else [visits])]
        weights = np.sum([share / max(share.sum(), 1e-300) for share in shares], axis=0)
        self._project(player, logits, weights, self._config.steps(steps), pace, anneal)

    @abstractmethod
    def _project(
        self, player: int, logits: np.ndarray, weights: np.ndarray, steps: int, pace: float, anneal: bool
    ) -> None: ...

    def state_dict(self) -> dict[str, Any]:
        return dict(self._module.state_dict())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._module.load_state_dict(state)


class NetworkPolicies(PolicyClass):
    """A network for each player, and nothing else."""

    def __init__(self, sample: Sample, config: FitConfig, encoder: Encoder, factory: Factory | None) -> None:
        states, encoder = sample.states, encoder.suited_to(factory, sample.basis.states)
        encoder.layout["mover"] = None if states.mover is None else states.obs.shape[1]  # its column in the rows
        with seeded(config.seed, 4):
            module = PolicyModule(states.schema.n_actions, states.masks is not None, encoder=encoder, factory=factory)
        super().__init__(sample, config, module)
        rate = _OWN_NETWORK_RATE if factory else _RATE
        self._fitters = {player: Fitter(network, config, rate) for player, network in module.networks.items()}
        self._inputs, self._untrained = encoder.encode(states), deepcopy(self.state_dict())

    def logits(self) -> Pair:
        """The profile's, without encoding the states again."""
        first, second = (
            predict(self._fitters[str(player)].network, self._inputs, 1)[0].double().cpu().numpy()
            if str(player) in self._fitters
            else np.zeros(legal.shape)
            for player, legal in enumerate(self.legal)
        )
        return first, second

    def revert(self, player: int, clone: np.ndarray) -> None:
        if fitter := self._fitters.get(str(player)):
            fitter.load_state_dict(self._untrained[str(player)])
        super().revert(player, clone)

    def _project(
        self, player: int, logits: np.ndarray, weights: np.ndarray, steps: int, pace: float, anneal: bool
    ) -> None:
        if (fitter := self._fitters.get(str(player))) is None:  # an absent second player
            return
        legal = self.legal[player]
        wanted, barred = (
            torch.tensor(values, dtype=torch.float32, device=fitter.device)
            for values in (masked_softmax(logits, legal), ILLEGAL * ~legal * (not self._sample.masks_guessed))
        )

        def loss(rows: Tensor) -> Tensor:
            found = (fitter.network(take(self._inputs, rows)) + take(barred, rows)).mT.log_softmax(1)
            target = take(wanted, rows).mT
            # Cross-entropy hardly minds a rare action becoming far rarer, and from there no mirror step brings it back.
            too_rare = (target.log() - _SLACK - found).clamp(min=0)
            return (_RARE_WEIGHT * too_rare - target * found).sum(1).mean()

        states = self._sample.states
        decides = states.mover == player if self._sample.masks_guessed else legal.sum(1) > 1
        weights = weights * decides
        weights /= max(weights.sum(), 1e-300)

        def toward_mistakes() -> np.ndarray:
            """An adversary steers to the few states where the network makes a move that it should not."""
            found = (predict(fitter.network, self._inputs, 1)[0] + barred).softmax(1)
            excess = weights * (found - _TOO_OFTEN * wanted).clamp(min=0).sum(1).cpu().numpy()
            return (weights + excess / max(excess.sum(), _FEW_MISTAKES))[None]

        fitter.fit(
            loss, weights[None], steps, pace, anneal, redraw=toward_mistakes if self._sample.states_recur else None
        )

    def state_dict(self) -> dict[str, Any]:
        return {player: fitter.state_dict() for player, fitter in self._fitters.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for player, fitter in self._fitters.items():
            fitter.load_state_dict(state[player])


class TablePolicies(PolicyClass):
    """Free logits at the sample's states."""

    holds_any_policy = True

    def __init__(self, sample: Sample, config: FitConfig) -> None:
        states = sample.states
        super().__init__(sample, config, PolicyModule(states.schema.n_actions, states.masks is not None, states.keys()))

    def _project(
        self, player: int, logits: np.ndarray, weights: np.ndarray, steps: int, pace: float, anneal: bool
    ) -> None:
        self._module.set_logits(player, logits)  # the sample's states are in key order, like the module's


class Mixtures(PolicyClass):
    """Weights on given profiles: for each state, or one set for all. Unknown states get the mean weights."""

    basis: Pair

    def __init__(self, sample: Sample, config: FitConfig, components: Components, by_state: bool) -> None:
        states, widths = sample.states, [len(own) for own in components]
        module = PolicyModule(widths, states.masks is not None, states.keys() if by_state else None)
        super().__init__(sample, config, module, components)
        self.basis, self._by_state = self.profile.basis(states), by_state
        self.legal = np.ones((len(states), widths[0]), dtype=bool), np.ones((len(states), widths[1]), dtype=bool)

    def policies(self, logits: Pair) -> Pair:
        return mixed(logits, self.basis)

    def regularised(self, games: np.ndarray, clone: Pair, kl_weight: np.ndarray) -> tuple[np.ndarray, Pair, np.ndarray]:
        """A narrow class often has many max-mins, so it leans to the weights that concede least to any action."""
        actions, (first, second) = self._sample.states.legal, (self.basis[0], self.basis[1].transpose(0, 2, 1))
        games = as_tables(games, actions)
        safest = (
            solve_matrix_games(first @ games, (self.legal[0], actions[1])).row + _LEAST_WEIGHT,
            solve_matrix_games(games @ second, (actions[0], self.legal[1])).column + _LEAST_WEIGHT,
        )
        return first @ games @ second, safest, kl_weight + _TIE_BREAK * np.ptp(games, axis=(1, 2))

    def _project(
        self, player: int, logits: np.ndarray, weights: np.ndarray, steps: int, pace: float, anneal: bool
    ) -> None:
        mean = log_policy(np.average(masked_softmax(logits, self.legal[player]), axis=0, weights=weights))
        self._module.set_logits(player, logits if self._by_state else logits[:0], mean)


def policy_class(
    sample: Sample,
    config: FitConfig,
    kind: PolicyKind,
    factory: Factory | None = None,
    components: Components = (),
    encoder: Encoder | None = None,
) -> PolicyClass:
    if bool(components) != kind.endswith("mixture"):
        raise InputError("Components go with the policy classes 'mixture' and 'state-mixture', which need them.")
    if kind == "network":
        return NetworkPolicies(sample, config, encoder or lossless_encoder(sample.basis), factory)
    if factory is not None:
        raise InputError(f"The policy class {kind!r} has no use for policy_network. Leave it out.")
    return (
        TablePolicies(sample, config)
        if kind == "table"
        else Mixtures(sample, config, components, kind == "state-mixture")
    )
