"""Values from logs, piece by piece, in one process or in several. Logs in memory are a single piece."""

from collections.abc import Sequence
from copy import deepcopy

from torchtzmg import workers
from torchtzmg.config import Estimator, EvaluateConfig
from torchtzmg.data.preparing import sample_of
from torchtzmg.data.shards import Shards
from torchtzmg.estimators.results import Estimate, pooled
from torchtzmg.estimators.value import estimate_values
from torchtzmg.networks.building import seeded
from torchtzmg.nuisances.bundle import Nuisances
from torchtzmg.nuisances.choice import fit_nuisances
from torchtzmg.nuisances.factories import Networks
from torchtzmg.nuisances.streaming import carried_over, pieces
from torchtzmg.policies.profiles import Profile
from torchtzmg.progress import announce

# Of the first piece's standard error. DRL is biased by the product of Q's and the ratio's errors, and both come from
# that piece's networks, so more pieces do not shrink it. Where states recur, their counts do.
_SHARED_ERROR = 0.6
Estimates = list[dict[str, Estimate]]  # by profile, then by estimator


def streamed_values(
    shards: Shards,
    profiles: Sequence[Profile],
    estimators: Sequence[Estimator],
    config: EvaluateConfig,
    networks: Networks,
) -> tuple[Estimates, Nuisances]:
    """The estimates, and the first piece's nuisances. No piece depends on which process scores it.

    Networks converge on the first piece. Each later one refines a copy for one sweep, and is scored by it.
    """

    def estimates(nuisances: Nuisances, profile: Profile, final: bool) -> dict[str, Estimate]:
        announce("valuing a profile")
        return estimate_values(nuisances.follow_profile(profile, final), estimators, config)

    parts, converged = pieces(shards), []
    found: dict[int, Estimates] = {0: []}
    with seeded(config.seed, 5, 0):
        first = fit_nuisances(sample_of(parts[0], config), config, networks)
        for profile in profiles:
            found[0].append(estimates(first, profile, final=True))
            converged.append((deepcopy(first.state_dict()), (first.q.settled, first.ratio.settled)))
    found = {} if workers.rank() else found
    for index in filter(None, workers.my_share(len(parts))):
        with seeded(config.seed, 5, index):
            nuisances, found[index] = carried_over(first, parts[index], config, networks), []
            for profile, (state, settled) in zip(profiles, converged, strict=True):
                nuisances.q.settled, nuisances.ratio.settled = settled
                nuisances.load_state_dict(state)
                found[index].append(estimates(nuisances, profile, nuisances.q.instant and nuisances.ratio.instant))
    by_profile = zip(*workers.gathered(found), strict=True)
    shared = {name: _SHARED_ERROR * (name != "is" and not first.counted.states_recur) for name in estimators}
    return [{name: pooled([part[name] for part in own], shared[name]) for name in shared} for own in by_profile], first
