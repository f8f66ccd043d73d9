"""One-shot matrix games, and repeated biased rock-paper-scissors (RBRPS)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from torchtzmg.data.schema import Feature, Label, Pair, Schema
from torchtzmg.envs.game import Game, Step
from torchtzmg.errors import InputError

RPS = ("rock", "paper", "scissors")
# After a draw, then after a win by rock, by paper and by scissors.
RBRPS2_STAKES = ((50, 25, 5), (5, 50, 25), (50, 25, 5), (50, 5, 25))


def biased_rps(paper_over_rock: float = 1, scissors_over_paper: float = 1, rock_over_scissors: float = 1) -> np.ndarray:
    wins = np.array([[0, 0, rock_over_scissors], [paper_over_rock, 0, 0], [0, scissors_over_paper, 0]], dtype=float)
    return wins - wins.T


class MatrixGame(Game):
    """One state and one step. Player 1 picks the row."""

    gamma = 1.0
    bounds = (0.0, 1.0)

    def __init__(self, payoffs: ArrayLike, actions: Sequence[Sequence[Label]] | None = None) -> None:
        self.payoffs = np.asarray(payoffs, dtype=float)
        if self.payoffs.ndim != 2 or not np.isfinite(self.payoffs).all():
            raise InputError("Payoffs must be a matrix of finite numbers.")
        first, second = actions or map(range, self.payoffs.shape)
        self.schema = Schema((), (tuple(first), tuple(second)))
        if self.schema.n_actions != self.payoffs.shape:
            raise InputError(f"Payoffs of shape {self.payoffs.shape} do not fit {self.schema.n_actions} actions.")

    def starts(self) -> Pair:
        return np.zeros((1, 0)), np.ones(1)

    def transition(self, obs: np.ndarray, first: np.ndarray, second: np.ndarray, chance: np.ndarray) -> Step:
        return Step(obs, self.payoffs[first, second], np.ones(len(obs), dtype=bool))


class Rbrps1(MatrixGame):
    def __init__(self) -> None:
        super().__init__(biased_rps(), (RPS, RPS))


class Rbrps2(Game):
    """Plain play, then a second round whose stakes follow from the first. The default stakes are a reconstruction.

    `obs_stage` is 0 at first, 1 after a draw, and 2, 3 or 4 after a win by rock, paper or scissors.
    Give the second round as four `stakes` for `biased_rps`, or all five `matrices`.
    """

    schema = Schema((Feature("obs_stage"),), (RPS, RPS))
    gamma = 1.0
    bounds = (0.0, 4.0)

    def __init__(self, stakes: Sequence[Sequence[float]] = RBRPS2_STAKES, matrices: ArrayLike | None = None) -> None:
        self.payoffs = np.asarray([biased_rps(), *(biased_rps(*s) for s in stakes)] if matrices is None else matrices)
        if self.payoffs.shape != (5, 3, 3):
            raise InputError("RBRPS2 needs four triples of stakes, or five 3x3 matrices.")

    def starts(self) -> Pair:
        return np.zeros((1, 1)), np.ones(1)

    def transition(self, obs: np.ndarray, first: np.ndarray, second: np.ndarray, chance: np.ndarray) -> Step:
        stage = obs[:, 0].astype(int)
        winner = np.where(biased_rps()[first, second] > 0, first, second)
        following = np.where(first == second, 1.0, 2.0 + winner)
        return Step(following[:, None], self.payoffs[stage, first, second].astype(float), stage > 0)
