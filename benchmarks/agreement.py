"""Agreement with SCOPE-RL's sound estimators and with OpenSpiel's NashConv. It fails on a gap above 1e-9."""

import sys
from typing import Any

import numpy as np
from common import header, row
from openspiel_scores import GAMES, nash_conv
from peer import run_peer

import torchtzmg as tz
from torchtzmg.config import FitConfig
from torchtzmg.data.cells import joint
from torchtzmg.data.preparing import make_sample
from torchtzmg.losses.score import score
from torchtzmg.networks.encoding import Encoder
from torchtzmg.nuisances.behaviour import Behaviour
from torchtzmg.nuisances.bundle import Nuisances
from torchtzmg.nuisances.q_functions import Given
from torchtzmg.policies.profile_tables import TableProfile


def given_nuisances(episodes: int, steps: int, gamma: float = 0.9) -> tuple[Nuisances, Any, dict[str, Any]]:
    """Arbitrary Q, ratio and policies on logs of a fixed length: as we take them, and as SCOPE-RL does."""
    rng, logs = np.random.default_rng(0), tz.collect("random(states=20,actions=(2,2))", episodes, horizon=steps)
    sample = make_sample(logs, gamma, steps)
    policies = tuple(rng.dirichlet([30, 30], len(sample.states)) for _ in range(2))
    q, ratio = rng.normal(size=sample.shape), rng.uniform(0, 2, len(logs))
    discounted = ratio * gamma**logs.step
    behaviour = Behaviour(sample, FitConfig(behaviour="logged"))
    theirs = {
        "steps": steps,
        "gamma": gamma,
        "action": sample.cell % 4,
        "reward": logs.reward,
        "pscore": behaviour.taken,
        "evaluation_policy_action_dist": joint(policies).reshape(-1, 4)[sample.state],
        "state_action_value_prediction": q.reshape(-1, 4)[sample.state],
        "state_action_marginal_importance_weight": ratio,
    }
    return (
        Nuisances(
            sample, behaviour, Given(lambda _: q[None]), Given(lambda _: discounted), None, Encoder.fit(sample.states)
        ),
        policies,
        theirs,
    )


def main() -> None:
    nuisances, policies, arrays = given_nuisances(500, 12)
    fitted, theirs = nuisances.follow(policies), run_peer("scope_rl_tasks", arrays)
    pairs = {
        f"{name} against SCOPE-RL": (score(fitted, name).scores.mean(), theirs[name]["estimate"]) for name in theirs
    }
    rng = np.random.default_rng(0)
    for name in GAMES:
        game = tz.make_game(name)
        weights = [rng.random(legal.shape) ** 3 * legal for legal in game.tabulated.states.legal]
        profile = TableProfile(game.tabulated.states, tuple(own / own.sum(1, keepdims=True) for own in weights))
        pairs[f"a random profile in {name} against OpenSpiel"] = (
            tz.score(game, profile).exploitability,
            nash_conv(game, profile),
        )
    header("Check", "Ours", "Theirs", "Gap")
    for name, (ours, other) in pairs.items():
        row(name, f"{ours:.10f}", f"{other:.10f}", f"{abs(ours - other):.1e}")
    sys.exit(any(not abs(ours - other) <= 1e-9 for ours, other in pairs.values()))


if __name__ == "__main__":
    main()
