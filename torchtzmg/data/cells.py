"""A state's cells: the pairs of actions that it has room for.

Where both players move at once, they form a table `[A1, A2]`. Where players take turns, one of them always waits with
their first action, so only that table's first column and first row are kept, as `[A1 + A2 - 1, 1]`.
"""

from typing import Any

import numpy as np

from torchtzmg.data.schema import Pair

Shape = tuple[int, ...]


def has_choice(mask: Any) -> Any:
    """Per row of an array or a tensor: whether it allows anything but waiting, which is the first action."""
    return mask[:, 1:].any(1)


def take_turns(legal: Pair) -> bool:
    first, second = map(has_choice, legal)
    return bool(first.any() and second.any() and not (first & second).any())


def cell_shape(n_actions: tuple[int, int], in_turns: bool) -> tuple[int, int]:
    return (sum(n_actions) - 1, 1) if in_turns else n_actions


def cell_index(first: np.ndarray, second: np.ndarray, n_actions: tuple[int, int], in_turns: bool) -> np.ndarray:
    return np.where(second > 0, n_actions[0] - 1 + second, first) if in_turns else first * n_actions[1] + second


def cell_actions(n_actions: tuple[int, int], in_turns: bool) -> np.ndarray:
    """`[2, cells]`: the inverse of `cell_index`."""
    pairs = np.indices(n_actions).reshape(2, -1)
    return np.hstack([pairs[:, pairs[1] == 0], pairs[:, 1 : n_actions[1]]]) if in_turns else pairs


def joint(policies: Pair, shape: Shape = ()) -> np.ndarray:
    """The probability of each cell. `shape` ends in that of the cells, which by default are a whole table."""
    first, second = policies
    if not shape or shape[-1] == second.shape[-1]:
        return first[..., :, None] * second[..., None, :]
    return np.concatenate([first * second[..., :1], first[..., :1] * second[..., 1:]], axis=-1)[..., None]


def expected(values: np.ndarray, opponent: np.ndarray, player: int) -> np.ndarray:
    """For each of a player's actions, the cells' values weighed by the opponent's."""
    count = opponent.shape[-1]
    if values.shape[-1 - player] == count:
        return np.einsum("...ij,...j->...i" if player == 0 else "...ij,...i->...j", values, opponent)
    split = count if player else values.shape[-2] - count + 1
    firsts, seconds = values[..., 1:split, 0], values[..., split:, 0]
    own, others = (seconds, firsts) if player else (firsts, seconds)
    waiting = values[..., 0, 0] * opponent[..., 0] + np.einsum("...a,...a->...", others, opponent[..., 1:])
    return np.concatenate([waiting[..., None], own * opponent[..., :1]], axis=-1)


def marginal(values: np.ndarray, n_actions: tuple[int, int], player: int) -> np.ndarray:
    """The cells' values summed for each of a player's actions."""
    return expected(values, np.ones(n_actions[1 - player]), player)


def as_tables(values: np.ndarray, legal: Pair) -> np.ndarray:
    """`[S, A1, A2]` in either case. A pair that has no cell is never legal, so what it holds means nothing."""
    first, second = n_actions = legal[0].shape[1], legal[1].shape[1]
    if values.shape[-1] == second:
        return values
    return values[:, cell_index(np.arange(first)[:, None], np.arange(second), n_actions, in_turns=True), 0]
