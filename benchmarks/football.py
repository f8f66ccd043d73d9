"""A season of Wyscout events, as a flat table: values against expected threat, the trained policy, time and memory."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import tyro
from common import Trials, cost, header, measured, row, spread, train
from tyro.conf import Positional

import torchtzmg as tz
from torchtzmg.data.sample import sum_to_go

GAMMA, CELLS, HELD_OUT = 0.98, (16, 12), 0.2


def split(logs: pl.DataFrame, share: float, seed: int) -> list[pl.DataFrame]:
    matches = logs["match"].unique().sort().shuffle(seed)
    held_out = pl.col("match").is_in(matches.head(round(share * len(matches))).implode())
    return [logs.filter(~held_out), logs.filter(held_out)]


def arrays(logs: pl.DataFrame) -> tuple[np.ndarray, ...]:
    """Each row's cell, its side, its reward to that side, and whether play goes on."""
    x, y = ((logs[f"obs_{axis}"].to_numpy() * n // 100).clip(0, n - 1) for axis, n in zip("xy", CELLS, strict=True))
    side = 3 - 2 * logs["player"].to_numpy()
    return (x * CELLS[1] + y).astype(int), side, side * logs["reward"].to_numpy(), logs["terminated"].to_numpy() == 0


def cell_values(logs: pl.DataFrame, turnovers: bool) -> np.ndarray:
    """A Markov chain on the cells. Without turnovers, a lost ball is worth 0: that is Singh's expected threat."""
    (cell, side, reward, goes_on), count = arrays(logs), int(np.prod(CELLS))
    keeps, moves = side * np.roll(side, -1), np.zeros((count, count))
    carried = GAMMA * keeps if turnovers else (keeps > 0) & (logs["action"] != "shot").to_numpy()
    np.add.at(moves, (cell, np.roll(cell, -1)), carried * goes_on)
    paid = np.bincount(cell, reward if turnovers else reward > 0, count)
    return np.linalg.solve(np.diag(np.bincount(cell, minlength=count).clip(1)) - moves, paid)


def explained(logs: pl.DataFrame, seed: int) -> list[float]:
    """In percent of the variance of held-out returns to player 1."""
    fitted, held_out = split(logs, HELD_OUT, seed)
    cell, side, reward, goes_on = arrays(held_out)
    returns = sum_to_go(1.0 * side * reward, GAMMA * goes_on)
    ours = tz.explain(fitted, "logged", held_out, gamma=GAMMA, seed=seed, progress=False)["value"].fill_null(0)
    values = side * cell_values(fitted, False)[cell], side * cell_values(fitted, True)[cell], ours.to_numpy()
    return [100 * (1 - np.var(returns - own) / returns.var()) for own in values]


def policy_at(profile: tz.Profile, states: pl.DataFrame) -> np.ndarray:
    return sum(
        own * (states["player"] == seat).to_numpy()[:, None] for seat, own in enumerate(profile.probs(states), 1)
    )


def distance(first: np.ndarray, second: np.ndarray) -> str:
    return f"{np.abs(first - second).sum(1).mean() / 2:.3f}"


@dataclass(frozen=True, kw_only=True)
class Football(Trials):
    season: Positional[Path]
    parts: tuple[str, ...] = ("commands", "values")
    splits: int = 5

    def run(self) -> None:
        logs = tz.import_football(self.season)
        print(f"{logs.height:,} decisions and {logs['reward'].abs().sum():,} goals")
        if "commands" in self.parts:
            with tempfile.TemporaryDirectory() as folder:
                self.commands(logs, Path(folder))
        if "values" in self.parts:
            found = np.array(self.each(lambda seed: explained(logs, seed), self.seeds(self.splits)))
            header("Split", "Expected threat", "The 16x12 chain", "explain")
            for seed, shares in zip(self.seeds(self.splits), found, strict=True):
                row(seed, *(f"{share:.2f}" for share in shares))
            print("Lead over the chain:", spread(found[:, 2] - found[:, 1]))

    def commands(self, logs: pl.DataFrame, folder: Path) -> None:
        logs.write_parquet(folder / "logs.parquet")
        audit = ["--profile", "logged", "--by", "team", "--by", "player_id"]
        commands = {"train": ["--out", "run"], "evaluate": ["--profile", "logged"], "exploit": audit}
        header("Command", "Cost")
        for name, flags in (commands | {"explain": [*audit, "--out", "values.parquet"]}).items():
            row(
                name, cost(*measured(folder, name, "logs.parquet", "--gamma", GAMMA, "--seed", self.first_seed, *flags))
            )
        whole, states = tz.load_profile(folder / "run"), logs.filter(obs_restart="open").sample(50_000, seed=0)
        halves = self.each(lambda own: policy_at(train(own, GAMMA).profile, states), split(logs, 0.5, self.first_seed))
        policy, moved = policy_at(whole, states), (states.with_columns(pl.col(f"obs_{axis}") + 2) for axis in "xy")
        metres = np.hypot((100 - states["obs_x"]) * 1.05, (states["obs_y"] - 50) * 0.68).to_numpy()
        far, shot = (metres >= 25) & (metres <= 35), whole.actions[0].index("shot")
        header("Two units apart, along / across", "Between halves", "Shots from 25 to 35 m", "The players'")
        shares = policy[far, shot].mean(), (states["action"] == "shot").to_numpy()[far].mean()
        nearby = " / ".join(distance(policy, policy_at(whole, own)) for own in moved)
        row(nearby, distance(*halves), *(f"{share:.1%}" for share in shares))


if __name__ == "__main__":
    tyro.cli(Football, description=__doc__).run()
