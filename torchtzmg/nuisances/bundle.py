"""The nuisances of one sample, chosen and fitted together."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from torchtzmg.config import FitConfig
from torchtzmg.data.sample import Sample
from torchtzmg.data.schema import Pair
from torchtzmg.errors import InputError
from torchtzmg.exact.tables import state_values
from torchtzmg.networks.building import Factory, one_thread, seeded
from torchtzmg.nuisances.behaviour import Behaviour
from torchtzmg.nuisances.dynamics import Counts, Dynamics, fit_dynamics
from torchtzmg.nuisances.outcomes import Outcomes
from torchtzmg.nuisances.q_functions import Follower, ModelQ, NetworkQ
from torchtzmg.nuisances.ratios import ModelRatio, NetworkRatio


@dataclass(frozen=True)
class Networks:
    """The user's factories. One that is given is always used, or refused."""

    q_network: Factory | None = None
    ratio_network: Factory | None = None
    behaviour_network: Factory | None = None
    policy_network: Factory | None = None

    @classmethod
    def taken_from(cls, settings: dict[str, Any]) -> "Networks":
        """Remove the factories from a function's keywords."""
        return cls(**{field.name: settings.pop(field.name, None) for field in fields(cls)})

    def threads(self) -> AbstractContextManager[None]:
        """A user's networks may be large, so they keep the user's thread settings."""
        return one_thread(all(factory is None for factory in vars(self).values()))

    def refuse_unused(self, user: str, *used: str) -> None:
        for role, factory in vars(self).items():
            if factory is not None and role not in used:
                raise InputError(f"{user} has no use for {role}. Leave it out.")


@dataclass
class Nuisances:
    sample: Sample
    behaviour: Behaviour
    q: Follower  # gives [folds, S, A1, A2]
    ratio: Follower  # gives each row's out-of-fold marginal ratio
    dynamics: Dynamics | None

    def follow(self, policies: Pair, final: bool = False) -> "Fitted":
        """Policies are `[S, A]`, or `[folds, S, A]` to give each fold its own."""
        first, second = (policy.reshape(-1, *policy.shape[-2:]) for policy in policies)
        return Fitted(self, (first, second), final)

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

    @property
    def sample(self) -> Sample:
        return self.nuisances.sample

    @cached_property
    def q(self) -> np.ndarray:
        return self.nuisances.q.follow(self.policies, self.final)

    @cached_property
    def values(self) -> np.ndarray:
        return state_values(self.q, self.policies)

    @cached_property
    def residuals(self) -> np.ndarray:
        """r + gamma V(s') - Q(s, a1, a2), and 0 where the next state is unknown."""
        sample = self.sample
        target = sample.logs.reward + sample.gamma * sample.at_rows(self.values, sample.next_state)
        return sample.usable * (target - sample.at_rows(self.q, sample.cell))

    @cached_property
    def marginal_ratio(self) -> np.ndarray:
        return self.sample.usable * self.nuisances.ratio.follow(self.policies, self.final)

    @cached_property
    def step_ratio(self) -> np.ndarray:
        return self.sample.taken(self.policies) / self.nuisances.behaviour.taken

    @cached_property
    def visits(self) -> np.ndarray:
        """The profile's discounted visits to each state, `[folds or 1, S]`."""
        sample, weights, ratio = self.sample, self.marginal_ratio, self.nuisances.ratio
        if isinstance(ratio, ModelRatio):
            return ratio.visits
        return np.bincount(sample.state, weights, len(sample.states))[None] / sample.logs.n_episodes


def fit_nuisances(
    sample: Sample,
    config: FitConfig,
    networks: Networks | None = None,
    earlier: Behaviour | None = None,
    more: list[Counts] | None = None,
) -> Nuisances:
    """`earlier` and `more` bring in what other shards showed."""
    networks = networks or Networks()
    if sample.logs.controls is not None:
        raise InputError("Continuous actions need --method bilevel to train, and --estimator bilevel to evaluate.")
    if not sample.usable.any():
        raise InputError("No row has a known outcome: every episode is one cut-off step without next_obs_* columns.")
    if config.nuisances == "tabular":
        networks.refuse_unused("nuisances='tabular'", "policy_network")
    behaviour, dynamics = (
        Behaviour(sample, config, networks.behaviour_network, earlier),
        _dynamics(sample, config, more),
    )
    model_q = ModelQ(dynamics) if dynamics else None
    with seeded(config.seed, 3):
        q = (
            model_q
            if model_q and not networks.q_network
            else NetworkQ(sample, config, behaviour, networks.q_network, model_q)
        )
        if dynamics and not networks.ratio_network:
            return Nuisances(sample, behaviour, q, ModelRatio(sample, dynamics), dynamics)
        return Nuisances(
            sample, behaviour, q, NetworkRatio(sample, config, behaviour, networks.ratio_network), dynamics
        )


def uses_tables(sample: Sample, config: FitConfig) -> bool:
    """Whether Q and the ratio come from a model of the transitions, and not from networks of their own."""
    if config.nuisances == "network" or (config.nuisances == "auto" and not sample.states_recur):
        return False
    if not sample.states_recur and len(sample.states) > 1000:
        raise InputError(f"nuisances={config.nuisances!r} needs states that recur, and these do not. Use 'network'.")
    if config.nuisances == "tabular" or Outcomes.of(sample).affordable(sample.states):
        return True
    if config.nuisances == "model":
        raise InputError("These logs have too many states and outcomes for a model. Use 'tabular' or 'network'.")
    return bool((sample.cell_counts.ravel()[sample.cell] > 1).mean() > 0.8)


def _dynamics(sample: Sample, config: FitConfig, more: list[Counts] | None) -> Dynamics | None:
    if not uses_tables(sample, config):
        return None
    outcomes = None if config.nuisances == "tabular" else Outcomes.of(sample)
    return fit_dynamics(sample, outcomes if outcomes and outcomes.affordable(sample.states) else None, config, more)
