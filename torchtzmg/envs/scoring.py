"""Exact scores of a profile in a game whose rules are known."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from torchtzmg.data.schema import Pair
from torchtzmg.data.states import States
from torchtzmg.envs.game import Game, Tabulated
from torchtzmg.exact.efficiency import efficiency_bound
from torchtzmg.exact.tables import Table, Views
from torchtzmg.policies.profile_tables import TableProfile
from torchtzmg.policies.profiles import Profile


@dataclass(frozen=True)
class Score:
    value: float
    exploitability: float
    best_response_1: float  # what player 1 could get against the profile's player 2
    best_response_2: float  # what player 2 could get, in player 2's rewards
    win_rate_1: float  # the chance that play ends on a positive reward
    win_rate_2: float
    gamma: float
    horizon: int | None


def exact_score(game: Game, profile: Profile, gamma: float, horizon: int | None = None) -> Score:
    whole = game.tabulated.over(horizon)
    views = game.views(whole.states)
    first, second = map(np.vstack, zip(*(profile.on(seen, "the game") for seen in views), strict=True))

    def reduced(tabulated: Tabulated, discount: float, *policies: np.ndarray | None) -> tuple[Table, list[Any]]:
        """With the policies folded into the table, unless both players act on one noisy view and so act together."""
        if len(views) == 1:
            return tabulated.given(discount, policies), [np.ones((len(first), 1))] * 2
        seen = Views(np.arange(len(first)) % len(whole.states), np.ones(len(first)))
        return replace(tabulated.given(discount, (None, None)), views=seen), [first, second]

    def value(tabulated: Tabulated, discount: float) -> float:
        table, policies = reduced(tabulated, discount, first, second)
        return table.value((policies[0], policies[1]), game.tolerance)

    def gain(player: int) -> float:
        table, policies = reduced(whole, gamma, *((None, second), (first, None))[player])
        return table.best_response(policies[1 - player], player, game.tolerance)[0]

    ends = np.tile(game.tabulated.next_state < 0, horizon or 1)
    wins = [value(replace(whole, reward=ends & (sign * whole.reward > 0)), 1.0) for sign in (1, -1)]
    gains = gain(0), gain(1)
    return Score(value(whole, gamma), sum(gains), gains[0], gains[1], wins[0], wins[1], gamma, horizon)


class _Located(Profile):
    """A table of the listed states, asked at what the players see of them."""

    from_rules = True

    def __init__(self, game: Game, table: TableProfile) -> None:
        self.schema, self.horizon, self._game, self._table = game.schema, table.horizon, game, table

    def at(self, states: States) -> Pair:
        return self._table.at(self._game.locate(states))


def equilibrium_profile(game: Game, gamma: float, horizon: int | None = None) -> Profile:
    states, table = game.tabulated.table(gamma, horizon)
    listed = TableProfile(states, table.equilibrium(100 * game.tolerance))
    listed.from_rules = True
    return listed if game.locate(states) is states else _Located(game, listed)


def value_error_bound(
    game: Game, target: Profile, logging: Profile, gamma: float | None = None, horizon: int | None = None
) -> float:
    """The efficiency bound as a standard error for one logged game. Divide by the square root of their number."""
    tabulated, gamma = game.tabulated, game.gamma if gamma is None else gamma
    states, table = tabulated.table(gamma, horizon)
    states = game.views(states)[0]
    policies = target.on(states, "the game")
    whole = tabulated.over(horizon)
    outcomes = whole.reward + gamma * np.append(table.values(policies), 0.0)[whole.next_state]
    mean, square = (replace(whole, reward=outcomes**n).given(gamma, (None, None)).reward for n in (1, 2))
    variance = np.where(square - mean**2 > 1e-12 * square, square - mean**2, 0.0)
    return efficiency_bound(table, policies, logging.on(states, "the game"), variance, horizon or game.max_steps) ** 0.5
