"""Train convolutional networks on soccer seen as planes.

From the command line the same factory is `--policy-network trainers.custom_networks:convolutional`.
"""

import numpy as np
import tyro
from torch import nn

import torchtzmg as tz


def convolutional(input_shape: tuple[int, ...], n_outputs: int) -> nn.Module:
    channels, rows, columns = input_shape
    return nn.Sequential(
        nn.Conv2d(channels, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(0.05),
        nn.Linear(16 * rows * columns, 64),
        nn.ReLU(),
        nn.Linear(64, n_outputs),
    )


def planes(obs: np.ndarray) -> np.ndarray:
    """`[rows, 4, 4, 5]`: A with the ball, A without, B with, B without."""
    a_row, a_column, b_row, b_column, ball = obs.astype(int).T
    image, rows = np.zeros((len(obs), 4, 4, 5)), np.arange(len(obs))
    image[rows, ball, a_row, a_column] = image[rows, 3 - ball, b_row, b_column] = 1
    return image


def main(quick: bool = False) -> None:
    logs = tz.collect("soccer", 40 if quick else 2000, tz.blend("soccer", "equilibrium", "uniform", (0.3, 0.5)))
    columns = logs.to_frame().select("episode", "action_1", "action_2", "reward", "terminated", "prob_1", "prob_2")
    as_images = columns.to_dict() | {"obs": planes(logs.obs)}
    budget = {"rounds": 2, "effort": 0.05} if quick else {}
    run = tz.train(as_images, gamma=0.9, policy_network=convolutional, **budget)
    exact = tz.score("soccer", lambda obs: run.profile.probs(planes(obs)))
    print(f"{run}\nExact exploitability: {exact.exploitability:.3f}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
