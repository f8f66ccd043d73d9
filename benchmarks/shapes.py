"""Logs of many shapes, each with a way to score a policy exactly."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from views import logged_players, rules

import torchtzmg as tz
from torchtzmg.data.schema import grid_names

_ROWS_PER_FILE, _SCORED_STATES = 100_000, 500


@dataclass(frozen=True)
class Played:
    game: str
    games: int
    weights: tuple[float, float] | None = None

    @property
    def gamma(self) -> float:
        return rules(self.game).gamma

    def write(self, folder: Path, seed: int, share: float) -> None:
        players = logged_players(self.game, self.weights)
        tz.collect(rules(self.game), round(share * self.games), players, seed=seed).save(folder / "logs.parquet")

    def exploitability(self, profile: Any) -> float:
        return tz.score(rules(self.game), profile).exploitability


@dataclass(frozen=True)
class Drifting:
    """The state wanders whatever is played, so a policy's exploitability is that of its stage games."""

    rows: int
    columns: int | tuple[int, ...]
    actions: int
    steps: int = 50
    levels: int | None = None
    gamma: float = 0.9

    def states(self, rng: np.random.Generator, episodes: int) -> np.ndarray:
        shape = (episodes, self.steps, int(np.prod(self.columns)))
        walk = rng.uniform(0, 4, shape)[:, :1] + rng.normal(0, 0.2, shape).cumsum(1)
        folded = np.abs(walk % 4 - 2).reshape(-1, shape[-1]) - 1
        return folded if self.levels is None else np.floor((folded + 1) * self.levels / 2)

    def payoff(self, obs: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        x, y = (obs[..., i] if self.levels is None else 2 * obs[..., i] / self.levels - 1 for i in (0, 1))
        a, b = (2 * np.pi * own / self.actions for own in (first, second))
        return (np.sin(a - b) + np.cos(a - 2 * x) - np.cos(b - 2 * y)) / 3

    def write(self, folder: Path, seed: int, share: float) -> None:
        total = round(share * self.rows)
        names = (
            [f"obs_x{i}" for i in range(self.columns)] if isinstance(self.columns, int) else grid_names(self.columns)
        )
        for start in range(0, total, _ROWS_PER_FILE):
            rng, index = np.random.default_rng([seed, start]), np.arange(start, min(total, start + _ROWS_PER_FILE))
            obs, played = self.states(rng, len(index) // self.steps), rng.integers(self.actions, size=(2, len(index)))
            columns = {"episode": index // self.steps, "action_1": played[0], "action_2": played[1]}
            columns |= {"reward": self.payoff(obs, *played) + rng.normal(0, 0.1, len(index))}
            columns |= {"truncated": (index + 1) % self.steps == 0} | dict(zip(names, obs.T, strict=True))
            pl.DataFrame(columns).write_parquet(folder / f"{start}.parquet")

    def exploitability(self, profile: Any) -> float:
        obs, own = self.states(np.random.default_rng(0), _SCORED_STATES)[:: self.steps], np.arange(self.actions)
        games = self.payoff(obs[:, None, None], own[:, None], own)
        uniform = np.full((len(obs), self.actions), 1 / self.actions)
        first, second = (uniform, uniform) if profile == "uniform" else profile.probs(obs)
        gaps = np.einsum("sij,sj->si", games, second).max(1) - np.einsum("sij,si->sj", games, first).min(1)
        return float(gaps.mean() / (1 - self.gamma))


SHAPES: dict[str, Played | Drifting] = {
    "soccer": Played("soccer", 1000, (0.3, 0.5)),
    "dribble": Played("dribble", 4000, (0.3, 0.5)),
    "40 actions": Drifting(40_000, 4, 40),
    "100 actions": Played("random(states=20,actions=(100,100))", 5000),
    "100,000 ids": Played("random(states=100000,actions=(3,3))", 50_000),
    "100,000 points": Drifting(1_000_000, 5, 5, levels=10),
    "200 columns": Drifting(40_000, 200, 5),
    "images": Drifting(10_000, (3, 16, 16), 5),
    "long games": Drifting(100_000, 4, 5, steps=10_000),
    "streamed": Drifting(10_000_000, 16, 5),
}
