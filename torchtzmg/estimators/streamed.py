"""Values from logs, piece by piece, in one process or in several. Logs in memory are a single piece."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import batched
from typing import Any

from torchtzmg import threads, workers
from torchtzmg.config import Estimator, EvaluateConfig
from torchtzmg.data.preparing import sample_of
from torchtzmg.data.shards import Shards
from torchtzmg.estimators.results import Estimate, pooled
from torchtzmg.estimators.value import estimate_values
from torchtzmg.networks.building import seeded
from torchtzmg.nuisances.bundle import Fitted, Nuisances
from torchtzmg.nuisances.choice import fit_nuisances
from torchtzmg.nuisances.factories import Networks
from torchtzmg.nuisances.streaming import Solution, carried_over, is_solved_once, pieces, with_solutions
from torchtzmg.policies.learned import LearnedProfile
from torchtzmg.policies.profile_tables import TableProfile
from torchtzmg.policies.profiles import LoggedProfile, Profile, UniformProfile
from torchtzmg.progress import announce, showing

# Of the first piece's standard error. DRL is biased by the product of Q's and the ratio's errors, and both come from
# that piece's networks, so more pieces do not shrink it. Where states recur, their counts do.
_SHARED_ERROR = 0.6
_PIECES_PER_MESSAGE = 20
Estimates = list[dict[str, Estimate]]  # by profile, then by estimator


def streamed_values(
    shards: Shards,
    profiles: Sequence[Profile],
    estimators: Sequence[Estimator],
    config: EvaluateConfig,
    networks: Networks,
) -> tuple[Estimates, Nuisances]:
    """The estimates, and the first piece's nuisances. No piece depends on which process scores it.

    Nuisances converge on the first piece. A later one takes its solved model as it stands, or else refines a copy.
    """
    parts, solutions, converged = pieces(shards), list[Solution](), list[tuple[dict[str, Any], tuple[bool, bool]]]()

    def estimates(nuisances: Nuisances, profile: Profile, final: bool) -> tuple[Fitted, dict[str, Estimate]]:
        fitted = nuisances.follow_profile(profile, final)
        return fitted, estimate_values(fitted, estimators, config)

    def as_solved(index: int) -> Estimates:
        each = with_solutions(first, solutions, parts[index], config, networks)
        return [estimates(own, profile, True)[1] for own, profile in zip(each, profiles, strict=True)]

    def refined(index: int) -> Estimates:
        with seeded(config.seed, 5, index):
            nuisances, own = carried_over(first, parts[index], config, networks), []
            for profile, (state, settled) in zip(profiles, converged, strict=True):
                nuisances.q.settled, nuisances.ratio.settled = settled
                nuisances.load_state_dict(state)
                own.append(estimates(nuisances, profile, nuisances.q.instant and nuisances.ratio.instant)[1])
        return own

    found: dict[int, Estimates] = {0: []}
    with seeded(config.seed, 5, 0):
        first = fit_nuisances(sample_of(parts[0], config), config, networks)
        once = len(parts) > 1 and is_solved_once(first)
        for profile in profiles:
            announce("valuing a profile")
            fitted, own = estimates(first, profile, final=True)
            found[0].append(own)
            solutions += [Solution.of(fitted)] if once else []
            converged.append((deepcopy(first.state_dict()), (first.q.settled, first.ratio.settled)))
            del fitted  # it has arrays over every fold's cells
    found, ours = {} if workers.rank() else found, all(map(_is_ours, profiles))
    for some in batched(filter(None, workers.my_share(len(parts))), _PIECES_PER_MESSAGE, strict=False):
        announce(f"scoring piece {some[0] + 1} of {len(parts)}")
        with showing(False):
            found |= zip(some, threads.each(as_solved if once else refined, some, once and ours), strict=True)
    by_profile = zip(*workers.gathered(found), strict=True)
    shared = {name: _SHARED_ERROR * (name != "is" and not first.counted.states_recur) for name in estimators}
    return [{name: pooled([part[name] for part in own], shared[name]) for name in shared} for own in by_profile], first


def _is_ours(profile: Profile) -> bool:
    """A user's function may not bear being called from other threads."""
    if isinstance(profile, LearnedProfile):
        return not profile.components
    return isinstance(profile, UniformProfile | LoggedProfile | TableProfile)
