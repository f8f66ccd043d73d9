"""Small logs and networks that several test files use."""

import numpy as np
import polars as pl
from torch import nn

import torchtzmg as tz

SKEWED = "matrix([[2,-1],[-1,1]])"  # both players play (0.4, 0.6), and the value is 0.2
SMALL = "random(states=5,actions=(2,3),branching=2,seed=3)"
QUICK = {"progress": False, "effort": 0.2, "rounds": 4}


def chain(rewards, episodes=40, states=None, ends="terminated", **extra):
    """Episodes that all get these rewards, each player having one action."""
    steps = len(rewards)
    last = np.tile(np.arange(steps) == steps - 1, episodes)
    columns = {
        "episode": np.repeat(np.arange(episodes), steps),
        "action_1": np.zeros(steps * episodes, dtype=int),
        "action_2": np.zeros(steps * episodes, dtype=int),
        "reward": np.tile(np.array(rewards, dtype=float), episodes),
        "terminated": last & (ends == "terminated"),
        "truncated": last & (ends == "truncated"),
        "prob_1": np.ones(steps * episodes),
        "prob_2": np.ones(steps * episodes),
    }
    if states is not None:
        columns["obs_s"] = np.tile(states, episodes)
    return columns | {name: np.tile(values, episodes) for name, values in extra.items()}


def one_step(**columns):
    """A frame in which each row is a whole game."""
    count = len(columns["reward"])
    return pl.DataFrame({"episode": np.arange(count), **columns, "terminated": np.ones(count, dtype=int)})


def naming_game(count=400, seed=0):
    """Player 1 earns 1 for naming the side, and player 2 takes 0.5 for naming player 1's move."""
    side, first, second = np.random.default_rng(seed).integers(2, size=(3, count))
    return one_step(obs_side=side, action_1=first, action_2=second, reward=(first == side) - 0.5 * (first == second))


def train(logs, gamma=0.9, out=None, **settings):
    return tz.train(logs, gamma, out, **(QUICK | settings))


def noisy_network(shape, outputs):
    width = int(np.prod(shape))
    return nn.Sequential(
        nn.Flatten(), nn.Linear(width, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, outputs)
    )


def plain_network(shape, outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), 32), nn.ReLU(), nn.Linear(32, outputs))
