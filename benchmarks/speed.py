"""Our time beside each peer's, on one thread. Run it on an otherwise idle machine."""

import tempfile
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
import tyro
from agreement import given_nuisances
from common import header, row, train
from peer import run_peer, transitions
from scipy import sparse
from scipy.optimize import linprog

import torchtzmg as tz
from torchtzmg.config import FitConfig
from torchtzmg.data.preparing import make_sample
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
    arrays = transitions(logs, logs.actions @ [5, 1])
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
        profile.export(f"{folder}/policy.onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session, one = onnxruntime.InferenceSession(f"{folder}/policy.onnx", options), {"obs": logs.obs[:1]}
    ours = seconds(lambda: session.run(["p1", "p2"], one), 1000)
    report("An action from the ONNX file", "d3rlpy's TorchScript", ours, peer[64]["exported action"])


def estimators() -> None:
    nuisances, policies, arrays = given_nuisances(10_000, 50)
    peer = run_peer("scope_rl_tasks", arrays)
    for name in ("is", "dr", "drl"):
        ours = seconds(lambda name=name: score(nuisances.follow(policies), name).scores.mean())
        report(f"{name.upper()}, 10,000 x 50 steps", "SCOPE-RL", ours, peer[name]["seconds"])


def matrix_games() -> None:
    games = np.random.default_rng(1).random((10_000, 5, 5)) + 1

    def highs() -> None:
        for block in np.split(games, 50):
            linprog(
                -np.ones(1000),
                A_ub=sparse.block_diag([sparse.coo_array(block[0]), *block[1:]], format="csr"),
                b_ub=np.ones(1000),
            )

    report(
        "10,000 5x5 matrix games",
        "HiGHS, batched",
        seconds(lambda: solve_matrix_games(games)),
        seconds(highs, repeat=2),
    )


def main(parts: tuple[str, ...] = ("networks", "estimators", "matrix_games")) -> None:
    header("Work", "Peer", "Ours", "Theirs", "Times as fast")
    with one_thread():
        for part in parts:
            globals()[part]()


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
