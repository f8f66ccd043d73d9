"""Values from logs that come in shards, in one process or in several."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

from torchtzmg import workers
from torchtzmg.config import Estimator, EvaluateConfig
from torchtzmg.data.shards import Shards
from torchtzmg.estimators.results import Estimate, pooled
from torchtzmg.estimators.value import estimate_values
from torchtzmg.networks.building import seeded
from torchtzmg.nuisances.bundle import Networks, fit_nuisances
from torchtzmg.nuisances.streaming import carried_over, has_tables, sample_of
from torchtzmg.policies.profiles import Profile

Estimates = list[dict[str, Estimate]]  # by profile, then by estimator


def streamed_values(
    shards: Shards,
    profiles: Sequence[Profile],
    estimators: Sequence[Estimator],
    config: EvaluateConfig,
    networks: Networks,
) -> tuple[Estimates, list[str]]:
    """The estimates, and notes on the logged probabilities. No piece depends on which process scores it."""
    blocks = shards.blocks()
    by_blocks = len(shards) == 1 or has_tables(shards, config)
    own = (_each_on_its_own if by_blocks else _from_the_first)(
        blocks if by_blocks else shards, profiles, estimators, config, networks
    )
    pieces, notes = zip(*workers.gathered(own), strict=True)
    by_profile = zip(*pieces, strict=True)
    return [{name: pooled([part[name] for part in parts]) for name in estimators} for parts in by_profile], notes[0]


def _each_on_its_own(
    blocks: Shards,
    profiles: Sequence[Profile],
    estimators: Sequence[Estimator],
    config: EvaluateConfig,
    networks: Networks,
) -> dict[int, tuple[Estimates, list[str]]]:
    found = {}
    for index in workers.my_share(len(blocks)):
        sample = sample_of(blocks[index], config)
        policies = [profile.on(sample.states) for profile in profiles]
        with seeded(config.seed, 5, index):
            nuisances = fit_nuisances(sample, config, networks)
            estimates = [estimate_values(nuisances.follow(own, final=True), estimators, config) for own in policies]
        found[index] = estimates, nuisances.behaviour.notes
    return found


def _from_the_first(
    shards: Shards,
    profiles: Sequence[Profile],
    estimators: Sequence[Estimator],
    config: EvaluateConfig,
    networks: Networks,
) -> dict[int, tuple[Estimates, list[str]]]:
    """Networks converge on the first shard. Each shard then refines a copy for one sweep, and is scored by it."""
    with seeded(config.seed, 5):
        first, converged = (
            fit_nuisances(sample_of(shards[0], config), replace(config, nuisances="network"), networks),
            [],
        )
        for profile in profiles:
            fitted = first.follow(profile.on(first.sample.states), final=True)
            estimate_values(fitted, estimators, config)
            converged.append((deepcopy(first.state_dict()), (first.q.settled, first.ratio.settled)))
    found = {}
    for index in workers.my_share(len(shards)):
        with seeded(config.seed, 5, index):
            nuisances, estimates = carried_over(first, shards[index], config, networks), []
            for profile, (state, settled) in zip(profiles, converged, strict=True):
                nuisances.q.settled, nuisances.ratio.settled = settled
                nuisances.load_state_dict(state)
                estimates.append(
                    estimate_values(nuisances.follow(profile.on(nuisances.sample.states)), estimators, config)
                )
        found[index] = estimates, first.behaviour.notes
    return found
