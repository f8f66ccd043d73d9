"""Every profile's player 1 against every profile's player 2."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from torchtzmg.envs.game import Game
from torchtzmg.envs.play import play
from torchtzmg.policies.profiles import BlendedProfile, Profile


@dataclass(frozen=True, repr=False)
class Tournament:
    """Tables of `[player 1's profile, player 2's profile]`. A game that is drawn or cut off is won by neither."""

    names: list[str]
    win_rate: np.ndarray
    loss_rate: np.ndarray
    error: np.ndarray  # the win rate's standard error

    def to_json(self) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in vars(self).items()}

    def __repr__(self) -> str:
        width = max(14, *map(len, self.names)) + 2
        lines = [
            "Player 1 (rows) wins, in percent (standard error)",
            "".join(n.rjust(width) for n in ["", *self.names]),
        ]
        for name, rates, errors in zip(self.names, 100 * self.win_rate, 100 * self.error, strict=True):
            cells = (f"{rate:.1f} ({error:.1f})".rjust(width) for rate, error in zip(rates, errors, strict=True))
            lines.append(name.ljust(width) + "".join(cells))
        return "\n".join(lines)


def play_tournament(game: Game, profiles: Mapping[str, Profile], games: int = 10_000, seed: int = 0) -> Tournament:
    rates = []
    for index, (first, second) in enumerate(product(profiles.values(), repeat=2)):
        logs = play(game, BlendedProfile(game.schema, [(1.0, first)], [(1.0, second)]), games, seed * 10_000 + index)
        outcome = logs.returns() * logs.terminated
        rates.append([np.mean(outcome > 0), np.mean(outcome < 0)])
    table: np.ndarray = np.array(rates).T.reshape(2, len(profiles), len(profiles))
    wins, losses = table[0], table[1]
    return Tournament(list(profiles), wins, losses, np.sqrt(wins * (1 - wins) / games))
