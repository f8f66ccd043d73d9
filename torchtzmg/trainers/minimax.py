"""The minimax trainer: both players climb a cross-fitted estimate of the value, and the nuisances follow them."""

from typing import Any

import numpy as np
from scipy.special import entr

from torchtzmg.config import TrainConfig
from torchtzmg.data.schema import Pair
from torchtzmg.estimators.intervals import effective_size, half_width
from torchtzmg.losses.mirror import log_policy, mirror_steps
from torchtzmg.losses.mixture_search import MixtureSearch, corners_and_centre
from torchtzmg.losses.policy_class import Components, PolicyClass
from torchtzmg.losses.score import CUMULATIVE, score
from torchtzmg.losses.stage_games import StageGames, pull_toward_clone
from torchtzmg.networks.building import Factory
from torchtzmg.nuisances.bundle import Fitted, Nuisances
from torchtzmg.policies.learned import LearnedProfile
from torchtzmg.trainers.base import Metrics, Trainer

_TIE_BREAK = 0.005  # of a stage game's range


class MinimaxTrainer(Trainer):
    usual_rounds = 40

    def __init__(
        self,
        nuisances: Nuisances,
        config: TrainConfig,
        policy_network: Factory | None = None,
        components: Components = (),
    ) -> None:
        super().__init__(nuisances.sample, config)
        self._nuisances, self._games = nuisances, StageGames(nuisances, config.estimator)
        remember = nuisances.dynamics is not None  # a network's Q is too rough to follow state by state
        self._class = PolicyClass(self.sample, config, config.policy_class, policy_network, components, remember)
        self._anchors = self._class.uniform() if components else nuisances.behaviour.clone
        self._search = (
            MixtureSearch(*(corners_and_centre(len(own)) for own in components))
            if config.policy_class == "mixture"
            else None
        )
        if self._search:
            self.rounds = config.rounds or 5 * max(len(own) * (len(own) - 1) // 2 for own in components) + 1
        self.warnings = nuisances.behaviour.notes

    @property
    def profile(self) -> LearnedProfile:
        return self._class.profile

    def _step(self) -> Metrics:
        if self.round == 0:
            self._class.fit_policies(self._anchors, steps=30 if self._class.remembers else 300)
        logits = self._class.logits()
        fitted = self._nuisances.follow(self._class.policies(logits))
        if self._search:
            self._search_weights(self._search)
        else:
            exact, pull = self._class.remembers, self.config.caution * pull_toward_clone(fitted)
            games, anchors = self._games(fitted), self._anchors
            if self._class.basis is not None:  # a narrow class often has many max-mins: lean to the safest
                anchors, pull = self._class.safest(games), pull + _TIE_BREAK * np.ptp(games, axis=(1, 2))
            games = self._class.over_choices(games)
            targets = mirror_steps(games, logits, anchors, self._class.legal, pull, 25 if exact else 5)
            if self.config.estimator in CUMULATIVE:
                targets = self._class.damped(logits, targets, self.round)
            pace = min(1, 2.05 - 2 * (self.round + 1) / self.rounds)
            self._class.fit(targets, fitted.visits.mean(0), 25 if exact else 80, pace)
        return self._metrics(fitted) | policy_metrics(
            fitted.policies, self._class.policies(self._class.logits()), self.sample.state_counts
        )

    def _search_weights(self, search: MixtureSearch) -> None:
        def everywhere(first: np.ndarray, second: np.ndarray) -> Pair:
            tiled = [np.tile(log_policy(weights), (len(self.sample.states), 1)) for weights in (first, second)]
            return tiled[0], tiled[1]

        def value(first: np.ndarray, second: np.ndarray) -> float:
            fitted = self._nuisances.follow(
                self._class.policies(everywhere(first, second)), self._nuisances.dynamics is None
            )
            return float(score(fitted, self.config.estimator).scores.mean())

        if self.round:
            search.widen(self.round - 1, np.random.default_rng([self.config.seed, self.round]))
        search.evaluate(value)
        self._class.fit(everywhere(*search.max_min()))

    def _metrics(self, fitted: Fitted) -> Metrics:
        """Of the policies that this round began with."""
        sample, dynamics, drl = self.sample, self._nuisances.dynamics, score(fitted, "drl")
        estimate, margin = drl.scores.mean(), half_width(drl.scores)
        # The flow equation, tested with V: what enters the states must leave them.
        flow = sample.at_rows(fitted.values, sample.state) - sample.gamma * sample.at_rows(
            fitted.values, sample.next_state
        )
        imbalance = drl.weights @ flow / sample.logs.n_episodes - fitted.values.mean(0) @ sample.start
        metrics = {
            "value/drl": estimate,
            "value/drl_low": estimate - margin,
            "value/drl_high": estimate + margin,
            "held_out_loss/q": np.mean(fitted.residuals[sample.usable] ** 2),
            "held_out_loss/ratio": abs(imbalance),
            "held_out_loss/behaviour": self._nuisances.behaviour.held_out_loss,
            "overlap/effective_sample_size": effective_size(sample.logs.per_episode(drl.weights)),
        }
        if dynamics:
            metrics["held_out_loss/model"] = dynamics.held_out_loss
        if self.config.estimator != "drl":
            metrics[f"value/{self.config.estimator}"] = score(fitted, self.config.estimator).scores.mean()
        return {tag: float(value) for tag, value in metrics.items()}

    def _parts(self) -> dict[str, Any]:
        return {"policies": self._class, "nuisances": self._nuisances} | (
            {"search": self._search} if self._search else {}
        )


def policy_metrics(before: Pair, after: Pair, weights: np.ndarray) -> Metrics:
    """Entropy, and the total variation between rounds, averaged over the logged states."""
    moved = sum(np.abs(new - old.reshape(new.shape)).sum(1) for old, new in zip(before, after, strict=True)) / 4
    entropy = {
        f"policy/entropy_{p}": float(np.average(entr(own).sum(1), weights=weights)) for p, own in enumerate(after, 1)
    }
    return entropy | {"policy/change": float(np.average(moved, weights=weights))}
