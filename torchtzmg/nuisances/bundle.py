"""The nuisances of one sample, and their out-of-fold predictions for a profile."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from torchtzmg.data.cells import expected
from torchtzmg.data.sample import Sample
from torchtzmg.data.schema import Pair
from torchtzmg.errors import InputError
from torchtzmg.exact.tables import state_values
from torchtzmg.networks.encoding import Encoder
from torchtzmg.nuisances.behaviour import Behaviour
from torchtzmg.nuisances.dynamics import Dynamics
from torchtzmg.nuisances.model import Model
from torchtzmg.nuisances.q_functions import Nuisance, of_fold
from torchtzmg.nuisances.ratios import ModelRatio
from torchtzmg.policies.profiles import LoggedProfile, Profile

ROUGH = 1e-4  # a tolerance
_MOST_TRIES = 200
_BEYOND = 0.25  # of the logged range, or of the furthest that a logged state is from its anchor


@dataclass
class Nuisances:
    sample: Sample
    behaviour: Behaviour
    q: Nuisance  # gives [folds, S, A1, A2]
    ratio: Nuisance  # gives each row's out-of-fold marginal ratio
    dynamics: Dynamics | None
    encoder: Encoder  # how the networks see a state
    model: Model | None = None
    notes: tuple[str, ...] = ()

    @property
    def source(self) -> str:
        return "model" if self.model else "tabular" if self.dynamics else "network"

    @property
    def counted(self) -> Sample:
        """The sample on the states by which moves are counted: a model's anchors, if there is a model."""
        return self.dynamics.sample if self.dynamics else self.sample

    @property
    def rows_by_state(self) -> np.ndarray:
        """For each of the sample's states, those of the state by which it is counted."""
        return self.dynamics.pooled.by_view(self.counted.state_counts) if self.dynamics else self.sample.state_counts

    def remarks(self) -> list[str]:
        """What a result rests on, that is no fault."""
        sample, players = self.sample, range(self.sample.logs.schema.players)
        fitted = " and ".join(f"prob_{p + 1}" for p in players if self.behaviour.logged[p] is None)
        found = [f"Probabilities ({fitted}) were fitted, assuming no confounding: that nothing unlogged drove play."]
        in_blocks = "The games are few and long, so errors go by blocks of steps, and values start where the logs do."
        return found * bool(fitted) + [in_blocks] * bool(sample.block.max() >= sample.logs.n_episodes)

    def share_out(self, visits: np.ndarray) -> np.ndarray:
        """Visits to `counted`'s states, shared among the sample's."""
        views = self.dynamics and self.dynamics.pooled.views
        return visits @ views.averaging if views else visits

    def follow(self, policies: Pair, final: bool = False, logged: tuple[int, ...] = ()) -> Fitted:
        """Policies are `[S, A]`, or `[folds, S, A]` to give each fold its own. `logged` players' are clones."""
        first, second = (policy.reshape(-1, *policy.shape[-2:]) for policy in policies)
        return Fitted(self, (first, second), final, logged)

    def policies_of(self, profile: Profile) -> Pair:
        return self.behaviour.clone if isinstance(profile, LoggedProfile) else profile.on(self.sample.states)

    def planned_policies_of(self, profile: Profile) -> Pair:
        """A model may imagine states that a table does not list. There the logged players' clone stands in."""
        states, logged = self.sample.states, np.unique(self.sample.state)
        with suppress(InputError):
            return self.policies_of(profile)
        (first, second), imagined = map(np.copy, self.behaviour.clone), np.delete(np.arange(len(states)), logged)
        first[logged], second[logged] = profile.on(states[logged])
        for some in np.array_split(imagined, min(len(imagined), _MOST_TRIES)):
            with suppress(InputError):
                first[some], second[some] = profile.on(states[some])
        return first, second

    def follow_profile(self, profile: Profile, final: bool) -> Fitted:
        if isinstance(profile, LoggedProfile):
            return self.follow(self.behaviour.by_fold, final, logged=(0, 1))
        return self.follow(profile.on(self.sample.states), final)

    @cached_property
    def represented(self) -> np.ndarray:
        """The states that are logged, or about as near to an anchor as a logged one is, and within the logged range."""
        states, logged = self.sample.states, np.zeros(len(self.sample.states), dtype=bool)
        logged[self.sample.state] = True
        if self.source == "tabular":
            return logged
        low, high = states.rows[logged].min(0), states.rows[logged].max(0)
        inside = (np.abs(states.rows - (low + high) / 2) <= (0.5 + _BEYOND) * (high - low)).all(1)
        distance = self.model.anchors.nearest(states)[0] if self.model else np.zeros(len(states))
        return logged | (inside & (distance <= (1 + _BEYOND) * distance[logged].max()))

    def with_own_q(self) -> Nuisances:
        shared = (self.sample, self.behaviour, self.encoder, *(self.dynamics.tables if self.dynamics else ()))
        return replace(self, q=deepcopy(self.q, {id(own): own for own in shared}))

    def state_dict(self) -> dict[str, Any]:
        return {"q": self.q.state_dict(), "ratio": self.ratio.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.q.load_state_dict(state["q"])
        self.ratio.load_state_dict(state["ratio"])


@dataclass(frozen=True, eq=False)
class Fitted:
    """Out-of-fold predictions for one profile. Each nuisance is fitted when it is first read."""

    nuisances: Nuisances
    policies: Pair
    final: bool
    logged: tuple[int, ...] = ()

    @cached_property
    def mean_policies(self) -> Pair:
        return self.policies[0].mean(0), self.policies[1].mean(0)

    @property
    def sample(self) -> Sample:
        return self.nuisances.sample

    @cached_property
    def q(self) -> np.ndarray:
        return self.nuisances.q.follow(self.policies, self.final)

    @cached_property
    def values(self) -> np.ndarray:
        return state_values(self.q, self.policies)

    @property
    def dynamics(self) -> Dynamics:
        if self.nuisances.dynamics is None:
            raise TypeError("This needs a model or tables.")
        return self.nuisances.dynamics

    @cached_property
    def backups(self) -> np.ndarray:
        """Each fold's model applied to the folds' mean values, so that they differ in one step only."""
        values = self.dynamics.pooled.by_state(self.values.mean(0))
        return np.stack([table.backup(values) for table in self.dynamics.tables])

    @cached_property
    def pooled_q(self) -> np.ndarray:
        return self.dynamics.pooled.q(of_fold(self.policies, 0), ROUGH)

    @cached_property
    def residuals(self) -> np.ndarray:
        return bellman_residuals(self.sample, self.q, self.values)

    @cached_property
    def marginal_ratio(self) -> np.ndarray:
        return self._ratios[0]

    @cached_property
    def _ratios(self) -> Pair:
        """Of each row's cell, and of its state."""
        by_cell = self.nuisances.ratio.follow(self.policies, self.final)
        return self.sample.usable * by_cell, self.nuisances.ratio.of_states

    @cached_property
    def step_ratio(self) -> np.ndarray:
        if len(self.logged) == 2:
            return np.ones(len(self.sample.state))
        return self.sample.taken(self.policies) / self.nuisances.behaviour.taken

    @cached_property
    def policy_terms(self) -> np.ndarray:
        """Per row: what the logged players' own action was worth beyond their fitted policy, times the state's ratio.

        Adding these corrects a score for that policy's error, and puts the error into its spread.
        """
        sample, terms = self.sample, np.zeros(len(self.sample.state))
        for player in (own for own in self.logged if not self.nuisances.behaviour.is_known(own)):
            worth = expected(self.q, self.policies[1 - player], player)
            taken = sample.at_rows(worth, sample.state * worth.shape[-1] + sample.logs.actions[:, player])
            terms += taken - sample.at_rows(self.values, sample.state)
        return sample.usable * terms * self._ratios[1] if terms.any() else terms

    @cached_property
    def visits(self) -> np.ndarray:
        """The profile's discounted visits to each of `nuisances.counted`'s states, `[folds or 1, S]`."""
        sample, weights, ratio = self.nuisances.counted, self.marginal_ratio, self.nuisances.ratio
        if isinstance(ratio, ModelRatio):
            return ratio.visits
        return np.bincount(sample.state, sample.weight * weights, len(sample.states))[None] / sample.logs.n_episodes


def bellman_residuals(sample: Sample, q: np.ndarray, values: np.ndarray) -> np.ndarray:
    """r + gamma V(s') - Q(s, a1, a2) from each row's own fold, and 0 where the next state is unknown."""
    return sample.usable * (sample.targets(values) - sample.at_rows(q, sample.cell))
