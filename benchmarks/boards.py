"""Board games' logged players, who choose a perfect move some of the time and otherwise any legal one."""

from dataclasses import replace
from functools import cache

import numpy as np

import torchtzmg as tz
from torchtzmg.data.schema import Feature
from torchtzmg.data.states import uniform_over
from torchtzmg.envs import Game
from torchtzmg.exact.tables import action_values
from torchtzmg.policies.profile_tables import TableProfile
from torchtzmg.policies.profiles import CallableProfile


@cache
def board(name: str) -> Game:
    game = tz.make_game(name)
    game.quick_to_tabulate = True  # exact scores need the tables anyway
    return game


@cache
def players(name: str, perfect_share: float = 0.5) -> tz.Profile:
    states, table = board(name).tabulated.table(1.0)
    solved = table.equilibrium()
    values = [np.where(states.legal[p], action_values(table.q(solved), solved[1 - p], p), -np.inf) for p in (0, 1)]
    perfect = uniform_over(tuple(own > own.max(1, keepdims=True) - 1e-9 for own in values))
    mixed = (
        perfect_share * best + (1 - perfect_share) * own for best, own in zip(perfect, states.uniform(), strict=True)
    )
    return TableProfile(states, tuple(mixed))


def cells(planes: np.ndarray) -> np.ndarray:
    return planes.reshape(len(planes), 3, -1).argmax(1).astype(float)


def with_cells(logs: tz.Logs) -> tz.Logs:
    """With a column of 0, 1 and 2 for each cell, in place of three planes."""
    features = tuple(Feature(f"obs_cell_{index}") for index in range(logs.obs.shape[1] // 3))
    unknown = np.full((logs.n_episodes, len(features)), np.nan)
    return replace(logs, schema=replace(logs.schema, features=features), obs=cells(logs.obs), last_obs=unknown)


def on_planes(name: str, profile: tz.Profile) -> tz.Profile:
    return CallableProfile(board(name).schema, lambda obs, legal: profile.probs(cells(obs), legal))
