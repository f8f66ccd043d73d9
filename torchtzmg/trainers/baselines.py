"""Baselines: cloning, the tabular plug-in, pessimistic Nash value iteration, minimax-Q and fitted minimax-Q."""

from dataclasses import replace
from typing import Any

import numpy as np

from torchtzmg.config import FitConfig, TrainConfig, shared_settings
from torchtzmg.data.limits import MOST_LONE_STATES
from torchtzmg.data.logs import Logs
from torchtzmg.data.preparing import sample_of
from torchtzmg.data.sample import Sample
from torchtzmg.data.schema import Pair
from torchtzmg.errors import InputError
from torchtzmg.estimators.overlap import untried_share
from torchtzmg.exact.minimax_q import minimax_q_update
from torchtzmg.exact.tables import solve_stages, state_values
from torchtzmg.losses.mirror import mirror_steps
from torchtzmg.losses.policy_class import COPYING_STEPS, policy_class
from torchtzmg.networks.building import seeded
from torchtzmg.networks.encoding import Encoder
from torchtzmg.nuisances.behaviour import Behaviour
from torchtzmg.nuisances.dynamics import Counts
from torchtzmg.nuisances.factories import Networks
from torchtzmg.nuisances.q_functions import NetworkQ
from torchtzmg.policies.learned import LearnedProfile, masked_softmax
from torchtzmg.policies.profiles import Profile
from torchtzmg.trainers.base import Metrics, Trainer

_INTERIM_STEPS = 5  # before the last round, the policy network is only for watching


class Baseline(Trainer):
    """Works out a policy for each logged state, then stores it as every other trainer does."""

    factories: tuple[str, ...] = ()
    needs_recurring_states = True

    def __init__(self, sample: Sample, config: TrainConfig, networks: Networks) -> None:
        super().__init__(sample, config)
        networks.refuse_unused(f"The method {config.method!r}", "policy_network", *self.factories)
        if sample.logs.controls is not None:
            raise InputError("Continuous actions need --method bilevel.")
        if self.needs_recurring_states and not sample.states_recur and len(sample.states) > MOST_LONE_STATES:
            raise InputError(f"The method {config.method!r} needs states that recur, and these do not.")
        self._networks = networks
        self._class = policy_class(sample, config, config.policy_class, networks.policy_network)

    @property
    def profile(self) -> LearnedProfile:
        return self._class.profile

    def conclude(self) -> Metrics:
        return untried_share(self.sample, None, self._class.policies(self._class.logits()))

    def _parts(self) -> dict[str, Any]:
        return {"policies": self._class}

    def _store(self, policies: Pair) -> None:
        last = self.round + 1 == self.rounds
        self._class.copy(policies, COPYING_STEPS if last else _INTERIM_STEPS)

    def _next_values(self, values: np.ndarray) -> np.ndarray:
        return self.sample.gamma * np.where(self.sample.next_state >= 0, values[..., self.sample.next_state], 0.0)


class Cloning(Baseline):
    factories = ("behaviour_network",)
    needs_recurring_states = False

    def _step(self) -> Metrics:
        behaviour = Behaviour(self.sample, self.config, self._networks.behaviour_network)
        self._store(behaviour.clone)
        return {"held_out_loss/behaviour": behaviour.held_out_loss}


class TabularPlugIn(Baseline):
    """The equilibrium of the counted game. An untried move does what its state's other moves did."""

    def _step(self) -> Metrics:
        counts = Counts.of(self.sample)
        table = counts.table(self.sample, counts.state_average(self.sample))
        policies = table.equilibrium(1e-7)
        self._store(policies)
        return {"value/plug_in": table.value(policies) + self.sample.offset}


class PessimisticValueIteration(Baseline):
    """VI-LCB-Game (Yan, Li, Chen and Fan): each player solves the counted game with a penalty against them.

    The penalty is `caution / sqrt(rows)` of the value range's half-width, and values are kept within that range.
    """

    def _step(self) -> Metrics:
        sample, (least, most) = self.sample, self.sample.value_range
        table, rows = Counts.of(sample).table(sample), sample.cell_counts
        penalty = self.config.caution * (most - least) / 2 / np.sqrt(rows.clip(1e-12))
        policies, metrics = [], {}
        for player, name in enumerate(("lower", "upper")):
            biased = replace(table, reward=table.reward + (2 * player - 1) * penalty)
            values = biased.fixed_point(lambda q: solve_stages(q.clip(least, most), table.legal).value, 1e-4)
            policies.append(solve_stages(biased.backup(values).clip(least, most), table.legal)[1 + player])
            metrics[f"value/{name}"] = float(table.start @ values) + sample.offset
        self._store((policies[0], policies[1]))
        return metrics


class MinimaxQ(Baseline):
    """Littman's minimax-Q, replaying the logs: a round is one shuffled pass, with values refreshed between blocks."""

    usual_rounds = 30
    _blocks = 4

    def __init__(self, sample: Sample, config: TrainConfig, networks: Networks) -> None:
        super().__init__(sample, config, networks)
        self._q = np.zeros(sample.shape)

    def _step(self) -> Metrics:
        sample = self.sample
        rng = np.random.default_rng([self.config.seed, self.round])
        block = rng.integers(self._blocks, size=len(sample.cell))
        replayed = rng.random(len(block)) * sample.evidence.max() < sample.evidence
        rate = 0.01 ** (self.round / self.rounds)  # from 1 down to 0.01, as Littman decays it
        for index in range(self._blocks):
            chosen = replayed & (block == index)
            targets = sample.logs.reward + self._next_values(solve_stages(self._q, sample.states.legal).value)
            self._q = minimax_q_update(self._q, sample.cell[chosen], targets[chosen], rate)
        solved = solve_stages(self._q, sample.states.legal)
        self._store((solved.row, solved.column))
        return {"value/q": float(solved.value @ sample.start) + sample.offset}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"q": self._q}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._q = np.asarray(state["q"])


class FittedMinimaxQ(Baseline):
    """Fitted Q iteration with a network per fold and a matrix game at each next state; it plays the mean Q."""

    usual_rounds = 40
    factories = ("q_network",)
    needs_recurring_states = False

    def __init__(self, sample: Sample, config: TrainConfig, networks: Networks) -> None:
        super().__init__(sample, config, networks)
        with seeded(config.seed, 3):
            self._q = NetworkQ(sample, config, Encoder.fit(sample.states), None, networks.q_network)

    def _step(self) -> Metrics:
        sample = self.sample
        targets = sample.logs.reward + self._next_values(self._solved()[0])
        self._q.regress(np.tile(targets, (sample.n_folds, 1)), self.pace)
        values, policies = self._solved()
        self._store(policies)
        return {"value/q": float(values @ sample.start) + sample.offset}

    def _solved(self) -> tuple[np.ndarray, Pair]:
        """With an entropy weight of `caution` times the range of a typical stage game, over 20."""
        states, q = self.sample.states, self._q.q.mean(0)
        entropy_weight = self.config.caution * np.median(np.ptp(q, axis=(1, 2))) / 20
        uniform = states.uniform()
        logits = mirror_steps(q, uniform, uniform, states.legal, np.full(len(q), entropy_weight), 60)
        policies = masked_softmax(logits[0], states.legal[0]), masked_softmax(logits[1], states.legal[1])
        return state_values(q, policies), policies

    def _parts(self) -> dict[str, Any]:
        return super()._parts() | {"q": self._q}


def cloned(logs: Logs, config: FitConfig) -> Profile:
    own, networks = TrainConfig(**shared_settings(config, FitConfig)), Networks()
    with networks.torch_settings(own):
        profile = Cloning(sample_of(logs, own), own, networks).train()
    profile.from_rules, profile.gamma = True, None
    return profile


BASELINES: dict[str, type[Baseline]] = {
    "clone": Cloning,
    "tabular": TabularPlugIn,
    "vi-lcb": PessimisticValueIteration,
    "minimax-q": MinimaxQ,
    "fitted-q": FittedMinimaxQ,
}
