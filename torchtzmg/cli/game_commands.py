"""Commands that need a game's rules."""

import json
import shutil
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from tyro.conf import Positional

import torchtzmg as tz
from torchtzmg.cli.options import PrintsJson, Repeated, TakesPolicyNetwork, opened, opened_each, print_fields
from torchtzmg.errors import InputError


@dataclass(frozen=True, kw_only=True)
class NamesGame(TakesPolicyNetwork):
    game: Positional[str]
    """soccer, soccer(rows=6,columns=7), rbrps1, rbrps2, matrix([[2,-1],[-1,1]]), an OpenSpiel game, module:function."""
    seed: int = 0
    """Fixes every draw."""


@dataclass(frozen=True, kw_only=True)
class Discounts:
    gamma: float | None = None
    """The discount. Default: the run's, else the game's."""
    horizon: int | None = None
    """Stop after this many steps."""


@dataclass(frozen=True, kw_only=True)
class Collect(Discounts, NamesGame):
    """Play a game and write its logs."""

    episodes: int
    """How many games."""
    out: str
    """The logs to write: .csv, .tsv, .parquet, .jsonl or .npz."""
    profile: str = "uniform"
    """A run folder, a profile table, uniform or equilibrium."""
    overwrite: bool = False
    """Replace --out if it exists."""

    def run(self) -> None:
        from torchtzmg.data.writing import check_table_path

        check_table_path(Path(self.out).expanduser(), self.overwrite)
        profile = opened(self.profile, self.policy_network)
        logs = tz.collect(self.game, self.episodes, profile, seed=self.seed, gamma=self.gamma, horizon=self.horizon)
        logs.save(self.out, self.overwrite)
        print(f"{self.out}: {logs.n_episodes:,} episodes, {len(logs):,} transitions")


@dataclass(frozen=True, kw_only=True)
class Score(PrintsJson, Discounts, NamesGame):
    """Work out a profile's exact value, exploitability and win rates."""

    profile: str
    """A run folder, a profile table, uniform or equilibrium."""
    trained_response: bool = False
    """For games without tables: train best responses in the simulator, and report what they earn."""
    search: bool = False
    """For OpenSpiel's turn-taking games that are too large: report what tree search earns against each player."""

    def run(self) -> None:
        profile = opened(self.profile, self.policy_network)
        if self.search and (self.trained_response or self.horizon):
            raise InputError("--search goes with neither --trained-response nor --horizon.")
        if self.search:
            found = tz.searched_score(self.game, profile, gamma=self.gamma, seed=self.seed)
        elif self.trained_response:
            found = tz.trained_score(self.game, profile, gamma=self.gamma, horizon=self.horizon, seed=self.seed)
        else:
            found = tz.score(self.game, profile, gamma=self.gamma, horizon=self.horizon)
        print_fields(asdict(found), self.json)


@dataclass(frozen=True, kw_only=True)
class Tournament(PrintsJson, NamesGame):
    """Play every profile against every other, and print win rates with their errors."""

    profiles: Positional[tuple[str, ...]] = ()
    """Run folders, profile tables, uniform or equilibrium."""
    profile: Repeated = ()
    """Another way to name them, one at a time."""
    games: int = 10_000
    """For each pairing."""

    def run(self) -> None:
        found = tz.tournament(
            self.game, opened_each(self.profiles + self.profile, self.policy_network), self.games, self.seed
        )
        print(json.dumps(found.to_json()) if self.json else found)


@dataclass(frozen=True, kw_only=True)
class Demo:
    """Collect soccer games, train on the logs and score the result."""

    episodes: int = 1000
    """How many games to log."""
    out: str | None = None
    """The run folder. Default: a new one under runs/."""
    seed: int = 0
    """Fixes every draw."""

    def run(self) -> None:
        from torchtzmg.tracking.run_folder import unused_folder

        players = tz.blend("soccer", "equilibrium", "uniform", (0.3, 0.5))
        logs = tz.collect("soccer", self.episodes, players, seed=self.seed)
        run = tz.train(logs, out=self.out or unused_folder("demo"), game="soccer", seed=self.seed)
        logs.save(run.path / "logs.csv")
        print(f"Logged {logs.n_episodes:,} soccer games in {run.path / 'logs.csv'}, and trained on those alone.")
        print(f"Exact exploitability of the logged players: {tz.score('soccer', players).exploitability:.3f}")
        print(f"Exact exploitability of the trained policies: {run.final['exact/exploitability']:.3f}")
        # The script beside this Python works whether or not its virtual environment is active.
        tensorboard = "tensorboard" if shutil.which("tensorboard") else Path(sys.executable).with_name("tensorboard")
        print(f"See the training curves with: {tensorboard} --logdir {run.path}")
