"""Nuisances for logs that come in shards. The networks learn from the first piece, and all pieces are counted."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from torchtzmg.config import FitConfig
from torchtzmg.data.cells import cell_shape, take_turns
from torchtzmg.data.limits import MAX_CELLS, MOST_HELD_ROWS
from torchtzmg.data.logs import Logs, join_logs
from torchtzmg.data.preparing import sample_of
from torchtzmg.data.shards import BLOCK_SHARDS, Shards
from torchtzmg.data.states import States, distinct_keys
from torchtzmg.nuisances.behaviour import Behaviour
from torchtzmg.nuisances.bundle import Fitted, Nuisances
from torchtzmg.nuisances.choice import fit_nuisances
from torchtzmg.nuisances.factories import Networks
from torchtzmg.nuisances.q_functions import Given
from torchtzmg.nuisances.ratios import ModelRatio

_REPEATING = 0.5  # distinct states per row, below which further shards add few new ones
_CELLS_AT_ONCE = MAX_CELLS // 20
_MOST_HELD_CELLS = MAX_CELLS * 3 // 4  # the states at which games were cut off come on top
LARGE_PIECE = MAX_CELLS // 6  # cells: for results that gain from seeing many rows together


def pieces(shards: Shards, most_cells: int = _CELLS_AT_ONCE) -> Shards:
    """Shards joined as far as arrays over all their states and moves stay small. Merging repeated states saves room."""
    if len(shards) == 1:
        return shards
    first = shards[0]
    states = len(_state_keys(first))
    repeats, room = states < _REPEATING * len(first), most_cells // (states * _cells_per_state(first))
    return shards.blocks(BLOCK_SHARDS if repeats else max(1, min(BLOCK_SHARDS, room)))


def as_many_as_fit(shards: Shards) -> tuple[Logs, Shards]:
    """For methods that need their rows all at once: a fair sample of bounded size, and the shards that are left."""
    if len(shards) == 1:
        return shards[0], shards.after_first()
    held, rows, states = list[Logs](), 0, np.zeros(0, dtype=np.int64)
    for shard in shards:
        rows, states = rows + len(shard), distinct_keys(np.append(states, _state_keys(shard)))
        if held and (rows > MOST_HELD_ROWS or len(states) * _cells_per_state(shard) > _MOST_HELD_CELLS):
            break
        held.append(shard)
    return join_logs(held), replace(shards, loaders=shards.loaders[len(held) :])


def sample_note(held: Logs, rest: Shards, counted: bool = False) -> list[str]:
    taken = (
        f"The method that was asked for holds its rows in memory, so it took {held.n_episodes:,} episodes at random."
    )
    return [f"{taken} {fate_of_the_rest(counted)}"] * bool(rest)


def fate_of_the_rest(counted: bool) -> str:
    return "The moves of the others were counted in the model." if counted else "The rest went unused."


def _state_keys(shard: Logs) -> np.ndarray:
    return distinct_keys(States(shard.schema, shard.obs, shard.legal).keys())


def _cells_per_state(shard: Logs) -> int:
    return int(np.prod(cell_shape(shard.schema.n_actions, bool(shard.legal and take_turns(shard.legal)))))


def carried_over(first: Nuisances, logs: Logs, config: FitConfig, networks: Networks) -> Nuisances:
    """For another piece, with the first one's networks. Those for Q and the ratio are copies, and go on learning."""
    nuisances = fit_nuisances(sample_of(logs, config, first.sample), config, networks, earlier=first)
    nuisances.load_state_dict(deepcopy(first.state_dict()))
    return nuisances


@dataclass(frozen=True)
class Solution:
    """A profile's Q and visits at a model's anchors, for each fold."""

    q: np.ndarray
    visits: np.ndarray

    @classmethod
    def of(cls, fitted: Fitted) -> Solution:
        return cls(np.stack([fitted.dynamics.tables[0].by_state(own) for own in fitted.q]), fitted.visits)


def is_solved_once(first: Nuisances) -> bool:
    """Where states do not recur, another piece's counts would hardly change the model, or its solutions."""
    return bool(first.model and first.q.instant and first.ratio.instant and not first.counted.states_recur)


def with_solutions(
    first: Nuisances, solutions: Sequence[Solution], logs: Logs, config: FitConfig, networks: Networks
) -> Iterator[Nuisances]:
    """For another piece: its rows at the first one's anchors, with each solution in turn."""
    if first.model is None or first.dynamics is None:
        raise TypeError("This needs a model.")
    sample = sample_of(logs, config, first.sample)
    sample, dynamics = first.model.viewed(
        sample, replace(first.dynamics, sample=first.model.anchors.represent(sample)[0])
    )
    behaviour = Behaviour(sample, config, networks.behaviour_network, first.behaviour)
    for solution in solutions:
        q = np.stack([dynamics.tables[0].by_view(own) for own in solution.q])
        ratio = ModelRatio(sample, dynamics, behaviour, solution.visits)
        yield replace(first, sample=sample, dynamics=dynamics, behaviour=behaviour, q=Given.fixed(q), ratio=ratio)
