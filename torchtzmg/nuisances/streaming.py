"""Nuisances for logs that come in shards."""

from copy import deepcopy
from dataclasses import replace

import numpy as np

from torchtzmg import workers
from torchtzmg.config import FitConfig
from torchtzmg.data.logs import Logs
from torchtzmg.data.sample import Sample, make_sample
from torchtzmg.data.shards import Shards
from torchtzmg.data.states import find_keys
from torchtzmg.nuisances.bundle import Networks, Nuisances, fit_nuisances, uses_tables
from torchtzmg.nuisances.dynamics import Counts


def sample_of(logs: Logs, config: FitConfig, reference: Sample | None = None) -> Sample:
    if config.gamma is None:
        raise TypeError("The discount must be settled before a sample is made.")
    return replace(make_sample(logs, config.gamma, config.horizon, config.folds, config.seed), reference=reference)


def has_tables(shards: Shards, config: FitConfig) -> bool:
    """Whether a model serves a whole block. Where hardly a state recurs in one shard, no block need be built to see."""
    first = sample_of(shards[0], config)
    if config.nuisances in ("auto", "network") and len(first.states) > 0.9 * len(first.logs):
        return False
    return uses_tables(sample_of(shards.blocks()[0], config), config)


def carried_over(first: Nuisances, logs: Logs, config: FitConfig, networks: Networks) -> Nuisances:
    """Networks for another shard, starting from the first shard's. Its behaviour network is used as it is."""
    nuisances = fit_nuisances(
        sample_of(logs, config, first.sample), replace(config, nuisances="network"), networks, first.behaviour
    )
    nuisances.load_state_dict(deepcopy(first.state_dict()))
    return nuisances


def counts_of_others(sample: Sample, others: Shards, config: FitConfig) -> tuple[list[Counts], float]:
    """Each fold's training counts in further shards, on the sample's states, and the share of rows that leave those."""
    keys, total, rows = sample.states.keys(), [Counts.of(sample, False)] * sample.n_folds, np.zeros(2)
    for index in workers.my_share(len(others)):
        own = sample_of(others[index], config)
        position = np.append(find_keys(own.states.keys(), keys), -1)
        state, following = position[own.state], position[own.next_state]
        inside = (state >= 0) & ((following >= 0) | (own.next_state < 0))
        moved = replace(own, states=sample.states, state=state.clip(0), next_state=following)
        total = [counts + Counts.of(moved, inside & (own.fold != fold)) for fold, counts in enumerate(total)]
        rows += (~inside).sum(), len(inside)
    totals, tallies = zip(*workers.gathered({workers.rank(): (total, rows)}), strict=True)
    outside, seen = np.sum(tallies, axis=0)
    return [sum(parts[1:], parts[0]) for parts in zip(*totals, strict=True)], outside / max(seen, 1)
