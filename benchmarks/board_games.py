"""Games played in turns: small ones by exact exploitability, and Connect Four against the logged players' clone."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import tyro
from boards import board, on_planes, players, with_cells
from common import Trials, cost, header, measured, row, spread, train

import torchtzmg as tz
from torchtzmg.data.schema import grid_names
from torchtzmg.online.searched_response import search_bot

OTHERS = [
    "connect_four(rows=3,columns=4,x_in_row=3)",
    "nim(pile_sizes=1;3;5)",
    "hex(board_size=3)",
    "misere(game=tic_tac_toe())",
]
CASES = {f"tic_tac_toe, {games:,}": ("tic_tac_toe", games, False) for games in (1000, 4000, 20_000)}
CASES |= {"tic_tac_toe, 20,000, as cells": ("tic_tac_toe", 20_000, True)}
CASES |= {f"{name}, 4,000": (name, 4000, False) for name in OTHERS}
WEAK_SIMULATIONS = 10


@dataclass(frozen=True, kw_only=True)
class BoardGames(Trials):
    parts: tuple[str, ...] = ("small", "connect-four")
    cases: tuple[str, ...] = tuple(CASES)
    trials: int = 5

    def run(self) -> None:
        if "small" in self.parts:
            header("Logs", "The logged players", "Their clone", "Default")
            for case in self.cases:
                found = self.each(lambda seed, case=case: trial(*CASES[case], seed), self.seeds(self.trials))
                row(case, *map(spread, np.transpose(found)))
        if "connect-four" in self.parts:
            connect_four(self.first_seed)


def trial(name: str, games: int, as_cells: bool, seed: int) -> list[float]:
    logs = tz.collect(board(name), games, players(name), seed=seed)
    runs = [train(with_cells(logs) if as_cells else logs, 1, seed=seed, method=own) for own in ("clone", "minimax")]
    profiles = [on_planes(name, run.profile) if as_cells else run for run in runs]
    return [tz.score(board(name), profile).exploitability for profile in (players(name), *profiles)]


def connect_four(seed: int) -> None:
    game, rows, boards = tz.make_game("connect_four"), [], []
    bot = search_bot(game, WEAK_SIMULATIONS, seed)
    for episode in range(20_000):
        state = game.game.new_initial_state()
        while not state.is_terminal():
            boards.append(np.array(state.observation_tensor(0), np.int8))
            move = episode, state.current_player() + 1, (action := bot.step(state)), state.legal_actions()
            state.apply_action(action)
            rows.append((*move, state.returns()[0], state.is_terminal()))
    logs = pl.DataFrame(rows, ["episode", "player", "action", "legal", "reward", "terminated"], orient="row")
    logs = logs.hstack(pl.DataFrame(np.array(boards), grid_names(game.schema.shape)))
    with tempfile.TemporaryDirectory() as folder:
        logs.write_parquet(Path(folder, "logs.parquet"))
        training = measured(folder, "train", "logs.parquet", "--gamma", 1, "--seed", seed, "--out", "run")
        profiles = {"default": Path(folder, "run"), "clone": train(logs, 1, seed=seed, method="clone")}
        found = tz.tournament(game, profiles, 1000, seed)
    won, lost = found.win_rate[0, 1] + found.loss_rate[1, 0], found.loss_rate[0, 1] + found.win_rate[1, 0]
    header("Decided games won against the clone", "Training")
    row(f"{won / (won + lost):.1%}", cost(*training))


if __name__ == "__main__":
    tyro.cli(BoardGames, description=__doc__).run()
