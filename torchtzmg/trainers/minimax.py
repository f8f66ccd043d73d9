"""The minimax trainer: the players take turns to climb a cross-fitted estimate of the value."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import entr

from torchtzmg.config import TrainConfig
from torchtzmg.data.schema import Pair
from torchtzmg.estimators.intervals import effective_size, half_width
from torchtzmg.estimators.lessons import lessons
from torchtzmg.estimators.overlap import untried_share
from torchtzmg.exact.tables import action_values, greedy, seated
from torchtzmg.losses.confounding import plausible_odds
from torchtzmg.losses.mirror import log_policy, mirror_steps
from torchtzmg.losses.mixture_search import MixtureSearch, corners_and_centre
from torchtzmg.losses.opponents import Opponent
from torchtzmg.losses.policy_class import COPYING_STEPS, Components, policy_class
from torchtzmg.losses.score import score
from torchtzmg.losses.stage_games import StageGames, confounding_weights, kl_weights, pessimism
from torchtzmg.networks.building import Factory, seeded
from torchtzmg.nuisances.bundle import Fitted, Nuisances
from torchtzmg.nuisances.q_functions import NetworkQ
from torchtzmg.policies.learned import LearnedProfile
from torchtzmg.policies.profiles import Profile
from torchtzmg.trainers.base import Metrics, Trainer
from torchtzmg.trainers.safety import keep_to_evidence

_CLONING_STEPS, _FITTING_STEPS = 100, 30
_STEPS_PER_STATE, _FINAL_STEPS = 0.7, (600, 8000)
_MIRROR_STEPS, _LAGGING_MIRROR_STEPS = 30, 5  # the second while Q is a network, which needs time to follow
_LEAST_PACE = 0.25  # the policy networks must keep up with their targets to the end
_EXACT_ROUNDS = 24  # with a model's Q, solved exactly each round, its errors outweigh what more would gain
_SEARCH_ROUNDS = 5  # for each pair of components


@dataclass(frozen=True)
class Given:
    """Profiles that a training is given besides its logs."""

    against: Profile | None = None
    start_from: Profile | None = None


class MinimaxTrainer(Trainer):
    usual_rounds = 40

    def __init__(
        self,
        nuisances: Nuisances,
        config: TrainConfig,
        policy_network: Factory | None = None,
        components: Components = (),
        given: Given | None = None,
    ) -> None:
        super().__init__(nuisances.sample, config)
        self._nuisances, self._games = nuisances, StageGames(nuisances, config.estimator)
        self._class = policy_class(
            self.sample, config, config.policy_class, policy_network, components, nuisances.encoder
        )
        self._clone = self._class.uniform() if components else nuisances.behaviour.clone
        against, earlier = (own and nuisances.planned_policies_of(own) for own in vars(given or Given()).values())
        self._opponent = Opponent(against, config.trust) if against and config.trust is not None else None
        # Against an opponent each player has a game of their own, and a Q network can follow only one.
        apart = self._opponent and not nuisances.q.instant
        self._duels = [nuisances.with_own_q() if apart else nuisances for _ in (0, 1)]
        self._start = earlier or self._clone
        self._rivals = [log_policy(policy) for policy in self._start[::-1]]  # as each player fears the other
        self._mirror_steps = _MIRROR_STEPS if nuisances.q.instant else _LAGGING_MIRROR_STEPS
        exact = nuisances.source == "model" and nuisances.q.instant and config.estimator in ("dm", "drl")
        self.rounds = config.rounds or (_EXACT_ROUNDS if exact else self.rounds)
        self.warnings = [*nuisances.notes, *self.sample.doubts]

    @property
    def profile(self) -> LearnedProfile:
        return self._class.profile

    def _step(self) -> Metrics:
        if self.round == 0:
            self._class.copy(self._start, _CLONING_STEPS if self._start is self._clone else COPYING_STEPS)
        self._nuisances.q.pace = self.pace
        fitted = self._nuisances.follow(self._class.policies(self._class.logits()))
        self._improve(fitted)
        after = self._class.policies(self._class.logits())
        return self._metrics(fitted) | policy_metrics(fitted.policies, after, self.sample.state_counts)

    def _improve(self, fitted: Fitted) -> None:
        """Player 1 takes mirror steps on the score's gradient and is fitted to the result. Then player 2 answers."""
        caution, opponent = self.config.caution, self._opponent
        games = None if opponent else self._games(fitted)
        kl_weight = caution * (kl_weights(fitted) + confounding_weights(fitted, self._odds))
        visits = self._nuisances.share_out(fitted.visits.mean(0))
        last = self.round + 1 == self.rounds
        # A rival who is confined to a mixture's components is no best response, so there nothing is feared.
        modelled = self._nuisances.dynamics is not None and self.config.estimator in ("dm", "drl")
        wariness = caution * (modelled and self._class.basis is None)
        for player in (0, 1):
            logits = self._class.logits()
            rival = self._rivals[player] if self._nuisances.dynamics else logits[1 - player]
            duel = seated(logits[player], rival, player)
            if opponent:
                fitted = self._against(opponent, self._class.policies(duel), player)
                feared = self._games(fitted) + pessimism(fitted, fitted.mean_policies, player, wariness)
                feared = opponent.stage_games(feared, player)
            else:
                feared = games + pessimism(fitted, self._class.policies(duel), player, wariness)
            own_games, priors, weight = self._class.regularised(feared, self._clone, kl_weight)
            # The opponent starts halfway to the feared rival: else moves that it never makes are slow to come.
            start = self._class.blended(logits, duel, 0.5) if wariness else logits
            moved = mirror_steps(own_games, start, priors, self._class.legal, weight, self._mirror_steps)
            target = self._class.blended(logits, moved, self._games.trust(self.round))
            self._rivals[player], steps = target[1 - player], self._final_steps if last else _FITTING_STEPS
            self._class.fit(player, target[player], visits, steps=steps, pace=max(self.pace, _LEAST_PACE), anneal=last)

    def _against(self, opponent: Opponent, duel: Pair, player: int) -> Fitted:
        """Without a model no rival is kept from round to round, so the best reply to the last Q stands in."""
        nuisances = self._duels[player]
        nuisances.q.pace = self.pace
        if isinstance(nuisances.q, NetworkQ) and not nuisances.dynamics:
            gains = action_values(nuisances.q.q.mean(0), duel[player], 1 - player)
            duel = seated(duel[player], greedy(gains, self._class.legal[1 - player]), player)
        return nuisances.follow(opponent.duel(duel, player))

    @cached_property
    def _odds(self) -> float:
        return plausible_odds(self._nuisances)

    @property
    def _final_steps(self) -> int:
        """Where states recur, an adversary can steer to any one of them, so the networks must get each one right."""
        return int(np.clip(_STEPS_PER_STATE * len(self.sample.states) * self.sample.states_recur, *_FINAL_STEPS))

    def _metrics(self, fitted: Fitted) -> Metrics:
        """Of the policies that this round began with."""
        sample, dynamics, drl = self.sample, self._nuisances.dynamics, score(fitted, "drl")
        estimate, margin = drl.scores.mean(), half_width(drl.scores)
        # The flow equation, tested with V: what enters the states must leave them.
        flow = sample.at_rows(fitted.values, sample.state) - sample.gamma * sample.at_rows(
            fitted.values, sample.next_state
        )
        imbalance = (sample.weight * drl.weights) @ flow / sample.logs.n_episodes - fitted.values.mean(0) @ sample.start
        metrics = {
            "value/drl": estimate,
            "value/drl_low": estimate - margin,
            "value/drl_high": estimate + margin,
            "held_out_loss/q": np.mean(fitted.residuals[sample.usable] ** 2),
            "held_out_loss/ratio": abs(imbalance),
            "held_out_loss/behaviour": self._nuisances.behaviour.held_out_loss,
            "overlap/effective_sample_size": effective_size(np.bincount(sample.block, sample.weight * drl.weights)),
        }
        if dynamics:
            metrics["held_out_loss/model"] = dynamics.held_out_loss
        if self.config.estimator != "drl":
            metrics[f"value/{self.config.estimator}"] = score(fitted, self.config.estimator).scores.mean()
        return {tag: float(value) for tag, value in metrics.items()}

    def finished_profile(self) -> LearnedProfile:
        if self.config.caution and self._class.basis is None:
            drl = self._games if self.config.estimator == "drl" else None
            with seeded(self.config.seed, 103):
                self.warnings += keep_to_evidence(self._duels, self._class, self._opponent, self.config.seed, drl)
        return self.profile

    def lessons(self) -> dict[str, Any]:
        nuisances, opponent, policies = self._nuisances, self._opponent, self._class.policies(self._class.logits())
        found = lessons(nuisances, policies, self.config.seed, solved=not (opponent or self._class.basis))
        if opponent and nuisances.dynamics:
            model, players = nuisances.dynamics.pooled, range(self.sample.logs.schema.players)
            found["against"] = [opponent.plan(model, policies[p], p, self.sample.offset) for p in players]
        return found

    def conclude(self) -> Metrics:
        return untried_share(self.sample, self._nuisances.dynamics, self._class.policies(self._class.logits()))

    def _parts(self) -> dict[str, Any]:
        duels = {f"duel_{p}": own.q for p, own in enumerate(self._duels) if own is not self._nuisances}
        return {"policies": self._class, "nuisances": self._nuisances} | duels

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | ({"rivals": self._rivals} if self._nuisances.dynamics else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._rivals = [np.asarray(rival) for rival in state.get("rivals", self._rivals)]


class MixtureTrainer(MinimaxTrainer):
    """For mixtures with one set of weights, where gradients mislead: each round widens a direct search."""

    def __init__(
        self, nuisances: Nuisances, config: TrainConfig, policy_network: Factory | None, components: Components
    ) -> None:
        super().__init__(nuisances, config, policy_network, components)
        self._search = MixtureSearch(*(corners_and_centre(len(own)) for own in components))
        self.rounds = config.rounds or _SEARCH_ROUNDS * max(len(own) * (len(own) - 1) // 2 for own in components) + 1

    def _improve(self, fitted: Fitted) -> None:
        def everywhere(weights: np.ndarray) -> np.ndarray:
            return np.tile(log_policy(weights), (len(self.sample.states), 1))

        def value(first: np.ndarray, second: np.ndarray) -> float:
            policies = self._class.policies((everywhere(first), everywhere(second)))
            followed = self._nuisances.follow(policies, final=self._nuisances.dynamics is None)
            return float(score(followed, self.config.estimator).scores.mean())

        if self.round:
            self._search.widen(self.round - 1, np.random.default_rng([self.config.seed, self.round]))
        self._search.evaluate(value)
        for player, weights in enumerate(self._search.max_min()):
            self._class.fit(player, everywhere(weights))

    def _parts(self) -> dict[str, Any]:
        return super()._parts() | {"search": self._search}


def policy_metrics(before: Pair, after: Pair, weights: np.ndarray) -> Metrics:
    """Entropy, and the total variation between rounds, averaged over the logged states."""
    moved = sum(np.abs(new - old.reshape(new.shape)).sum(1) for old, new in zip(before, after, strict=True)) / 4
    entropy = {
        f"policy/entropy_{p}": float(np.average(entr(own).sum(1), weights=weights)) for p, own in enumerate(after, 1)
    }
    return entropy | {"policy/change": float(np.average(moved, weights=weights))}
