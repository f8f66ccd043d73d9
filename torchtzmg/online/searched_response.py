"""For games too large to solve: what OpenSpiel's Monte Carlo tree search earns against a profile."""

from typing import Any

import numpy as np

from torchtzmg.envs.openspiel import OpenSpielGame
from torchtzmg.envs.play import policies_in_game
from torchtzmg.errors import InputError
from torchtzmg.policies.profiles import Profile, sample_rows

_EXPLORATION, _MOST_MEGABYTES = 1.4, 500


def search_bot(game: OpenSpielGame, simulations: int, seed: int) -> Any:
    import pyspiel

    if game.game.get_type().dynamics != pyspiel.GameType.Dynamics.SEQUENTIAL:
        raise InputError("Search needs a game that is played in turns. Use a trained response.")
    reach, rollouts = _EXPLORATION * game.game.max_utility(), pyspiel.RandomRolloutEvaluator(1, seed)
    return pyspiel.MCTSBot(game.game, rollouts, reach, simulations, _MOST_MEGABYTES, True, seed, False)


def searched_returns(
    game: OpenSpielGame, profile: Profile, searcher: int, gamma: float, games: int, simulations: int, seed: int
) -> np.ndarray:
    """The searcher's own return in each game, with the profile in the other seat."""
    bot, rng = search_bot(game, simulations, seed), np.random.default_rng([seed, searcher])
    states, returns = [game.game.new_initial_state() for _ in range(games)], np.zeros(games)
    for step in range(game.max_steps + 1):
        for index, state in enumerate(states):
            while state.is_chance_node():
                outcomes, chances = zip(*state.chance_outcomes(), strict=True)
                returns[index] += gamma ** max(step - 1, 0) * _gain(state, rng.choice(outcomes, p=chances), searcher)
        playing = [index for index, state in enumerate(states) if not state.is_terminal()]
        if not playing:
            break
        seen = game.states(
            np.array([game.observe(states[index].clone()) for index in playing]), np.full(len(playing), step)
        )
        replies = sample_rows(policies_in_game(profile, seen)[1 - searcher], rng)
        for index, reply in zip(playing, replies, strict=True):
            move = bot.step(states[index]) if states[index].current_player() == searcher else reply
            returns[index] += gamma**step * _gain(states[index], move, searcher)
    return returns


def _gain(state: Any, action: int, player: int) -> float:
    before = state.returns()[player]
    state.apply_action(int(action))
    return float(state.returns()[player] - before)
