"""Which moves are legal at states that no log shows, and in logs that do not say."""

from dataclasses import dataclass, replace

import numpy as np

from torchtzmg.data.sample import Sample
from torchtzmg.data.schema import Pair
from torchtzmg.data.states import States
from torchtzmg.networks.coordinates import Coordinates
from torchtzmg.nuisances.rules import Facts, Rule, any_holds, find_rules

_MOST_STATES = 8000
_MOST_WRONG = 0.01  # of the legal moves: rules that miss more are not the game's
_CERTAIN = 4.0  # nats, beyond what trying every fact and move would give by chance


@dataclass(frozen=True)
class Legality:
    """For each mover, if players take turns, and each action of either player: when it is legal."""

    facts: Facts
    rules: list[list[list[Rule]]]
    split: int  # the number of player 1's actions

    @classmethod
    def learned(cls, states: States, coordinates: Coordinates) -> Legality | None:
        """From the states' masks, if short rules account for them."""
        states, facts = states[:_MOST_STATES], Facts.about(coordinates)
        points, legal = coordinates.of(states.rows), np.hstack(states.legal)
        known, turns = facts.at(points), [_mover(states) == mover for mover in range(1 + states.in_turns)]
        rules = [[find_rules(known[own], action) for action in legal[own].T] for own in turns]
        found = cls(facts, rules, states.schema.n_actions[0])
        wrong = np.hstack(found.masks(points, _mover(states))) != legal
        return found if wrong.sum() <= _MOST_WRONG * legal.sum() else None

    def masks(self, points: np.ndarray, mover: np.ndarray) -> Pair:
        facts, legal = self.facts.at(points), np.zeros((len(points), len(self.rules[0])), dtype=bool)
        for index, rules in enumerate(self.rules):
            own = facts[mover == index]
            legal[mover == index] = np.column_stack([any_holds(action, own) for action in rules])
        return legal[:, : self.split], legal[:, self.split :]

    def applied(self, states: States, points: np.ndarray) -> States:
        return replace(states, masks=self.masks(points, _mover(states)))

    def stuck(self, points: np.ndarray) -> np.ndarray:
        """`[points, movers]`: whether that mover would have no move."""
        masks = (self.masks(points, np.full(len(points), mover)) for mover in range(len(self.rules)))
        return np.column_stack([~(first.any(1) & second.any(1)) for first, second in masks])


def _mover(states: States) -> np.ndarray:
    return np.zeros(len(states)) if states.mover is None else states.mover


@dataclass(frozen=True)
class Abstentions:
    """For turn-taking logs without `legal`: the facts under which a mover never makes a move, beyond all chance."""

    coordinates: Coordinates
    barring: np.ndarray  # [movers, facts, actions]

    @classmethod
    def found(cls, sample: Sample, coordinates: Coordinates) -> Abstentions | None:
        states = sample.states
        if not states.in_turns or not all(states.legal[p][_mover(states) == p].all() for p in (0, 1)):
            return None
        facts = Facts.about(coordinates).at(coordinates.of(states.rows))
        barring = np.zeros((2, facts.shape[1], max(states.schema.n_actions)), dtype=bool)
        for player in (0, 1):
            moves = _mover(states) == player
            played = sample.by_action(sample.by_cell(np.ones(len(sample.state))), player)[moves]
            # Many rows at one state may only show what its players like, so each distinct move counts once.
            tried, needed = played > 0, _CERTAIN + np.log(barring.size)
            for action, own in enumerate(tried.T):
                barring[player, _never_under(facts[moves], own, tried.sum(1), needed), action] = True
        return cls(coordinates, barring) if barring.any() else None

    def narrowing(self, sample: Sample) -> Sample:
        """With those moves illegal, wherever that leaves another."""
        states = sample.states
        facts = Facts.about(self.coordinates).at(self.coordinates.of(states.rows)).astype(np.float32)
        masks = []
        for player, legal in enumerate(states.legal):
            left = legal & (facts @ self.barring[player, :, : legal.shape[1]] == 0)
            masks.append(np.where(((_mover(states) == player) & left.any(1))[:, None], left, legal))
        return replace(sample, states=replace(states, masks=(masks[0], masks[1])), masks_guessed=True)


def _never_under(facts: np.ndarray, played: np.ndarray, chances: np.ndarray, needed: float) -> list[int]:
    """The facts under which a move was never played, though at its usual rate it would have been `needed` times."""
    never, left, found = ~facts[played].any(0), chances.astype(np.float32), list[int]()
    while played.any():
        missed = (left @ facts) * never
        # The log-likelihood ratio against one rate everywhere.
        if -played.sum() * np.log1p(-missed.max() / left.sum()) < needed:
            break
        found.append(int(missed.argmax()))
        left = left * ~facts[:, found[-1]]
    return found
