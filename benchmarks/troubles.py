"""Logs with a known value and one kind of trouble each. The tests draw on them too."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

import torchtzmg as tz

GAMMA, ENDING = 0.9, 0.1


@dataclass(frozen=True)
class Trial:
    frame: pl.DataFrame
    truth: float
    profile: Any = "uniform"
    options: dict[str, Any] = field(default_factory=dict)

    def results(self, *estimators: str, **settings: Any) -> Any:
        logs = tz.load_logs(self.frame, **self.options)
        return tz.evaluate(logs, self.profile, estimators, gamma=GAMMA, **settings)


def one_step(**columns: Any) -> pl.DataFrame:
    count = len(columns["reward"])
    return pl.DataFrame({"episode": np.arange(count), **columns, "terminated": np.ones(count, dtype=bool)})


def chosen(rng: np.random.Generator, chance_of_1: np.ndarray) -> dict[str, np.ndarray]:
    action = 1 * (rng.random(len(chance_of_1)) < chance_of_1)
    return {"action_1": action, "prob_1": np.where(action, chance_of_1, 1 - chance_of_1)}


def walks(rng: np.random.Generator, lengths: np.ndarray, ended: np.ndarray, continuous: bool = False) -> pl.DataFrame:
    """An action earns 1 with chance 0.8 if it names the state's side, else 0.2, and the next side is a coin toss."""
    rows, episode = lengths.sum(), np.repeat(np.arange(len(lengths)), lengths)
    x = rng.uniform(-1, 1, rows) if continuous else rng.choice([-1.0, 1.0], rows)
    play, last = chosen(rng, np.where(x > 0, 0.7, 0.4)), np.isin(np.arange(rows), lengths.cumsum() - 1)
    reward = 1.0 * (rng.random(rows) < np.where(play["action_1"] == (x > 0), 0.8, 0.2))
    flags = {"terminated": last & ended[episode], "truncated": last & ~ended[episode]}
    return pl.DataFrame({"episode": episode, "obs_x": x, **play, "reward": reward, **flags})


def clean(rng: np.random.Generator, continuous: bool = False, games: int = 400) -> Trial:
    frame = walks(rng, rng.geometric(ENDING, games), np.ones(games, dtype=bool), continuous)
    return Trial(frame, 0.5 / (1 - GAMMA * (1 - ENDING)))


def cut_at_random(rng: np.random.Generator, continuous: bool = False) -> Trial:
    ends_at, cut_at = rng.geometric(ENDING, 800), rng.geometric(0.25, 800)
    frame = walks(rng, np.minimum(ends_at, cut_at), ends_at <= cut_at, continuous)
    return Trial(frame, 0.5 / (1 - GAMMA * (1 - ENDING)))


def one_long_match(rng: np.random.Generator) -> Trial:
    return Trial(walks(rng, np.array([4000]), np.array([False])), 0.5 / (1 - GAMMA))


def shifted(rng: np.random.Generator) -> Trial:
    frame = walks(rng, np.full(200, 20), np.zeros(200, dtype=bool))
    return Trial(frame.with_columns(pl.col("reward") + 1000), 1000.5 / (1 - GAMMA))


def repeated(rng: np.random.Generator) -> Trial:
    frame = walks(rng, np.full(100, 30), np.zeros(100, dtype=bool))
    return Trial(pl.concat([frame, frame.with_columns(pl.col("episode") + 100)]), 0.5 / (1 - GAMMA))


def deterministic(rng: np.random.Generator, logged: bool = True) -> Trial:
    """The move that the logger never makes is the one that pays."""
    x = rng.uniform(-1, 1, 900)
    frame = one_step(obs_x=x, action_1=1 * (x > 0), reward=rng.normal(0, 0.1, 900))
    return Trial(frame.with_columns(prob_1=1.0) if logged else frame, 0.5)


def placeholder(rng: np.random.Generator) -> Trial:
    x, paid = rng.uniform(-1, 1, 900), rng.random(900) < 0.85
    frame = one_step(obs_x=x, action_1=1 * ((x > 0) == paid), reward=paid + rng.normal(0, 0.3, 900))
    return Trial(frame.with_columns(prob_1=0.5), 0.5)


def drifting(rng: np.random.Generator, logged: bool = True) -> Trial:
    """Wins get rarer as the player turns to action 0, which is always the better by 0.1."""
    time = np.linspace(0, 1, 3000)
    play = chosen(rng, 0.9 - 0.8 * time)
    won = rng.random(3000) < 0.7 - 0.5 * time + 0.1 * (play["action_1"] == 0)
    frame = one_step(**play, reward=1.0 * won)
    return Trial(frame if logged else frame.drop("prob_1"), 0.55, lambda obs: [1.0, 0.0])


def pooled(rng: np.random.Generator) -> Trial:
    """The same, from many loggers in no order."""
    trial = drifting(rng)
    return replace(trial, frame=trial.frame.with_columns(episode=rng.permutation(trial.frame.height)))


def heavy_tailed(rng: np.random.Generator, sigma: float) -> Trial:
    return Trial(one_step(**chosen(rng, np.full(500, 0.5)), reward=rng.lognormal(0, sigma, 500)), np.exp(sigma**2 / 2))


def players(rng: np.random.Generator, grouped: bool = True) -> Trial:
    """20 players of 100 games, each with a skill of their own."""
    who = np.repeat(np.arange(20), 100)
    frame = one_step(
        player=who, **chosen(rng, np.full(2000, 0.5)), reward=rng.normal(0, 0.4, 20)[who] + rng.normal(size=2000)
    )
    return Trial(frame, 0.0, options={"group": "player"} if grouped else {})


def subsampled(rng: np.random.Generator, continuous: bool = False) -> Trial:
    """A tenth of the games without a reward are kept."""
    x = rng.uniform(-1, 1, 6000) if continuous else rng.choice([-1.0, 1.0], 6000)
    play = chosen(rng, np.where(x > 0, 0.7, 0.4))
    reward = 1.0 * (rng.random(6000) < np.where(play["action_1"] == (x > 0), 0.15, 0.05))
    frame = one_step(obs_x=x, **play, reward=reward, stands_for=np.where(reward, 1, 10))
    return Trial(frame.filter((reward > 0) | (rng.random(6000) < 0.1)), 0.1, options={"weight": "stands_for"})


Maker = Callable[[np.random.Generator], Trial]
CLEAN: dict[str, Maker] = {
    "Clean, states that recur": clean,
    "Clean, without probabilities": lambda rng: replace(trial := clean(rng), frame=trial.frame.drop("prob_1")),
    "Clean, continuous states": lambda rng: clean(rng, continuous=True, games=150),
    "Clean, skewed rewards (lognormal, 0.5)": lambda rng: heavy_tailed(rng, 0.5),
}
TROUBLES: dict[str, Maker] = {
    "Cut off at random": cut_at_random,
    "Cut off at random, continuous states": lambda rng: cut_at_random(rng, continuous=True),
    "A deterministic logger, continuous states": deterministic,
    "Pooled loggers": pooled,
    "A drifting logger": drifting,
    "A drifting logger, without probabilities": lambda rng: drifting(rng, logged=False),
    "Placeholder probabilities, continuous states": placeholder,
    "Heavy tails (lognormal, 1.5)": lambda rng: heavy_tailed(rng, 1.5),
    "Heavy tails (lognormal, 2.5)": lambda rng: heavy_tailed(rng, 2.5),
    "Rewards shifted by 1,000": shifted,
    "Every game included twice": repeated,
    "One long match": one_long_match,
    "20 players, with `--group`": players,
    "Subsampled, with `--weight`": subsampled,
}
