"""Best responses to an estimate, within a policy class."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from torchtzmg.config import Estimator, ExploitConfig
from torchtzmg.data.schema import Pair
from torchtzmg.exact.tables import action_values, seated
from torchtzmg.losses.mirror import log_policy
from torchtzmg.losses.mixture_search import MixtureSearch, corners_and_centre
from torchtzmg.losses.policy_class import PolicyClass
from torchtzmg.losses.score import score
from torchtzmg.losses.stage_games import StageGames
from torchtzmg.nuisances.bundle import Fitted, Nuisances
from torchtzmg.nuisances.q_functions import of_fold

_MOST_ITERATIONS = 25
_FITTING_STEPS = 600


@dataclass(frozen=True)
class Responder:
    """One player's search. Responses are distributions over the class's choices, `[folds or 1, S, choices]`."""

    nuisances: Nuisances
    policy_class: PolicyClass
    profile: Pair
    player: int
    config: ExploitConfig
    logged: bool = False  # whether the profile is the logged players' clone
    held_out: bool = False  # whether each fold then faces the clone that was fitted without it

    @property
    def _opponent(self) -> np.ndarray:
        return (self.nuisances.behaviour.by_fold if self.logged and self.held_out else self.profile)[1 - self.player]

    def against(self, response: np.ndarray, final: bool = False) -> Fitted:
        basis = self.policy_class.basis
        policy = response if basis is None else np.einsum("ksc,sca->ksa", response, basis[self.player])
        return self.nuisances.follow(
            seated(policy, self._opponent, self.player), final, (1 - self.player,) * self.logged
        )

    def per_fold(self) -> np.ndarray:
        """Each fold's response to its own Q, so that the fold's episodes have no say in it."""
        if self.config.policy_class == "mixture":

            def start_value(fold: int, fitted: Fitted) -> float:
                return float(fitted.values[fold] @ fitted.sample.start)

            return np.concatenate([self._shared(partial(start_value, fold)) for fold in range(self.config.folds)])
        sample, dynamics = self.nuisances.sample, self.nuisances.dynamics
        if dynamics is None:
            return self._iterate(lambda fitted: fitted.q)
        # Each move costs its standard error, so among near equals it takes those that held-out episodes can confirm.
        errors = dynamics.standard_errors(dynamics.pooled.values(self.profile, 1e-6))
        cost = replace(dynamics.pooled, reward=(2 * self.player - 1) * errors)

        def charged(fitted: Fitted) -> np.ndarray:
            costs = (cost.q(of_fold(fitted.policies, fold), 1e-5) for fold in range(sample.n_folds))
            return fitted.q + np.stack([cost.by_view(own) for own in costs])

        return self._iterate(charged)

    def pooled(self, estimator: Estimator, shrink: bool) -> np.ndarray:
        """The response that maximises the estimate from all episodes."""
        if self.config.policy_class == "mixture":
            return self._shared(lambda fitted: score(fitted, estimator).scores.mean())
        games = StageGames(self.nuisances, estimator, shrink)
        return self._iterate(lambda fitted: games(fitted)[None])

    def _iterate(self, games: Callable[[Fitted], np.ndarray]) -> np.ndarray:
        """Policy iteration. Where Q is a network it lags behind, so each change is taken in part."""
        basis, legal = self.policy_class.basis, self.policy_class.legal[self.player]
        response, exact = self.policy_class.uniform()[self.player][None], self.nuisances.q.instant
        if self.nuisances.dynamics is not None and basis is None:  # policy iteration alone learns one step at a time
            response = self.nuisances.dynamics.pooled.best_response(self.profile[1 - self.player], self.player, 1e-8)[
                1
            ][None]
        for _ in range(_MOST_ITERATIONS * (1 if basis is None or not exact else 8)):
            values = action_values(games(self.against(response)), self._opponent, self.player)
            values = values if basis is None else np.einsum("ksa,sca->ksc", values, basis[self.player])
            values = np.where(legal, values, -np.inf)
            best = values >= values.max(-1, keepdims=True) - 1e-12 * self.nuisances.sample.scale
            gain = values.max(-1) - (np.where(legal, values, 0) * response).sum(-1)
            greedy = best / best.sum(-1, keepdims=True)
            if exact and gain.max() < 1e-5 * np.abs(values.max(-1)).max() + 1e-300:
                break
            response = greedy if exact else (response + greedy) / 2
        return greedy

    def _shared(self, value: Callable[[Fitted], float]) -> np.ndarray:
        states, width = self.policy_class.legal[self.player].shape
        search, sign = MixtureSearch(corners_and_centre(width), np.ones((1, 1))), 1 - 2 * self.player
        rng, final = np.random.default_rng(self.config.seed), not self.nuisances.q.instant
        for round_index in range(3 * width * (width - 1) + 1):
            if round_index:
                search.widen(round_index - 1, rng)
            search.evaluate(lambda own, _: sign * value(self.against(np.tile(own, (1, states, 1)), final)))
        return np.tile(search.max_min()[0], (1, states, 1))

    def within_class(self, responses: np.ndarray, fresh_class: Callable[[], PolicyClass]) -> np.ndarray:
        """The nearest responses that a network can hold, where the class cannot hold every one."""
        if self.config.policy_class != "network":
            return responses
        held = []
        for response in responses:
            network = fresh_class()
            network.fit(self.player, log_policy(response), steps=_FITTING_STEPS, anneal=True)
            held.append(network.policies(network.logits())[self.player])
        return np.array(held)
