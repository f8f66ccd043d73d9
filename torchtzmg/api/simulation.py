"""Scores from best responses trained or searched for in a simulator."""

from typing import Any

from torchtzmg.api.profiles import as_profile, discounting
from torchtzmg.envs.game import Game
from torchtzmg.envs.openspiel import OpenSpielGame
from torchtzmg.envs.registry import make_game
from torchtzmg.errors import InputError
from torchtzmg.estimators.intervals import standard_error
from torchtzmg.networks.building import one_thread, plain_torch
from torchtzmg.online import trained_response
from torchtzmg.online.searched_response import searched_returns


def trained_score(
    game: str | Game,
    profile: Any,
    *,
    gamma: float | None = None,
    horizon: int | None = None,
    seed: int = 0,
    rounds: int = 50,
) -> trained_response.TrainedScore:
    """What a trained best response earns against each player: a lower bound on exploitability, with errors."""
    game = make_game(game)
    profile = as_profile(profile, game.schema, game, gamma, horizon)
    with one_thread(), plain_torch():
        return trained_response.trained_score(
            game, profile, *discounting([profile], gamma, horizon, game.gamma), seed, rounds
        )


def searched_score(
    game: str | Game,
    profile: Any,
    *,
    gamma: float | None = None,
    games: int = 200,
    simulations: int = 1000,
    seed: int = 0,
) -> trained_response.TrainedScore:
    """What OpenSpiel's tree search earns against each player: a lower bound on exploitability, with errors."""
    game = make_game(game)
    if not isinstance(game, OpenSpielGame) or games < 2 or simulations < 2:
        raise InputError("Search needs one of OpenSpiel's games, and at least two games and simulations.")
    profile = as_profile(profile, game.schema, game, gamma)
    gamma = discounting([profile], gamma, None, game.gamma)[0]
    returns = [searched_returns(game, profile, seat, gamma, games, simulations, seed) for seat in (0, 1)]
    first, second = (float(own.mean()) for own in returns)
    return trained_response.TrainedScore(first + second, first, second, *map(standard_error, returns))
