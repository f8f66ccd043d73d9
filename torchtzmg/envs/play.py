"""Playing many games at once."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from torchtzmg.data.logs import Logs
from torchtzmg.data.schema import Pair
from torchtzmg.data.states import States
from torchtzmg.envs.game import Game
from torchtzmg.errors import InputError
from torchtzmg.policies.profiles import Profile, sample_rows

# From the open games' positions and the step: their next positions, which of them ended, and what to record.
Advance = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray, tuple[np.ndarray, ...]]]


def play(game: Game, profile: Profile, episodes: int, seed: int = 0, max_steps: int | None = None) -> Logs:
    """Logs of `episodes` games, with the probabilities of the actions taken."""
    max_steps = max_steps or profile.horizon or game.max_steps
    if episodes < 1 or max_steps < 1:
        raise InputError("The numbers of episodes and steps must be at least 1.")
    by_tables = game.finite and game.quick_to_tabulate and profile.horizon is None
    return (_by_tables if by_tables else _by_rules)(game, profile, episodes, max_steps, np.random.default_rng(seed))


def policies_in_game(profile: Profile, states: States) -> Pair:
    return profile.on(replace(states, masks=states.legal), "the game")


def _roll_out(position: np.ndarray, advance: Advance, max_steps: int) -> tuple[np.ndarray, ...]:
    """Lengths, who ended, the final positions, then each record with its rows in episode order."""
    playing, lengths = np.arange(len(position)), np.zeros(len(position), dtype=np.int64)
    final, history = position.copy(), []
    for step in range(max_steps):
        position, ended, record = advance(position, step)
        history.append((playing, record))
        final[playing], lengths[playing] = position, step + 1
        playing, position = playing[~ended], position[~ended]
        if not len(playing):
            break
    first_rows = np.cumsum(lengths) - lengths
    columns = [np.empty((lengths.sum(), *part.shape[1:]), part.dtype) for part in history[0][1]]
    for step, (episodes, record) in enumerate(history):
        for column, part in zip(columns, record, strict=True):
            column[first_rows[episodes] + step] = part
    terminated = np.ones(len(lengths), dtype=bool)
    terminated[playing] = False
    return lengths, terminated, final, *columns


def _by_rules(game: Game, profile: Profile, episodes: int, max_steps: int, rng: np.random.Generator) -> Logs:
    def advance(obs: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray, tuple[np.ndarray, ...]]:
        policies = policies_in_game(profile, game.states(obs, np.full(len(obs), step)))
        actions = np.column_stack([sample_rows(policy, rng) for policy in policies])
        probs = (policy[np.arange(len(obs)), taken] for policy, taken in zip(policies, actions.T, strict=True))
        following = game.step(obs, actions[:, 0], actions[:, 1], rng)
        return following.obs, following.ended, (obs, actions, following.reward.astype(float), *probs)

    return _logs(game, *_roll_out(game.reset(episodes, rng).astype(float), advance, max_steps))


def _by_tables(game: Game, profile: Profile, episodes: int, max_steps: int, rng: np.random.Generator) -> Logs:
    """One draw per step picks both actions and their outcome together."""
    tabulated = game.tabulated
    states, policies = tabulated.states, policies_in_game(profile, tabulated.states)
    state, first, second = tabulated.moves
    cumulative = np.cumsum(policies[0][state, first] * policies[1][state, second] * tabulated.prob)
    # Each state's branches cover (state, state + 1]. A guide into them saves a search per draw.
    last_branches = np.flatnonzero(np.diff(state, append=len(states)))
    cumulative += (np.arange(1, len(states) + 1) - cumulative[last_branches])[state]
    slots = 2 * len(state) // len(states)
    guide = np.searchsorted(cumulative, np.arange(len(states) * slots) / slots, side="right")

    def advance(here: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray, tuple[np.ndarray, ...]]:
        point = here + 1e-9 + rng.random(len(here)) * (1 - 2e-9)
        branch = guide[(point * slots).astype(np.int64)]
        short = np.flatnonzero(cumulative[branch] <= point)
        while len(short):
            branch[short] += 1
            short = short[cumulative[branch[short]] <= point[short]]
        following = tabulated.next_state[branch]
        return following, following < 0, (branch,)

    starts = rng.choice(len(states), episodes, p=tabulated.start)
    lengths, terminated, final, branch = _roll_out(starts, advance, max_steps)
    by_branch = (
        np.column_stack([first, second]),
        tabulated.reward,
        policies[0][state, first],
        policies[1][state, second],
    )
    obs = states.obs.take(state[branch], axis=0)
    return _logs(game, lengths, terminated, states.obs[final], obs, *(part.take(branch, axis=0) for part in by_branch))


def _logs(game: Game, *columns: np.ndarray) -> Logs:
    lengths, terminated, final, obs, actions, reward, first, second = columns
    last_obs = np.where(terminated[:, None], np.nan, final)
    ids = pl.Series(np.arange(len(lengths))).cast(pl.String)
    probs = (first, second if game.schema.players == 2 else None)
    return Logs(
        game.schema, ids, lengths, terminated, last_obs, obs, actions, reward, probs, game.legal(obs), game.legal(final)
    )
