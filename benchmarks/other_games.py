"""Training on OpenSpiel's games, scored by OpenSpiel, and on continuous soccer, scored by trained best responses."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tyro
from common import Trials, header, row, spread, train
from openspiel_scores import GAMES, nash_conv

import torchtzmg as tz
from torchtzmg.policies.profiles import UniformProfile


@dataclass(frozen=True, kw_only=True)
class OtherGames(Trials):
    trials: int = 3
    soccer_games: int = 2000
    parts: tuple[str, ...] = ("openspiel", "continuous")

    def run(self) -> None:
        if "openspiel" in self.parts:
            self.openspiel()
        if "continuous" in self.parts:
            self.continuous()

    def openspiel(self) -> None:
        def trial(name: str, seed: int) -> tuple[float, float]:
            game = tz.make_game(name)
            profile, states = train(tz.collect(game, 20_000, seed=seed), 1.0, seed=seed).profile, game.tabulated.states
            illegal = max(
                (policy * ~legal).max() for policy, legal in zip(profile.on(states), states.legal, strict=True)
            )
            return nash_conv(game, profile), illegal

        header("Game", "Uniform NashConv", "Trained on 20,000 games", "Largest illegal probability")
        for name in GAMES:
            found, illegal = zip(
                *self.each(lambda seed, name=name: trial(name, seed), self.seeds(self.trials)), strict=True
            )
            game = tz.make_game(name)
            row(name, f"{nash_conv(game, UniformProfile(game.schema)):.3f}", spread(found), max(illegal))

    def continuous(self) -> None:
        """The logged players are the grid game's logging profile, at the nearest free cells."""
        grid = self.soccer("logging")

        def logged_players(obs: np.ndarray) -> Any:
            cells = obs.round().clip(0, [3, 4, 3, 4, 1])
            together = (cells[:, :2] == cells[:, 2:4]).all(1)
            cells[together, 3] += np.where(cells[together, 3] < 4, 1, -1)
            return grid.probs(cells)

        def trial(seed: int) -> list[Any]:
            logs = tz.collect("continuous_soccer", self.soccer_games, logged_players, seed=seed)
            return [
                tz.trained_score("continuous_soccer", p, seed=seed)
                for p in (logged_players, train(logs, 0.9, seed=seed))
            ]

        header("Seed", "Player 1 concedes: logged", "learned", "Player 2 concedes: logged", "learned")
        for seed, found in zip(self.seeds(self.trials), self.each(trial, self.seeds(self.trials)), strict=True):
            first = (f"{each.best_response_2:.3f} ± {each.error_2:.3f}" for each in found)
            row(seed, *first, *(f"{each.best_response_1:.3f} ± {each.error_1:.3f}" for each in found))


if __name__ == "__main__":
    tyro.cli(OtherGames, description=__doc__).run()
