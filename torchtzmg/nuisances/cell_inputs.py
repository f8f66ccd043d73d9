"""What the transition model is fed for a cell: the encoded state, both actions, and how amounts compare."""

from collections.abc import Callable
from functools import partial
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from torchtzmg.data.cells import cell_actions
from torchtzmg.data.schema import Label, Schema
from torchtzmg.data.states import States
from torchtzmg.networks.building import Factory
from torchtzmg.networks.coordinates import MOST_CONTRASTS
from torchtzmg.networks.encoding import Encoder, with_extra_inputs
from torchtzmg.networks.fitting import take

Feed = Callable[[Tensor], Tensor]  # from indices `[members, batch]` to a network's inputs
_MOST_STORED = 4_000_000  # inputs: up to this many are worked out once, not at every step
_MOST_NAMES = 5  # a few numbered actions are usually names; more may be amounts, such as bids


class CellInputs:
    """A user's network is fed an image as it stands, with a constant plane for each further input."""

    def __init__(self, logged: States, encoder: Encoder, factory: Factory | None, device: torch.device) -> None:
        self.coordinates, self.encoder = encoder.coordinates, encoder.suited_to(factory, logged).to(device)
        self._device, self._n_actions = device, logged.schema.n_actions
        self._actions = [self.tensor(_action_features(labels)) for labels in logged.schema.actions]
        self._actions_of = self.tensor(cell_actions(self._n_actions, logged.in_turns)).long()
        levels = self.coordinates.of(logged.rows).max(0) + 1
        self._comparisons = self.tensor(_comparisons(levels, self.coordinates.ranked, logged.schema))

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self._device)

    def of(self, states: States) -> Feed:
        """For the cells of these states."""
        encoded, points = self.encoder.encode(states), self.tensor(self.coordinates.of(states.rows))

        def feed(cells: Tensor) -> Tensor:
            flat, pairs = cells.flatten(), states.cells_per_state
            state, actions = flat // pairs, self._actions_of[:, flat % pairs]
            extra = [take(table, action) for table, action in zip(self._actions, actions, strict=True)]
            if self._comparisons.shape[1]:
                gaps = torch.cat([take(points, state), actions.T], 1) @ self._comparisons
                extra += [gaps < 0, gaps == 0, gaps > 0]
            return with_extra_inputs(take(encoded, state), torch.cat(extra, 1)).unflatten(0, cells.shape)

        count = len(states) * states.cells_per_state
        if not 0 < count * (encoded[:1].numel() + sum(self._n_actions)) <= _MOST_STORED:
            return feed
        return partial(take, feed(torch.arange(count, device=self._device)))


def _are_amounts(labels: tuple[Label, ...]) -> bool:
    return len(labels) > _MOST_NAMES and all(isinstance(label, int) for label in labels)


def _action_features(labels: tuple[Label, ...]) -> np.ndarray:
    """One-hot, and for amounts their size too."""
    one_hot = np.eye(len(labels))
    if not _are_amounts(labels):
        return one_hot
    amounts = np.array(labels)
    return np.column_stack([one_hot, (amounts - amounts.mean()) / amounts.std()])


def _comparisons(levels: np.ndarray, ranked: np.ndarray, schema: Schema) -> np.ndarray:
    """`[axes + 2, k]`: differences worth knowing between amounts played and axes with as many levels."""
    sizes = np.append(levels, schema.n_actions)
    pairs = combinations(np.flatnonzero(np.append(ranked, list(map(_are_amounts, schema.actions)))), 2)
    alike = [(i, j) for i, j in pairs if j >= len(ranked) and abs(sizes[i] - sizes[j]) <= 1][-MOST_CONTRASTS:]
    unit = np.eye(len(sizes))
    return np.array([unit[i] - unit[j] for i, j in alike]).reshape(-1, len(sizes)).T
