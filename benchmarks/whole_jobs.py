"""From the same logs of soccer against a fixed opponent: time to reach a policy's value, or an estimate's error."""

import time
from dataclasses import dataclass

import numpy as np
import tyro
from common import Trials, header, row, train
from peer import run_peer, transitions

import torchtzmg as tz
from torchtzmg.networks.building import one_thread

GAMES, EFFORTS = 1000, (0.05, 0.1, 0.25, 0.5, 1.0)


def curves(seed: int, players: tz.Profile) -> dict[str, list[tuple[float, float]]]:
    """For each method at each budget: its seconds, and its policy's exact shortfall or its estimate's error."""
    game = tz.make_game("soccer")
    states, table = game.tabulated.table(game.gamma)
    logs = tz.load_logs(tz.collect(game, GAMES, players, seed=seed).to_frame().drop("action_2", "prob_2"))
    opponent, pure = players.on(states)[1], np.eye(5)
    best = table.best_response(opponent, 0)[0]
    peer = run_peer(
        "d3rlpy_tasks", transitions(logs, logs.actions[:, 0]) | {"states": states.obs}, "job", seed, game.gamma
    )
    target = pure[peer["DoubleDQN"][-1][1]]
    truth, listed = table.value((target, opponent)), states.columns()
    listed |= {f"p1_{label}": own for label, own in zip(logs.schema.actions[0], target.T, strict=True)}
    found = {}
    for name, stages in peer.items():
        misses = [own - truth if name == "FQE" else best - table.value((pure[own], opponent)) for _, own in stages]
        found[name] = list(zip(np.cumsum([seconds for seconds, _ in stages]), misses, strict=True))
    found |= {"train": [], "evaluate": []}
    for effort in EFFORTS:
        began, settings = time.perf_counter(), {"effort": effort, "seed": seed}
        profile = train(logs, game.gamma, **settings).profile
        trained = time.perf_counter()
        estimate = tz.evaluate(logs, listed, "drl", gamma=game.gamma, progress=False, **settings)["drl"].estimate
        found["evaluate"].append((time.perf_counter() - trained, estimate - truth))
        found["train"].append((trained - began, best - table.value((profile.probs(states.obs)[0], opponent))))
    return found


@dataclass(frozen=True, kw_only=True)
class WholeJobs(Trials):
    trials: int = 3

    def run(self) -> None:
        with one_thread(), one_thread():  # the inner one finds no threads to give to tasks
            found = [curves(seed, self.soccer("logging")) for seed in self.seeds(self.trials)]
        points = {name: np.array([own[name] for own in found]) for name in found[0]}
        curve = {name: (own[..., 0].mean(0), np.sqrt((own[..., 1] ** 2).mean(0))) for name, own in points.items()}
        header("Ours", "Peer", "Our least miss", "Theirs", "Our time to the worse of those", "Theirs", "Times as fast")
        for pair in (("train", "DiscreteCQL"), ("train", "DoubleDQN"), ("evaluate", "FQE")):
            least = [curve[name][1].min() for name in pair]
            ours, theirs = (curve[name][0][curve[name][1] <= max(least)].min() for name in pair)
            row(*pair, *(f"{own:.4f}" for own in least), f"{ours:.1f} s", f"{theirs:.1f} s", f"{theirs / ours:.1f}")


if __name__ == "__main__":
    tyro.cli(WholeJobs, description=__doc__).run()
