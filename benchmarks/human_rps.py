"""Training and evaluating on people's rock-paper-scissors against bots (Brockbank & Vul, Cognitive Psychology, 2024).

The table needs obs_last_human, obs_last_bot ("start" in round one), actions, rewards of +1/0/-1 and truncated flags.
"""

from pathlib import Path

import numpy as np
import tyro
from common import header, row, train

import torchtzmg as tz
from torchtzmg.data.schema import Feature, Pair, Schema
from torchtzmg.envs import Game, Step
from torchtzmg.envs.matrix import RPS, biased_rps


class RepeatedRps(Game):
    """Both see the last round. The person may miss a turn, which loses."""

    schema = Schema(
        (Feature("obs_last_human", (*RPS, "none", "start")), Feature("obs_last_bot", (*RPS, "start"))),
        ((*RPS, "none"), RPS),
    )
    bounds = (0.0, 4.0)
    payoffs = np.vstack([biased_rps(), -np.ones(3)])

    def starts(self) -> Pair:
        return np.array([[4.0, 3.0]]), np.ones(1)

    def transition(self, obs: np.ndarray, first: np.ndarray, second: np.ndarray, chance: np.ndarray) -> Step:
        return Step(
            np.column_stack([first, second]).astype(float), self.payoffs[first, second], np.zeros(len(obs), bool)
        )


def habit(favourite: int, repeat: float, bot: list[float]) -> tz.Profile:
    """A person who leans to one move and repeats their last with this probability, against a bot with fixed odds."""

    def policies(obs: np.ndarray) -> tuple[np.ndarray, list[float]]:
        again = obs[:, :1] == np.array([*RPS, "never"])
        leaning = (np.array([1, 1, 1, 0]) + np.eye(4)[favourite]) / 4
        return repeat * again + (1 - repeat * again.any(1, keepdims=True)) * leaning, bot

    return tz.blend(RepeatedRps(), policies, "uniform", (1, 1))


def main(table: tyro.conf.Positional[Path], seeds: int = 3) -> None:
    logs, game = tz.load_logs(table), RepeatedRps()
    trained = [tz.score(game, train(logs, 0.9, seed=seed)).exploitability for seed in range(seeds)]
    print("Exact exploitability after training, by seed:", np.round(trained, 4))
    header("Profile", "Exact value", "DRL value", "Exact exploitability", "DRL exploitability")
    for name, profile in {
        "repeating paper, against rock": habit(1, 0.5, [0.6, 0.2, 0.2]),
        "rock, against paper": habit(0, 0, [0.2, 0.5, 0.3]),
    }.items():
        exact = tz.score(game, profile)
        value, gap = (f(logs, profile, "drl", gamma=0.9)["drl"] for f in (tz.evaluate, tz.exploitability))
        shown = [
            f"{e.estimate:.4f} [{e.low:.4f}, {e.high:.4f}]" + ("" if e.reliable else " unreliable")
            for e in (value, gap)
        ]
        row(name, f"{exact.value:.4f}", shown[0], f"{exact.exploitability:.4f}", shown[1])


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
