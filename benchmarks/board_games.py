"""Turn-taking games, logged by players who choose a perfect move half the time and otherwise any legal one."""

from dataclasses import dataclass

import numpy as np
import tyro
from common import Trials, header, row, spread, train

import torchtzmg as tz
from torchtzmg.data.states import uniform_over
from torchtzmg.envs import Game
from torchtzmg.exact.tables import action_values
from torchtzmg.policies.profile_tables import TableProfile

OTHERS = [
    "connect_four(rows=3,columns=4,x_in_row=3)",
    "nim(pile_sizes=1;3;5)",
    "hex(board_size=3)",
    "misere(game=tic_tac_toe())",
]
CASES = {f"tic_tac_toe, {games:,}": ("tic_tac_toe", games) for games in (1000, 4000, 20_000)}
CASES |= {f"{name}, 4,000": (name, 4000) for name in OTHERS}


def half_perfect(name: str) -> tuple[tz.Profile, Game]:
    game = tz.make_game(name)
    states, table = game.tabulated.table(game.gamma)
    solved = table.equilibrium()
    values = [np.where(states.legal[p], action_values(table.q(solved), solved[1 - p], p), -np.inf) for p in (0, 1)]
    perfect = uniform_over(tuple(own > own.max(1, keepdims=True) - 1e-9 for own in values))
    mixed = tuple((best + any_move) / 2 for best, any_move in zip(perfect, states.uniform(), strict=True))
    return TableProfile(states, mixed), game


@dataclass(frozen=True, kw_only=True)
class BoardGames(Trials):
    cases: tuple[str, ...] = tuple(CASES)
    trials: int = 5

    def run(self) -> None:
        header("Logs", "The logged players", "Their clone", "Default")
        for case in self.cases:
            found = self.each(lambda seed, case=case: trial(*CASES[case], seed), self.seeds(self.trials))
            row(case, *map(spread, np.transpose(found)))


def trial(name: str, games: int, seed: int) -> list[float]:
    players, game = half_perfect(name)
    logs = tz.collect(game, games, players, seed=seed)
    runs = [train(logs, game.gamma, seed=seed, method=method) for method in ("clone", "minimax")]
    return [tz.score(game, profile).exploitability for profile in (players, *runs)]


if __name__ == "__main__":
    tyro.cli(BoardGames, description=__doc__).run()
