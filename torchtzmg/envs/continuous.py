"""Dribble, sumo and raid. In each, the first two cases of a step end the game, and the rest are jostles."""

from itertools import product

import numpy as np
from scipy.special import expit

from torchtzmg.data.schema import Feature, Schema
from torchtzmg.envs.blurred import Blurred
from torchtzmg.envs.game import Step

_WON, _LOST, _ENDINGS = 0, 1, 2


def _features(names: str) -> tuple[Feature, ...]:
    return tuple(Feature(f"obs_{name}") for name in names.split())


def _odds(won: np.ndarray, lost: np.ndarray, jostles: int) -> np.ndarray:
    goes_on = (1 - won - lost).round(12)
    return np.column_stack([won, lost, *[goes_on / jostles] * jostles])


class Dribble(Blurred):
    """An attacker runs at a defender. A goal pays 1, and losing the ball -0.3."""

    schema = Schema(_features("xa xd z"), (("left", "right", "drive", "shoot"), ("left", "right", "hold", "tackle")))
    sizes, unit, bounds, gamma = (41, 41, 21), 0.37, (-0.2, 15.0), 0.95
    _DRIVE, _SHOOT, _TACKLE = 2, 3, 3
    _block = np.array([0.4, 0.4, 0.95, 0.2])
    _steal = np.array([[0.15, 0, 0.05, 0.15], [0, 0.15, 0.05, 0.15], [0.1, 0.1, 0.45, 0.9], [0, 0, 0, 0]])
    _sideways = np.array([-1, 1, 0, 0])
    _jostles = np.array(list(product((-1, 1), repeat=3)))

    def may_start(self, points: np.ndarray) -> np.ndarray:
        attacker, defender, distance = points.T
        return (distance > 14) & (np.abs(attacker - defender) < 8)

    def odds(self, points: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        attacker, defender, far = points.T / 20
        near, shoots = np.exp(-((attacker - defender) ** 2) / 0.12), first == self._SHOOT
        goal = shoots * (1 - far) ** 2 * (1 - 0.6 * (attacker - 1) ** 2) * (1 - near * self._block[second])
        return _odds(goal, np.where(shoots, 1 - goal, near * self._steal[first, second]), len(self._jostles))

    def transition(self, obs: np.ndarray, first: np.ndarray, second: np.ndarray, chance: np.ndarray) -> Step:
        advance = np.where(first == self._DRIVE, 4, 1) + 3 * (second == self._TACKLE)
        move = np.column_stack([6 * self._sideways[first], 5 * self._sideways[second], -advance])
        reward = (chance == _WON) - 0.3 * ((chance == _LOST) & (first != self._SHOOT))
        return Step(self.inside(obs + move + self._jostles[chance - _ENDINGS]), reward, chance < _ENDINGS)


class Sumo(Blurred):
    """Two wrestlers spend stamina for ground. Every step pays for ground held, and a fall or a ring-out pays 1."""

    schema = Schema(
        _features("ground stamina_1 stamina_2"), (("push", "slap", "brace", "rest"), ("push", "slap", "brace"))
    )
    sizes, unit, bounds, gamma, max_steps = (41, 16, 16), 0.11, (-0.1, 4.5), 0.92, 50
    _gain = np.array([[0, 5, 1], [-5, 0, 3], [-1, -3, 0], [-4, -1, 0]])
    _effort = np.array([-3, -1, 1, 4])
    _first_falls = np.outer([1, 0, 0, 0], [0, 0.35, 0])  # a push into a slap
    _second_falls = np.outer([0, 1, 0, 0], [0.35, 0, 0])
    _jostles = np.array([[-2, 0, 0], [-1, 1, 0], [1, 0, 1], [2, 0, 0], [0, -1, -1]])

    def may_start(self, points: np.ndarray) -> np.ndarray:
        return (np.abs(points[:, 0] - 20) < 6) & (points[:, 1:].min(1) > 7)

    def odds(self, points: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        ground, tired = points[:, 0] + self._gain[first, second], 1 - points[:, 1:] / 20
        won = 0.6 * expit((ground - 37) / 2) + self._second_falls[first, second] * tired[:, 1] ** 2
        lost = 0.6 * expit((3 - ground) / 2) + self._first_falls[first, second] * tired[:, 0] ** 2
        return _odds(won, lost, len(self._jostles))

    def transition(self, obs: np.ndarray, first: np.ndarray, second: np.ndarray, chance: np.ndarray) -> Step:
        gain = self._gain[first, second] + np.round((obs[:, 1] - obs[:, 2]) / 5)
        move = np.column_stack([gain, self._effort[first], self._effort[second]])
        reward = (obs[:, 0] - 20) / 1000 + (chance == _WON) - (chance == _LOST)
        return Step(self.inside(obs + move + self._jostles[chance - _ENDINGS]), reward, chance < _ENDINGS)


class Raid(Blurred):
    """A raider slips past a guard to grab a prize, in fourteen columns as a tracking system might give them.

    Four are the players' places, seven are worked out from those, and three are weather that changes nothing.
    """

    schema = Schema(
        _features("x y guard_x guard_y gap gap_cos gap_sin to_prize guard_to_prize mid_x mid_y wind rain light"),
        (("north", "south", "east", "west", "grab"), ("north", "south", "east", "west")),
    )
    sizes, unit, bounds, gamma, max_steps = (13, 13, 13, 13), 0.8, (-1.0, 15.0), 0.95, 50
    _GRAB = 4
    _prize = np.array([10, 6])
    _moves = 2 * np.array([[0, 1], [0, -1], [1, 0], [-1, 0], [0, 0]])
    _jostles = np.array([[1, 0, 0, 1], [0, 1, -1, 0], [-1, 0, 0, -1], [0, -1, 1, 0]])

    def may_start(self, points: np.ndarray) -> np.ndarray:
        return (points[:, 0] < 5) & (np.abs(points[:, 2:] - [8, 6]).max(1) < 3)

    def show(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        raider, guard = np.split(super().show(points, rng), 2, axis=1)
        gap, *to_prize = (
            np.linalg.norm(line, axis=1, keepdims=True)
            for line in (guard - raider, raider - self.unit * self._prize, guard - self.unit * self._prize)
        )
        weather = rng.random((len(points), 3))
        return np.hstack([raider, guard, gap, (guard - raider) / gap, *to_prize, (raider + guard) / 2, weather])

    def _moved(self, points: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return self.inside(points + np.hstack([self._moves[first], self._moves[second]]))

    def odds(self, points: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        raider, guard = np.split(self._moved(points, first, second), 2, axis=1)
        caught = 0.6 * np.exp(-((raider - guard) ** 2).sum(1) / 5)
        grabbed = (first == self._GRAB) * 0.8 * np.exp(-((raider - self._prize) ** 2).sum(1) / 25)
        return _odds((1 - caught) * grabbed, caught, len(self._jostles))

    def transition(self, obs: np.ndarray, first: np.ndarray, second: np.ndarray, chance: np.ndarray) -> Step:
        following = self.inside(self._moved(obs, first, second) + self._jostles[chance - _ENDINGS])
        return Step(following, (chance == _WON) - 0.5 * (chance == _LOST), chance < _ENDINGS)
