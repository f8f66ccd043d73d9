"""Our time beside each peer's, on one thread. Run it on an otherwise idle machine."""

import random
import sys
import tempfile
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import pyspiel
import torch
import tyro
from agreement import given_nuisances
from common import header, row, train
from peer import run_peer
from scipy import sparse
from scipy.optimize import linprog

import torchtzmg as tz
from torchtzmg.config import FitConfig
from torchtzmg.data.preparing import make_sample
from torchtzmg.estimators.intervals import half_width
from torchtzmg.exact.matrix_games import solve_matrix_games
from torchtzmg.losses.score import score
from torchtzmg.networks.building import one_thread
from torchtzmg.networks.encoding import Encoder
from torchtzmg.nuisances.q_functions import NetworkQ


def seconds(work: Callable[[], Any], number: int = 1, repeat: int = 5) -> float:
    return min(timeit.repeat(work, number=number, repeat=repeat)) / number


def report(work: str, peer: str, ours: float, theirs: float) -> None:
    def shown(value: float) -> str:
        factor, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
        return f"{value * factor:.3g} {unit}"

    row(work, peer, shown(ours), shown(theirs), f"{theirs / ours:.3g}")


def networks() -> None:
    logs = tz.collect("continuous_soccer", 300)
    frame = logs.to_frame()
    arrays = {"observations": logs.obs.astype(np.float32), "actions": logs.actions @ [5, 1], "rewards": logs.reward}
    arrays |= {"terminals": frame["terminated"].to_numpy(), "timeouts": frame["truncated"].to_numpy()}
    sample, peer = (
        make_sample(logs, 0.9),
        {width: run_peer("d3rlpy_tasks", arrays, "speed", width) for width in (64, 256)},
    )
    policies = tuple(policy[None] for policy in sample.states.uniform())
    for width in (64, 256):
        q = NetworkQ(
            sample,
            FitConfig(width=width, effort=250 / max(40, len(logs) / 400)),
            Encoder.fit(sample.states),
            None,
            None,
        )
        ours = seconds(lambda q=q: q.follow(policies, final=False), repeat=3) / 250 / sample.n_folds
        report(f"A step of fitting Q, 2x{width}, per fold", "d3rlpy FQE", ours, peer[width]["step"])
    profile, rows = train(logs, 0.9, rounds=1).profile, iter(logs.obs)
    report("An action, continuous states", "d3rlpy", seconds(lambda: profile.act(next(rows)), 500), peer[64]["action"])
    on_grid = train(tz.collect("soccer", 200), 0.9, rounds=1, effort=0.1).profile
    states = iter(tz.collect("soccer", 2000, seed=1).obs)
    report(
        "An action, recurring states",
        "d3rlpy",
        seconds(lambda: on_grid.act(next(states)), 10_000, 1),
        peer[64]["action"],
    )
    with tempfile.TemporaryDirectory() as folder:
        profile.export(f"{folder}/policy.pt2")
        exported, one = torch.export.load(f"{folder}/policy.pt2").module(), torch.tensor(logs.obs[:1])
    report(
        "An exported policy", "d3rlpy's TorchScript", seconds(lambda: exported(one), 500), peer[64]["exported action"]
    )


def estimators() -> None:
    nuisances, policies, arrays = given_nuisances(10_000, 50)
    peer = run_peer("scope_rl_tasks", arrays)
    for name in ("is", "dr", "drl"):

        def scores(name: str = name) -> np.ndarray:
            return score(nuisances.follow(policies), name).scores

        report(f"{name.upper()}, 10,000 x 50 steps", "SCOPE-RL", seconds(lambda: scores().mean()), peer[name]["bare"])
        report("The same with an interval", "SCOPE-RL", seconds(lambda: half_width(scores())), peer[name]["interval"])


def matrix_games() -> None:
    games = np.random.default_rng(1).random((10_000, 5, 5)) + 1

    def highs() -> None:
        for block in np.split(games, 50):
            linprog(-np.ones(1000), A_ub=sparse.block_diag(block, format="csr"), b_ub=np.ones(1000))

    report(
        "10,000 5x5 matrix games",
        "HiGHS, batched",
        seconds(lambda: solve_matrix_games(games)),
        seconds(highs, repeat=2),
    )


def soccer() -> None:
    """OpenSpiel's solver needs cvxpy and ecos."""
    from open_spiel.python.algorithms.value_iteration import value_iteration

    sys.setrecursionlimit(20_000)  # it lists the states depth first
    theirs = pyspiel.load_game("markov_soccer")
    table = tz.make_game("markov_soccer").tabulated.table(1.0)[1]
    ours = seconds(lambda: table.equilibrium(1e-3), repeat=3)
    report(
        "Solving OpenSpiel's soccer to 1e-3",
        "its value iteration",
        ours,
        seconds(lambda: value_iteration(theirs, -1, 1e-3, True), repeat=1),
    )

    def steps_in_openspiel() -> None:
        state = theirs.new_initial_state()
        for _ in range(20_000):
            state = theirs.new_initial_state() if state.is_terminal() else state
            while state.is_chance_node():
                state.apply_action(random.choice(state.chance_outcomes())[0])
            if not state.is_terminal():
                state.observation_tensor(0)
                state.apply_actions([random.randrange(5), random.randrange(5)])

    ours = seconds(lambda: tz.collect("soccer", 20_000)) / len(tz.collect("soccer", 20_000))
    report("A soccer step with its observation", "pyspiel", ours, seconds(steps_in_openspiel, repeat=3) / 20_000)


def main(parts: tuple[str, ...] = ("networks", "estimators", "matrix_games", "soccer")) -> None:
    header("Work", "Peer", "Ours", "Theirs", "Times as fast")
    with one_thread():
        for part in parts:
            globals()[part]()


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
