"""What can be done with a game whose rules are known."""

from collections.abc import Mapping
from typing import Any

from torchtzmg.api.profiles import as_profile, discounting
from torchtzmg.data.logs import Logs
from torchtzmg.envs.game import Game
from torchtzmg.envs.play import play
from torchtzmg.envs.registry import make_game
from torchtzmg.envs.scoring import Score, exact_score
from torchtzmg.online.tournament import Tournament, play_tournament


def collect(
    game: str | Game,
    episodes: int,
    profile: Any = "uniform",
    *,
    seed: int = 0,
    gamma: float | None = None,
    horizon: int | None = None,
) -> Logs:
    """Play games and log them. They are cut off at `horizon`, else at the game's step limit."""
    game = make_game(game)
    return play(game, as_profile(profile, game.schema, game, gamma, horizon), episodes, seed, horizon)


def score(game: str | Game, profile: Any, *, gamma: float | None = None, horizon: int | None = None) -> Score:
    """The exact value, exploitability and win rates."""
    game = make_game(game)
    discounting([], gamma, horizon, game.gamma)
    profile = as_profile(profile, game.schema, game, gamma, horizon)
    return exact_score(game, profile, *discounting([profile], gamma, horizon, game.gamma))


def tournament(game: str | Game, profiles: Mapping[str, Any], games: int = 10_000, seed: int = 0) -> Tournament:
    """Win rates of every profile's player 1 against every profile's player 2, over `games` games each."""
    game = make_game(game)
    return play_tournament(game, {name: as_profile(p, game.schema, game) for name, p in profiles.items()}, games, seed)
