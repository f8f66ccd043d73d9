"""Zhou's bi-level method: mirror ascent on a pessimistic value, for one player or for each of two."""

from abc import abstractmethod
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn

from torchtzmg.config import TrainConfig
from torchtzmg.data.sample import Sample
from torchtzmg.data.schema import Pair
from torchtzmg.data.shards import Shards
from torchtzmg.errors import InputError
from torchtzmg.estimators.exploitability_bound import exploitability_bound
from torchtzmg.estimators.lessons import lessons
from torchtzmg.estimators.overlap import untried_share
from torchtzmg.exact.tables import seated
from torchtzmg.losses.adversarial_critic import AdversarialCritic
from torchtzmg.losses.bilevel_loss import LOWER, UPPER, Critic, Detection, Penalty, Play, quadratic
from torchtzmg.losses.critics import q_class
from torchtzmg.losses.feature_critic import FeatureCritic
from torchtzmg.losses.features import Features
from torchtzmg.losses.mirror import log_policy, mirror_steps
from torchtzmg.losses.policy_class import policy_class
from torchtzmg.losses.stage_games import kl_weights
from torchtzmg.losses.table_critic import ModelCritic, TableCritic
from torchtzmg.networks.building import pick_device, seeded
from torchtzmg.networks.encoding import Encoder
from torchtzmg.networks.fitting import Fitter
from torchtzmg.nuisances.behaviour import Behaviour
from torchtzmg.nuisances.choice import fit_nuisances
from torchtzmg.nuisances.factories import Networks
from torchtzmg.policies.gaussian import GaussianProfile
from torchtzmg.policies.profiles import EpisodeMixture, Profile
from torchtzmg.trainers.base import Metrics, Trainer
from torchtzmg.trainers.minimax import policy_metrics
from torchtzmg.trainers.safety import keep_to_evidence

_LARGEST_MOVE = 2.0  # of a logit in one round: q is only right near the policy that it was solved for
_ACTION_DRAWS = 8
_CLONING_STEPS, _FIT_PACE = 300, 0.5
_MIRROR_STEPS, _STEPS = 5, 50
_TABLE_MIRROR_STEPS, _TABLE_STEPS = 25, 150  # a table's q is worth following state by state
_GAUSSIAN_RATE, _REFIT_PACE = 5e-3, 0.4


def bilevel_trainer(
    sample: Sample, config: TrainConfig, networks: Networks, detection: Detection | None, rest: Shards | None = None
) -> Bilevel:
    """The moves in the `rest` of the logs are counted if q is held near a model."""
    chosen, adversarial = q_class(sample, config, networks, detection is not None)
    config = replace(config, q_class=chosen, adversary="network" if adversarial else "closed-form")  # type: ignore[arg-type]
    kind = DiscreteBilevel if sample.logs.controls is None else ContinuousBilevel
    return kind(sample, config, networks, detection or quadratic, rest)


class Bilevel(Trainer):
    usual_rounds = 20

    def __init__(
        self, sample: Sample, config: TrainConfig, networks: Networks, detection: Detection, rest: Shards | None
    ) -> None:
        super().__init__(sample, config)
        self._penalty, self._iterates = Penalty.of(sample, config), list[dict[str, Tensor]]()
        self._critics: list[Critic] = []
        self._nuisances, self.counted_rest = None, False
        if config.q_class in ("table", "model"):
            source = replace(config, nuisances="tabular") if config.q_class == "table" else config
            used = Networks(model_network=networks.model_network, behaviour_network=networks.behaviour_network)
            planning, rest = config.policy_class == "network", rest if config.q_class == "model" else None
            self._nuisances = fit_nuisances(sample, source, used, for_planning=planning, later=rest)
            self.sample = sample = self._nuisances.sample
            model = self._nuisances.dynamics if config.q_class == "model" else None
            self.counted_rest = bool(rest and model)
            self.warnings = [*self._nuisances.notes, *sample.doubts]
            self._critics = [ModelCritic(sample, self._penalty, model) if model else TableCritic(sample, self._penalty)]
            return
        networks.refuse_unused(f"The class {config.q_class!r}", *vars(networks).keys() - {"model_network"})
        self._features = Features(sample, config.q_class != "linear", config.seed)
        if config.adversary == "closed-form":
            self._critics = [FeatureCritic(sample, self._penalty, self._features, pick_device(config.device))]
            return
        with seeded(config.seed, 10):
            for _ in range(sample.logs.schema.players):
                self._critics.append(
                    AdversarialCritic(sample, self._penalty, self._features, config, networks, detection)
                )

    @property
    @abstractmethod
    def _current(self) -> tuple[Profile, nn.Module]:
        """The latest policy, and the module that holds its weights."""

    @property
    def profile(self) -> Profile:
        return self._current[0]

    def finished_profile(self) -> Profile:
        members = []
        for weights in self._iterates:
            member, module = deepcopy(self._current)
            module.load_state_dict(weights)
            members.append(member)
        return EpisodeMixture(members) if members else self.profile

    def step(self) -> Metrics:
        metrics = super().step()
        if self.config.iterate == "mixed":
            self._iterates.append(deepcopy(dict(self._current[1].state_dict())))
        return metrics

    def _moves(self, q: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """zeta q, for `pi <- pi exp(zeta q)`. Later steps are shorter, so that the last iterate settles."""
        advantage = (q - (q * weights).sum(-1, keepdims=True)) / self._penalty.unit
        return (self.config.zeta * advantage).clip(-_LARGEST_MOVE, _LARGEST_MOVE) * self.pace

    def _parts(self) -> dict[str, Any]:
        return {f"critic_{index}": critic for index, critic in enumerate(self._critics)}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"iterates": self._iterates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._iterates = state["iterates"]


class DiscreteBilevel(Bilevel):
    """Player 1 climbs the lower value and player 2 descends the upper one, each against a rival who best responds.

    Where evidence is thin both are pulled toward the clone: a free rival would chase the errors of q.
    """

    def __init__(
        self, sample: Sample, config: TrainConfig, networks: Networks, detection: Detection, rest: Shards | None
    ) -> None:
        super().__init__(sample, config, networks, detection, rest)
        behaviour = (
            self._nuisances.behaviour if self._nuisances else Behaviour(sample, config, networks.behaviour_network)
        )
        self._clone = behaviour.clone
        self.warnings += [] if self._nuisances else behaviour.notes
        encoder = self._nuisances.encoder if self._nuisances else None
        self._class = policy_class(self.sample, config, config.policy_class, networks.policy_network, (), encoder)
        self._rivals = [log_policy(policy) for policy in self._clone[::-1]]

    @property
    def _current(self) -> tuple[Profile, nn.Module]:
        return self._class.profile, self._class.profile.module

    def _step(self) -> Metrics:
        if self.round == 0:
            self._class.copy(self._clone, _CLONING_STEPS)
        logits, metrics = self._class.logits(), {}
        before, targets = self._class.policies(logits), list(logits)
        for player, (name, side) in enumerate([("lower", LOWER), ("upper", UPPER)][: self.sample.logs.schema.players]):
            duel = seated(logits[player], self._rivals[player], player)
            policies = self._class.policies(duel)
            solved = self._critics[player % len(self._critics)].solve(Play.discrete(policies, self.sample.shape), side)
            q, metrics[f"value/{name}"] = solved.q.reshape(self.sample.shape), solved.objective + self.sample.offset
            least, most = self.sample.value_range
            if self._nuisances is None and not least <= solved.objective <= most:
                # The policy has left what the features can value, so q points nowhere. Fall back toward the logs.
                targets[player] = log_policy((before[player] + self._clone[player]) / 2)
                self._rivals[player] = log_policy((policies[1 - player] + self._clone[1 - player]) / 2)
            elif self.sample.logs.schema.players == 1:
                targets[0] = logits[0] + self._moves(q[..., 0], policies[0])
            else:
                steps = max(1, round(self.config.zeta * (_TABLE_MIRROR_STEPS if self._nuisances else _MIRROR_STEPS)))
                moved = mirror_steps(q, duel, self._clone, self._class.legal, self._kl_weights(policies), steps)
                # q swings with the policies, so whole steps toward its solutions would circle.
                moved = self._class.blended(duel, moved, 2 / (self.round + 2))
                targets[player], self._rivals[player] = moved[player], moved[1 - player]
        for player, target in enumerate(targets):
            self._class.fit(
                player,
                target,
                steps=_TABLE_STEPS if self._nuisances else _STEPS,
                pace=_FIT_PACE * self.pace,
                anneal=bool(self._nuisances),
            )
        return metrics | policy_metrics(before, self._class.policies(self._class.logits()), self.sample.state_counts)

    def _kl_weights(self, policies: Pair) -> np.ndarray:
        if self._nuisances is None:
            return np.full(len(policies[0]), self.config.caution * self._penalty.unit / self._penalty.c)
        return self.config.caution * kl_weights(self._nuisances.follow(policies))

    def finished_profile(self) -> Profile:
        if self._nuisances and self.config.caution and self.config.iterate == "last":
            with seeded(self.config.seed, 103):
                self.warnings += keep_to_evidence([self._nuisances] * 2, self._class, None, self.config.seed)
        return super().finished_profile()

    def lessons(self) -> dict[str, Any]:
        policies = self._class.policies(self._class.logits())
        return lessons(self._nuisances, policies, self.config.seed, solved=True) if self._nuisances else {}

    def conclude(self) -> Metrics:
        dynamics, policies = (
            self._nuisances.dynamics if self._nuisances else None,
            self._class.policies(self._class.logits()),
        )
        overlap = untried_share(self.sample, dynamics, policies)
        # The bound's errors and range come from the rows that are held, so the rest must be like them.
        if self.sample.logs.schema.players == 1 or (self.counted_rest and self.sample.doubts):
            return overlap
        bound = trivial = float(np.ptp(self.sample.value_range))
        if dynamics and self.config.iterate == "last":
            bound = exploitability_bound(self.sample, dynamics, policies)
        return overlap | {"bound/exploitability": bound, "bound/trivial": trivial}

    def _parts(self) -> dict[str, Any]:
        return super()._parts() | {"policies": self._class}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"rivals": self._rivals}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._rivals = [np.asarray(rival) for rival in state["rivals"]]


class ContinuousBilevel(Bilevel):
    """The mirror step reweights actions drawn from the policy, and the Gaussian is refitted to them."""

    def __init__(
        self, sample: Sample, config: TrainConfig, networks: Networks, detection: Detection, rest: Shards | None
    ) -> None:
        super().__init__(sample, config, networks, detection, rest)
        networks.refuse_unused("Learning continuous actions", "q_network", "ratio_network", "policy_network")
        if config.policy_class != "network" or sample.logs.controls is None:
            raise InputError("Continuous actions need the policy class 'network'.")
        self._logged, device = sample.logs.controls, pick_device(config.device)
        encoder, bounds = Encoder.fit(sample.states).to(device), [self._logged.min(0), self._logged.max(0)]
        with seeded(config.seed, 4):
            self._policy = GaussianProfile(
                sample.logs.schema, encoder, networks.policy_network, bounds, sample.gamma, sample.horizon
            )
        self._fitter, self._inputs = (
            Fitter(self._policy.network, config, _GAUSSIAN_RATE, decay=0.01),
            encoder.encode(sample.states),
        )

    @property
    def _current(self) -> tuple[Profile, nn.Module]:
        return self._policy, self._policy.network

    def _step(self) -> Metrics:
        sample = self.sample
        if self.round == 0:
            self._fit(
                sample.state,
                self._logged,
                np.zeros_like(self._logged),
                int(np.clip(len(sample.state) / 3, 80, 500)),
                anneal=True,
            )
        half = torch.randn(len(sample.states), _ACTION_DRAWS // 2, self._logged.shape[1]).double()
        # Draws with exactly the policy's mean and spread, so that only q moves it.
        noise = (torch.cat([half, -half], dim=1) / (half**2).mean(1, keepdim=True).sqrt()).numpy()
        mean, spread = self._policy.before_clipping(sample.states)
        drawn = mean[:, None] + spread[:, None] * noise
        features = self._features.of_controls(drawn.clip(*self._policy.bounds))
        solved = self._critics[0].solve(Play(features.mean(1)), LOWER)
        q = np.einsum("sk,smk->sm", solved.q, features)
        # A Gaussian narrows only as fast as the steps add up. In one-step problems, where long steps cannot unsettle
        # q, they grow with the logs, or regret would level off.
        boost = max(1.0, sample.ended.all() * (len(sample.state) / 250) ** 0.5)
        weights = softmax(self._moves(boost * q, np.full(1, 1 / _ACTION_DRAWS)), axis=1)[..., None]
        moved = (weights * drawn).sum(1)
        self._fit(np.arange(len(mean)), moved, (weights * (drawn - moved[:, None]) ** 2).sum(1), 80)
        change = float(np.mean(np.abs(moved - mean) / self._policy.reach))
        return {
            "value/lower": solved.objective + sample.offset,
            "policy/spread": float(spread.mean()),
            "policy/change": change,
        }

    def _fit(
        self, states: np.ndarray, mean: np.ndarray, variance: np.ndarray, steps: int, anneal: bool = False
    ) -> None:
        policy, device = self._policy, self._inputs.device
        wanted = torch.tensor(
            np.stack([(mean - policy.centre) / policy.reach, variance / policy.reach**2]),
            dtype=torch.float32,
            device=device,
        )
        inputs = self._inputs[torch.tensor(states, device=device)]

        def loss(rows: Tensor) -> Tensor:
            found, log_spread = policy.head(policy.network(inputs[rows]))
            miss = (found - wanted[0][rows]) ** 2
            # The mean's error is weighed alike everywhere, or the likelihood gives up on the states that are hard.
            return (
                miss / miss.detach().mean().clamp(min=1e-8) / 2
                + log_spread
                + (miss.detach() + wanted[1][rows]) / 2 * (-2 * log_spread).exp()
            ).mean()

        self._fitter.fit(
            loss,
            np.ones((1, len(states))),
            self.config.steps(steps),
            1.0 if anneal else _REFIT_PACE * self.pace,
            anneal,
        )

    def _parts(self) -> dict[str, Any]:
        return super()._parts() | {"policy": self._fitter}
