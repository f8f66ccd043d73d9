"""Scores from best responses trained in a simulator."""

from typing import Any

from torchtzmg.api.profiles import as_profile, discounting
from torchtzmg.envs.game import Game
from torchtzmg.envs.registry import make_game
from torchtzmg.networks.building import one_thread, plain_torch
from torchtzmg.online import trained_response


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
