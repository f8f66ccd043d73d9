"""The default against cloning on thin and narrow logs, and how often printed bounds hold."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import tyro
from boards import board, players
from common import Trials, header, row, train
from views import logged_players, rules

import torchtzmg as tz

BOARDS = ("tic_tac_toe", "connect_four(rows=3,columns=4,x_in_row=3)", "nim(pile_sizes=1;3;5)")
GAMES = ("soccer", "dribble", "rbrps2", "pursuit", "random", "oshi_zumo(coins=10,size=2,min_bid=1)", *BOARDS)
THIN = 300


def setting(name: str, narrow: bool) -> tuple:
    if name in BOARDS:
        return board(name), players(name, 0.9 if narrow else 0.5)
    return rules(name), logged_players(name, (0.9, 0.9) if narrow else (0.3, 0.5))


def beside_clone(name: str, narrow: bool, games: int, seed: int) -> list[float]:
    game, logging = setting(name, narrow)
    logs = tz.collect(game, games, logging, seed=seed)
    runs = (train(logs, game.gamma, seed=seed, method=method) for method in ("minimax", "clone"))
    return [tz.score(game, run).exploitability for run in runs]


def bounds_held(name: str, seed: int) -> list[bool]:
    """For a bi-level run on thin logs: its own bound, and what `exploit` says of it from as many others."""
    game, logging = setting(name, narrow=False)
    logs, others = tz.collect(game, 2 * THIN, logging, seed=seed).split(0.5)
    run = train(logs, game.gamma, seed=seed, method="bilevel")
    truth, found = tz.score(game, run).exploitability, tz.exploitability(others, run, seed=seed, progress=False)["drl"]
    spans = (
        (0, run.final["bound/exploitability"]),
        (found.worst_case_low, found.worst_case_high),
        (found.low, found.high),
    )
    *held, covered = (low - 1e-6 <= truth <= high + 1e-6 for low, high in spans)
    return [*held, covered or not found.reliable, not found.reliable]


@dataclass(frozen=True, kw_only=True)
class Safety(Trials):
    parts: tuple[str, ...] = ("cloning", "bounds")
    games: tuple[str, ...] = GAMES
    kinds: tuple[str, ...] = ("soccer", "tic_tac_toe", "dribble")
    sizes: tuple[int, ...] = (100, 1000, 4000)
    trials: int = 2
    bound_trials: int = 20

    def run(self) -> None:
        if "cloning" in self.parts:
            header("Game", *(f"{width} {games:,}" for width, games in product(("Wide", "Narrow"), self.sizes)))
            for name in self.games:
                cases = product([name], (False, True), self.sizes, self.seeds(self.trials))
                found = np.reshape(self.each(lambda case: beside_clone(*case), cases), (-1, self.trials, 2))
                row(name, *(f"{ours:.2f} / {clone:.2f}" for ours, clone in found.mean(1)))
        if "bounds" in self.parts:
            header("Game", "Bi-level bound", "Worst-case range", "Interval held or marked", "Marked")
            for name in self.kinds:
                found = self.each(lambda seed, name=name: bounds_held(name, seed), self.seeds(self.bound_trials))
                row(name, *(f"{count}/{self.bound_trials}" for count in np.sum(found, axis=0)))


if __name__ == "__main__":
    tyro.cli(Safety, description=__doc__).run()
