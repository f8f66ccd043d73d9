"""Exact scores of a profile in a game whose rules are known."""

from dataclasses import dataclass

from torchtzmg.envs.game import Game
from torchtzmg.models.profile_tables import TableProfile
from torchtzmg.models.profiles import Profile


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
    tabulated = game.tabulated
    states, table = tabulated.table(gamma, horizon)
    policies = profile.on(states, "the game")
    first, second = table.best_response(policies[1], 0)[0], table.best_response(policies[0], 1)[0]
    wins = ((tabulated.next_state < 0) & (sign * tabulated.reward > 0) for sign in (1, -1))
    first_wins, second_wins = (tabulated.table(1.0, horizon, won)[1].value(policies) for won in wins)
    return Score(table.value(policies), first + second, first, second, first_wins, second_wins, gamma, horizon)


def equilibrium_profile(game: Game, gamma: float, horizon: int | None = None) -> TableProfile:
    states, table = game.tabulated.table(gamma, horizon)
    return TableProfile(states, table.equilibrium())
