"""A game of your own: batched rules give you an env, logs and exact scores.

On the command line it is `envs.own_game:Penalties`.
"""

import numpy as np
import tyro

import torchtzmg as tz
from torchtzmg.data.schema import Feature, Schema
from torchtzmg.envs import Game, Step

SIDES = ("left", "middle", "right")


class Penalties(Game):
    """Three kicks. The kicker (player 1) is weaker to the right, and cannot go down the middle twice running."""

    schema = Schema((Feature("obs_kicks_taken"), Feature("obs_went_middle")), (SIDES, SIDES))
    bounds = (0.0, 3.0)
    gamma = 1.0
    chances = 10
    goals_in_ten = np.array([[4, 9, 9], [8, 1, 8], [7, 7, 3]])

    def starts(self) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros((1, 2)), np.ones(1)

    def legal(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        kicker, keeper = np.ones((2, len(obs), 3), dtype=bool)
        kicker[:, 1] = obs[:, 1] == 0
        return kicker, keeper

    def transition(self, obs: np.ndarray, first: np.ndarray, second: np.ndarray, chance: np.ndarray) -> Step:
        kicks = obs[:, 0] + 1
        return Step(np.column_stack([kicks, first == 1]), 1.0 * (chance < self.goals_in_ten[first, second]), kicks == 3)


def main(quick: bool = False) -> None:
    game = Penalties()
    run = tz.train(tz.collect(game, 200 if quick else 5000), game=game, effort=0.1 if quick else 1.0)
    print(f"Exploitability: {tz.score(game, 'uniform').exploitability:.3f} -> {run.final['exact/exploitability']:.3f}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
