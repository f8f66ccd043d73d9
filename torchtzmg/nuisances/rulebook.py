"""One fold's rules for a game played on a board: what each move changes, and which positions end the game."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from torchtzmg.nuisances.legality import Legality
from torchtzmg.nuisances.outcomes import Changes
from torchtzmg.nuisances.rules import DecisionList, Facts

_MOST_CHANGES = 16  # of one move: more are left to the network
_STRENGTHS = (0.0, 2.0, 4.0, 8.0, 30.0)  # on a logit


@dataclass(frozen=True)
class Board:
    """What rules may ask of a position."""

    facts: Facts
    legality: Legality | None
    cells_per_state: int

    def left_by(self, after: np.ndarray, pair: np.ndarray) -> np.ndarray:
        """The facts of the position after a move, whether a player is stuck there, and which move it was."""
        stuck = [self.legality.stuck(after)] if self.legality else []
        return np.hstack([self.facts.at(after), *stuck, pair[:, None] == np.arange(self.cells_per_state)])


@dataclass(frozen=True)
class Moves:
    points: np.ndarray  # the position before each
    pair: np.ndarray
    change: np.ndarray  # a network's best guess, for where no rule holds


class Rulebook:
    def __init__(
        self, board: Board, changes: Changes, moves: Moves, change: np.ndarray, ending: np.ndarray, ends: np.ndarray
    ) -> None:
        """`change` and `ending` label the moves, and `ends` says which classes of ending stop the game."""
        self._board, self._changes, facts = board, changes, board.facts.at(moves.points)
        by_pair = {pair: (moves.pair == pair) & (change >= 0) for pair in np.unique(moves.pair).tolist()}
        self._change_rules = {
            pair: DecisionList.fit(facts[own], change[own], seen)
            for pair, own in by_pair.items()
            if len(seen := np.unique(change[own])) <= _MOST_CHANGES
        }
        self._ending_rules = DecisionList.fit(self._changed(moves)[1], ending, np.flatnonzero(ends))

    def _changed(self, moves: Moves) -> tuple[np.ndarray, np.ndarray]:
        """The rules' changes, and the facts that follow. No log shows the position after a game's last move."""
        facts, named = self._board.facts.at(moves.points), np.full(len(moves.pair), -1)
        for pair, rules in self._change_rules.items():
            named[moves.pair == pair] = rules(facts[moves.pair == pair])
        after = self._changes.applied(moves.points, np.where(named >= 0, named, moves.change))
        return named, self._board.left_by(after, moves.pair)

    def verdicts(self, moves: Moves) -> np.ndarray:
        """`[2, moves]`: each one's ending and its change, or -1 where no rule holds."""
        change, facts = self._changed(moves)
        return np.stack([self._ending_rules(facts), change])


@dataclass(frozen=True)
class Authority:
    """How far rules overrule a network: for the class that they name, and against endings that they do not."""

    ends: Tensor  # per class
    named: float
    unnamed: float

    @classmethod
    def fit(cls, outputs: Tensor, verdicts: Tensor, labels: Tensor, ends: Tensor) -> Authority:
        """The most that held-out rows bear out, within a standard error: rules hold up better off the logged path."""
        strengths = sorted(product(_STRENGTHS, _STRENGTHS if ends.any() else [0.0]), key=sum)
        options, known = [cls(ends, *own) for own in strengths], labels >= 0
        outputs, verdicts = outputs[known][:, : len(ends)], verdicts[known]
        truth = functional.one_hot(labels[known], len(ends))
        errors = torch.stack([((own(outputs, verdicts).softmax(-1) - truth) ** 2).sum(-1) for own in options])
        excess = errors - errors[errors.sum(1).argmin()]
        return options[int((excess.sum(1) <= excess.norm(dim=1) + 1e-6).nonzero()[-1])]

    def __call__(self, outputs: Tensor, verdicts: Tensor) -> Tensor:
        """The logits come first among the outputs."""
        named = verdicts[..., None] == torch.arange(len(self.ends), device=outputs.device)
        shift = torch.where(named, self.named, -self.unnamed * self.ends)
        return outputs + functional.pad(shift, (0, outputs.shape[-1] - len(self.ends)))
