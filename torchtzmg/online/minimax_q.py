"""Littman's minimax-Q, learning by play."""

import numpy as np

from torchtzmg.data.states import find_keys, row_keys
from torchtzmg.envs.game import Game
from torchtzmg.exact.matrix_games import solve_matrix_games
from torchtzmg.exact.minimax_q import minimax_q_update
from torchtzmg.policies.profile_tables import TableProfile
from torchtzmg.policies.profiles import sample_rows


def learn_minimax_q(
    game: Game, steps: int = 3_000_000, explore: float = 0.5, seed: int = 0, at_once: int = 1000
) -> TableProfile:
    """Both players share one table and play `at_once` games side by side. The rate decays from 1 to 0.01.

    Littman explores 20% of the time. From a table of zeros that seldom finds a distant goal, so the default is higher.
    """
    rng, states = np.random.default_rng(seed), game.tabulated.states
    keys, q, obs = row_keys(states.obs), np.zeros(states.legal_pairs.shape), game.reset(at_once, rng)
    for done in range(0, steps, at_once):
        solved, here = solve_matrix_games(q, states.legal), find_keys(row_keys(obs), keys)
        first, second = (
            sample_rows(((1 - explore) * own + explore * uniform)[here], rng)
            for own, uniform in zip(solved[1:], states.uniform(), strict=True)
        )
        obs, reward, ended = game.step(obs, first, second, rng)
        targets = reward + game.gamma * ~ended * solved.value[find_keys(row_keys(obs), keys)]
        q = minimax_q_update(q, np.ravel_multi_index((here, first, second), q.shape), targets, 0.01 ** (done / steps))
        obs = np.where((ended | (rng.random(at_once) < 1 / game.max_steps))[:, None], game.reset(at_once, rng), obs)
    solved = solve_matrix_games(q, states.legal)
    return TableProfile(states, (solved.row, solved.column))
