"""The minimax trainer with network nuisances, on logs that come in shards, in one process or in several."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchtzmg import workers
from torchtzmg.config import TrainConfig
from torchtzmg.data.shards import Shards
from torchtzmg.networks.building import seeded
from torchtzmg.nuisances.bundle import Nuisances
from torchtzmg.nuisances.factories import Networks
from torchtzmg.nuisances.streaming import carried_over
from torchtzmg.policies.profiles import Profile
from torchtzmg.trainers.base import Metrics, Trainer
from torchtzmg.trainers.minimax import Given, MinimaxTrainer


class ShardedTrainer(Trainer):
    """Each round, a few shards take one step apiece from the same weights, and the results are averaged.

    How those shards are spread over processes does not change the result. By default every shard has a turn.
    """

    def __init__(self, shards: Shards, first: Nuisances, config: TrainConfig, networks: Networks, given: Given) -> None:
        self._shards, self._networks, self._group = (
            shards,
            networks,
            min(len(shards), config.shards_per_round or 1),
        )
        config = replace(
            config,
            rounds=config.rounds or max(MinimaxTrainer.usual_rounds, -(-len(shards) // self._group)),
        )
        self._nuisances, self._given = first, given
        super().__init__(self._nuisances.sample, config)
        self._holder = MinimaxTrainer(self._nuisances, config, networks.policy_network, given=given)
        self.warnings = self._holder.warnings

    @property
    def profile(self) -> Profile:
        return self._holder.profile

    def finished_profile(self) -> Profile:
        return self._holder.finished_profile()

    def conclude(self) -> Metrics:
        return self._holder.conclude()

    def lessons(self) -> dict[str, Any]:
        return self._holder.lessons()

    def _step(self) -> Metrics:
        return self.take_part(workers.from_first(_on_cpu(self._holder.state_dict())))

    def take_part(self, state: dict[str, Any]) -> Metrics:
        """This process's share of the round that starts from `state`."""
        own = {}
        for slot in workers.my_share(self._group):
            logs = self._shards[(state["round"] * self._group + slot) % len(self._shards)]
            with seeded(self.config.seed, 102, state["round"], slot):
                trainer = MinimaxTrainer(
                    carried_over(self._nuisances, logs, self.config, self._networks),
                    self.config,
                    self._networks.policy_network,
                    given=self._given,
                )
                trainer.load_state_dict(deepcopy(state))
                metrics = trainer.step()
            own[slot] = _on_cpu(trainer.state_dict()), metrics
        states, reports = zip(*workers.gathered(own), strict=True)
        self._holder.load_state_dict(_mean(list(states)))
        return {tag: float(np.mean([report[tag] for report in reports])) for tag in reports[0]}

    def _parts(self) -> dict[str, Any]:
        return {"weights": self._holder}


def _on_cpu(state: dict[str, Any]) -> dict[str, Any]:
    return _mean([state])


def _mean(parts: list[Any]) -> Any:
    """Of states that are nested alike. What is not a float tensor is the same in all."""
    first = parts[0]
    if isinstance(first, dict):
        return {key: _mean([part[key] for part in parts]) for key in first}
    if isinstance(first, list):
        return [_mean(list(group)) for group in zip(*parts, strict=True)]
    if isinstance(first, Tensor):
        return torch.stack(parts).mean(0).cpu() if first.is_floating_point() else first.cpu()
    return first
