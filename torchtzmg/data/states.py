"""Sets of states, and finding a state among others."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from torchtzmg.data.cells import cell_shape, joint
from torchtzmg.data.limits import MAX_CELLS, check_limit
from torchtzmg.data.schema import Pair, Schema

_CACHED_NUMBERS = 30_000


def mix_bits(bits: Any, position: Any) -> Any:
    """Scramble 64-bit integers, differently at each position. It takes NumPy arrays and tensors alike.

    Saved profiles look their states up by these values, so the constants are part of the run format.
    """
    mixed = (bits ^ (bits >> 32)) + (position + 1) * 0x2545F4914F6CDD1D
    mixed = (mixed ^ (mixed >> 30)) * 0x5851F42D4C957F2D
    mixed = (mixed ^ (mixed >> 27)) * 0x14057B7EF767814F
    return mixed ^ (mixed >> 31)


def row_keys(rows: np.ndarray, first_column: int = 0) -> np.ndarray:
    """A 64-bit key per row, equal for equal rows. The keys of a table's blocks of columns add up to the table's."""
    if rows.size > _CACHED_NUMBERS and len(rows) > 1:  # several times as fast in pieces that fit the processor's cache
        return np.concatenate(
            [
                row_keys(own, first_column)
                for own in np.array_split(rows, min(len(rows), 2 * rows.size // _CACHED_NUMBERS + 1))
            ]
        )
    bits = np.add(rows, 0.0, dtype=np.float64).view(np.int64)  # adding zero turns -0.0 into 0.0
    return mix_bits(bits, first_column + np.arange(rows.shape[-1])).sum(-1)


def distinct_keys(keys: np.ndarray) -> np.ndarray:
    """In order. Asking for counts makes NumPy sort, which on many integers is thirty times as fast as its hashing."""
    return np.unique(keys, return_counts=True)[0]


def find_keys(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Each key's position, or -1."""
    order = np.argsort(among)
    nearest = order[np.searchsorted(among, keys, sorter=order).clip(max=len(among) - 1)]
    return np.where(among[nearest] == keys, nearest, -1)


def uniform_over(masks: Pair) -> Pair:
    first, second = (mask / mask.sum(1, keepdims=True) for mask in masks)
    return first, second


@dataclass(frozen=True, eq=False)
class States:
    schema: Schema
    obs: np.ndarray
    masks: Pair | None = None
    step: np.ndarray | None = None  # present under a horizon, where the step is part of the state
    mover: np.ndarray | None = None  # in a sample of turn-taking games: 1 where player 2 moves. The masks imply it

    def __len__(self) -> int:
        return len(self.obs)

    def __getitem__(self, rows: np.ndarray | slice) -> States:
        masks = self.masks and (self.masks[0][rows], self.masks[1][rows])
        step, mover = (None if own is None else own[rows] for own in (self.step, self.mover))
        return States(self.schema, self.obs[rows], masks, step, mover)

    @cached_property
    def legal(self) -> Pair:
        first, second = self.schema.n_actions
        return self.masks or (np.ones((len(self), first), dtype=bool), np.ones((len(self), second), dtype=bool))

    @property
    def in_turns(self) -> bool:
        return self.mover is not None

    @property
    def cell_shape(self) -> tuple[int, int]:
        return cell_shape(self.schema.n_actions, self.in_turns)

    @property
    def cells_per_state(self) -> int:
        return int(np.prod(self.cell_shape))

    @cached_property
    def legal_pairs(self) -> np.ndarray:
        self.check_size()
        return joint(self.legal, self.cell_shape)

    @cached_property
    def n_legal_pairs(self) -> np.ndarray:
        return self.legal[0].sum(1) * self.legal[1].sum(1)

    def check_size(self) -> None:
        """For work that needs an array over every state's cells."""
        remedy = "Work in smaller pieces with --shard-rows."
        check_limit(len(self) * self.cells_per_state, MAX_CELLS, "states times pairs of actions", remedy)

    @cached_property
    def rows(self) -> np.ndarray:
        """The observation, then the mover and the step if there are such."""
        if not (more := [own for own in (self.mover, self.step) if own is not None]):
            return self.obs
        rows = np.column_stack([self.obs, *more])
        vars(self)["obs"] = rows[:, : -len(more)]  # the same numbers, held once
        return rows

    def without_mover(self) -> States:
        return self if self.mover is None else replace(self, mover=None)

    @cached_property
    def mask_keys(self) -> np.ndarray:
        """Equal for states with the same legal moves."""
        return row_keys(np.hstack(self.masks)) if self.masks else np.zeros(len(self), dtype=np.int64)

    def like(self, rows: np.ndarray, masks: Pair | None = None) -> States:
        """Other states of this schema, given like `rows`."""
        step = None if self.step is None else rows[:, -1].astype(np.int64)
        width = self.obs.shape[1]
        return States(self.schema, rows[:, :width], masks, step, None if self.mover is None else rows[:, width].round())

    def keys(self) -> np.ndarray:
        parts = [self.obs, *([] if self.step is None else [self.step[:, None]]), *(self.masks or ())]
        starts = np.cumsum([0, *(part.shape[1] for part in parts)])
        return np.sum([row_keys(part, int(start)) for part, start in zip(parts, starts, strict=False)], axis=0)

    def distinct(self) -> tuple[States, np.ndarray]:
        """The distinct states, and which one each of these is."""
        _, first, which = np.unique(self.keys(), return_index=True, return_inverse=True)
        return self[first], which

    def uniform(self) -> Pair:
        return uniform_over(self.legal)

    def columns(self) -> dict[str, pl.Series]:
        return self.schema.obs_columns(self.obs) | ({} if self.step is None else {"step": pl.Series(self.step)})

    def describe(self, row: int | np.integer) -> str:
        cells = self[row : row + 1].columns()
        return "(" + (", ".join(f"{name}={column[0]}" for name, column in cells.items()) or "the only state") + ")"


def spelt_as_in(states: States, keys: np.ndarray) -> States:
    """With float32 numbers written as they are among the keys: 0.1 is 0.10000000149 in one file, and 0.1 in another."""
    missing = np.flatnonzero(find_keys(states.keys(), keys) < 0)
    if not len(missing) or not states.obs.size:
        return states
    obs, own = states.obs.astype(float), states[missing]
    with np.errstate(over="ignore"):
        single = own.obs.astype(np.float32)
    for spelling in (single.astype(float), single.astype(str).astype(float)):
        respelt = replace(own, obs=np.where(own.obs % 1 == 0, own.obs, spelling))
        found = find_keys(respelt.keys(), keys) >= 0
        obs[missing[found]] = respelt.obs[found]
    return replace(states, obs=obs)


def join_states(first: States, second: States) -> States:
    masks = first.masks and (np.vstack([first.legal[0], second.legal[0]]), np.vstack([first.legal[1], second.legal[1]]))
    return first.like(np.vstack([first.rows, second.rows]), masks)
