"""Logs as they might really be kept: other views of a game's state, and exact scores for policies that see them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

import torchtzmg as tz
from torchtzmg.data.schema import Feature, Pair
from torchtzmg.data.states import States
from torchtzmg.envs import Game
from torchtzmg.exact.tables import Views

View = Callable[[np.ndarray, np.random.Generator], np.ndarray]
DRAWS = 8  # of the noise at each state of a grid game; a continuous game brings its own


def views(seed: int) -> dict[str, View]:
    fixed = np.random.default_rng([seed, 1])
    rotation, ids = np.linalg.qr(fixed.normal(size=(5, 5)))[0], fixed.permutation(20)

    def with_columns(more: Callable[[np.random.Generator, int], np.ndarray]) -> View:
        return lambda obs, rng: np.column_stack([obs, more(rng, len(obs))])

    return {
        "plain": lambda obs, rng: obs,
        "a column of noise": with_columns(lambda rng, n: rng.normal(size=n)),
        "eight columns of noise": with_columns(lambda rng, n: rng.normal(size=(n, 8))),
        "three random codes": with_columns(lambda rng, n: rng.integers(10, size=(n, 3))),
        "a timestamp": with_columns(lambda rng, n: 1.7e9 + rng.exponential(86_400 / n, n).cumsum()),
        "sd 0.002 on the coordinates": lambda obs, rng: obs + rng.normal(0, 0.002, obs.shape) * [1, 1, 1, 1, 0],
        "±0.3 on all columns": lambda obs, rng: obs + rng.uniform(-0.3, 0.3, obs.shape),
        "sd 0.17 on all columns": lambda obs, rng: obs + rng.normal(0, 0.17, obs.shape),
        "rotated": lambda obs, rng: obs @ rotation,
        "shuffled ids for squares": lambda obs, rng: np.column_stack(
            [ids[(obs[:, 0:4:2] * 5 + obs[:, 1:4:2]).astype(int)], obs[:, 4]]
        ),
    }


@cache
def rules(name: str) -> Game:
    return tz.make_game(name)


@cache
def logged_players(name: str, weights: tuple[float, float] | None) -> tz.Profile | str:
    return "uniform" if weights is None else tz.blend(rules(name), "equilibrium", "uniform", weights)


@cache
def exact_exploitability(name: str, weights: tuple[float, float]) -> float:
    return tz.score(rules(name), logged_players(name, weights)).exploitability


@dataclass(frozen=True)
class Case:
    game: str
    games: int
    view: str = "plain"
    reward_noise: float = 0.0
    weights: tuple[float, float] | None = (0.3, 0.5)  # of the equilibrium in the logged play; None for uniform play

    def logs(self, seed: int) -> tz.Logs:
        logs, rng = (
            tz.collect(rules(self.game), self.games, logged_players(self.game, self.weights), seed=seed),
            np.random.default_rng([seed, 2]),
        )
        logs = replace(logs, reward=logs.reward + rng.normal(0, self.reward_noise, len(logs)))
        if self.view == "plain":
            return logs
        # Each episode's final state follows its rows, so that a timestamp runs through both.
        places = logs.last_rows + 1 + np.arange(logs.n_episodes)
        seen = views(seed)[self.view](
            np.insert(logs.obs, logs.last_rows + 1, np.nan_to_num(logs.last_obs), axis=0), rng
        )
        schema = replace(logs.schema, features=tuple(Feature(f"obs_c{index}") for index in range(seen.shape[1])))
        last = np.where(logs.terminated[:, None], np.nan, seen[places])
        return replace(logs, schema=schema, obs=np.delete(seen, places, axis=0), last_obs=last)

    def exploitability(self, logs: tz.Logs, policies: Callable[[States], Pair], seed: int) -> float:
        """Both players see the noise, so a best response may use it."""
        game, rng = rules(self.game), np.random.default_rng([seed, 3])
        states, table = game.tabulated.table(game.gamma)
        shown = game.views(states)
        shown *= DRAWS if len(shown) == 1 and self.view != "plain" else 1
        obs = np.vstack([views(seed)[self.view](each.obs, rng) for each in shown])
        masks = logs.legal and tuple(np.tile(mask, (len(shown), 1)) for mask in states.legal)
        first, second = policies(States(logs.schema, obs, masks))
        table = replace(table, views=Views(np.arange(len(obs)) % len(states), np.ones(len(obs))))
        return table.best_response(second, 0, 1e-5)[0] + table.best_response(first, 1, 1e-5)[0]
