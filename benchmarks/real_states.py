"""The default learner on noisy and continuous states: beside its own model solved exactly, and with parts removed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import tyro
from common import Trials, header, row, spread, train
from views import Case, exact_exploitability, logged_players, rules

import torchtzmg as tz
from torchtzmg.config import TrainConfig
from torchtzmg.data.preparing import sample_of
from torchtzmg.data.schema import Pair
from torchtzmg.data.states import States
from torchtzmg.losses.policy_class import NetworkPolicies
from torchtzmg.networks.building import one_thread
from torchtzmg.nuisances.bundle import Nuisances
from torchtzmg.nuisances.choice import fit_nuisances
from torchtzmg.nuisances.dynamics import Counts, blend
from torchtzmg.nuisances.q_functions import Given, ModelQ
from torchtzmg.nuisances.ratios import ModelRatio
from torchtzmg.trainers.minimax import MinimaxTrainer

Policies = Callable[[States], Pair]
SOCCER_VIEWS = [
    "a column of noise",
    "three random codes",
    "a timestamp",
    "sd 0.002 on the coordinates",
    "±0.3 on all columns",
    "rotated",
]
CASES = {
    "soccer 1,000": Case("soccer", 1000),
    **{f"soccer 1,000, {view}": Case("soccer", 1000, view) for view in SOCCER_VIEWS},
    "soccer 1,000, sd 0.1 on the rewards": Case("soccer", 1000, reward_noise=0.1),
    **{f"dribble {games:,}": Case("dribble", games) for games in (1000, 4000, 16_000)},
    "dribble 4,000, eight columns of noise": Case("dribble", 4000, "eight columns of noise"),
    "soccer 250": Case("soccer", 250),
    "soccer 4,000": Case("soccer", 4000),
    "soccer 1,000, narrow": Case("soccer", 1000, weights=(0.9, 0.9)),
    "sumo 4,000": Case("sumo", 4000),
    "raid 4,000": Case("raid", 4000),
    **{
        f"soccer 1,000, {view}": Case("soccer", 1000, view)
        for view in ("sd 0.17 on all columns", "shuffled ids for squares")
    },
}
ABLATED = {
    "soccer 1,000, a column of noise": CASES["soccer 1,000, a column of noise"],
    "dribble 1,000": CASES["dribble 1,000"],
    "random 1,000": Case("random(states=80,seed=7)", 1000, weights=None),
}


def trained(nuisances: Nuisances, config: TrainConfig, **settings: Any) -> Policies:
    """What `train` does once it has the nuisances."""
    return MinimaxTrainer(nuisances, replace(config, **settings)).train().at


def value_iteration(nuisances: Nuisances, config: TrainConfig) -> Policies:
    """The equilibrium of the folds' mean model, played at the nearest anchor."""
    solved, anchors = nuisances.dynamics.pooled.equilibrium(1e-5), nuisances.model.anchors
    return lambda states: tuple(policy[anchors.nearest(states)[1]] for policy in solved)


def frozen_policies(nuisances: Nuisances, config: TrainConfig) -> Policies:
    with patch.object(NetworkPolicies, "_project"):
        return trained(nuisances, config, rounds=1)


def without_model_networks(nuisances: Nuisances, config: TrainConfig) -> Policies:
    sample = nuisances.sample
    counted = blend(sample, Counts.by_fold(sample), None)
    ratio = ModelRatio(sample, counted, nuisances.behaviour)
    return trained(replace(nuisances, dynamics=counted, q=ModelQ(counted), ratio=ratio), config)


def simultaneous(nuisances: Nuisances, config: TrainConfig) -> Policies:
    """Both players step from the policies that the round began with."""
    fit, waiting = NetworkPolicies.fit, []

    def deferred(policies: NetworkPolicies, player: int, *args: Any, **keywords: Any) -> None:
        waiting.append(lambda: fit(policies, player, *args, **keywords))
        while player == 1 and waiting:
            waiting.pop(0)()

    with patch.object(NetworkPolicies, "fit", deferred):
        return trained(nuisances, config)


ABLATIONS: dict[str, Callable[[Nuisances, TrainConfig], Policies]] = {
    "Nothing": trained,
    "Training the policy networks": frozen_policies,
    "The model's networks: counts alone": without_model_networks,
    "DRL's correction: DM": lambda nuisances, config: trained(nuisances, config, estimator="dm"),
    "The ratio: 1 everywhere": lambda nuisances, config: trained(
        replace(nuisances, ratio=Given(lambda _: 1.0)), config
    ),
    "Taking turns": simultaneous,
    "Caution": lambda nuisances, config: trained(nuisances, config, caution=0.0),
}


class Blind(torch.nn.Module):
    """The same outputs whatever the state."""

    def __init__(self, shape: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self.bias = torch.nn.Parameter(torch.zeros(outputs))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.bias.expand(len(inputs), -1)


def without_model(case: Case, seed: int, settings: dict[str, Any]) -> float:
    game = rules(case.game)
    return tz.score(game, train(case.logs(seed), game.gamma, seed=seed, nuisances="network", **settings)).exploitability


def scores(case: Case, seed: int, learners: list[Callable[[Nuisances, TrainConfig], Policies]]) -> list[float]:
    logs, config = case.logs(seed), TrainConfig(gamma=rules(case.game).gamma, seed=seed)
    with one_thread():
        nuisances = fit_nuisances(sample_of(logs, config), config, for_planning=True)
        return [case.exploitability(logs, learn(nuisances, config), seed) for learn in learners]


@dataclass(frozen=True, kw_only=True)
class RealStates(Trials):
    parts: tuple[str, ...] = ("learning", "ablation", "networks", "exploit")
    cases: tuple[str, ...] = tuple(CASES)
    trials: int = 5
    ablation_trials: int = 3
    exploit_trials: int = 20

    def run(self) -> None:
        for part in self.parts:
            getattr(self, part)()

    def table(self, cases: list[Case], trials: int, learners: list[Any]) -> Any:
        """For each case in turn, `[learners, trials]`."""
        found = self.stream(
            lambda job: scores(*job, learners), [(case, seed) for case in cases for seed in self.seeds(trials)]
        )
        return (np.array([next(found) for _ in range(trials)]).T for _ in cases)

    def learning(self) -> None:
        header("Logs", "Default", "Its model, by value iteration")
        found = self.table([CASES[name] for name in self.cases], self.trials, [trained, value_iteration])
        for name, own in zip(self.cases, found, strict=True):
            row(name, *map(spread, own))

    def ablation(self) -> None:
        header("Removed", *ABLATED)
        found = list(self.table(list(ABLATED.values()), self.ablation_trials, list(ABLATIONS.values())))
        for index, name in enumerate(ABLATIONS):
            row(name, *(spread(own[index]) for own in found))

    def networks(self) -> None:
        header("Logs", "Q network", "Estimator", "Exploitability")
        many = Case("random(states=80,seed=7)", 8000, weights=None)
        for case, q, name in ((CASES["soccer 1,000"], None, "drl"), (many, Blind, "drl"), (many, Blind, "dm")):
            jobs = [(case, seed, {"q_network": q, "estimator": name}) for seed in self.seeds(self.trials)]
            found = self.each(lambda job: without_model(*job), jobs)
            row(f"{case.game} {case.games:,}", "Blind to the state" if q else "Built in", name, spread(found))

    def exploit(self) -> None:
        """Half the trials examine the logged players, and half a stronger profile."""

        def trial(seed: int) -> list[float]:
            weights = (0.9, 0.5) if seed % 2 else (0.3, 0.5)
            profile, truth = logged_players("dribble", weights), exact_exploitability("dribble", weights)
            found = tz.exploitability(CASES["dribble 4,000"].logs(seed), profile, gamma=0.95, seed=seed)["drl"]
            return [
                found.estimate - truth,
                found.low <= truth <= found.high,
                found.high - found.low,
                not found.reliable,
            ]

        error, covered, width, marked = np.array(self.each(trial, self.seeds(self.exploit_trials))).T
        header("RMSE", "Bias", "Covered", "Marked unreliable", "Mean width", "Widest")
        counts = f"{covered.sum():.0f}/{len(covered)}", f"{marked.sum():.0f}"
        row(
            f"{np.sqrt(np.mean(error**2)):.3f}",
            f"{error.mean():+.3f}",
            *counts,
            f"{width.mean():.3f}",
            f"{width.max():.3f}",
        )


if __name__ == "__main__":
    tyro.cli(RealStates, description=__doc__).run()
