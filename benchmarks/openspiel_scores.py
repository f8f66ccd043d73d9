"""A profile's NashConv, as OpenSpiel works it out."""

import numpy as np
import pyspiel

import torchtzmg as tz
from torchtzmg.envs.openspiel import OpenSpielGame

GAMES = ("oshi_zumo(coins=10,size=2,min_bid=1)", "goofspiel(num_cards=5,points_order=descending)")


def nash_conv(game: OpenSpielGame, profile: tz.Profile) -> float:
    """Walks the game and its turn-based twin together, to give the policy under the twin's names for its states."""
    states, twin = game.tabulated.states, pyspiel.convert_to_turn_based(game.game)
    row_of, policies = {tuple(obs): index for index, obs in enumerate(states.obs)}, profile.on(states)
    table, pending = {}, [(game.game.new_initial_state(), twin.new_initial_state())]
    while pending:
        state, first_turn = pending.pop()
        if state.is_terminal():
            continue
        here = row_of[tuple(state.observation_tensor(0))]
        choices = [[(int(a), policies[p][here, a]) for a in np.flatnonzero(states.legal[p][here])] for p in (0, 1)]
        table[first_turn.information_state_string(0)] = choices[0]
        for first, _ in choices[0]:
            second_turn = first_turn.child(first)
            table[second_turn.information_state_string(1)] = choices[1]
            for second, _ in choices[1]:
                following = state.clone()
                following.apply_actions([first, second])
                pending.append((following, second_turn.child(second)))
    return pyspiel.nash_conv(twin, table)
